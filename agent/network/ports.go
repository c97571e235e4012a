package network

import (
	"encoding/hex"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

const podLinkPrefix = "berth"

var podLinkName = regexp.MustCompile(`^` + podLinkPrefix + `[0-9a-f]{8}$`)

func isPodLink(link netlink.Link) bool {
	return link.Type() == "veth" && podLinkName.MatchString(link.Attrs().Name)
}

func podLinkFor(pod netip.Addr) string { return podLinkPrefix + hex.EncodeToString(pod.AsSlice()) }

// podAddress undoes podLinkFor.
func podAddress(podLink netlink.Link) netip.Addr {
	ip, _ := hex.DecodeString(strings.TrimPrefix(podLink.Attrs().Name, podLinkPrefix))
	return addrOf(ip)
}

// portFlags are those of every port of the bridge. With no flooding, a pod gets only the frames that are addressed to
// it, and the host's broadcasts.
var portFlags = map[uint16]uint8{
	unix.IFLA_BRPORT_MODE:          1, // hairpin: under br_netfilter, a pod needs it to reach itself through a Service
	unix.IFLA_BRPORT_UNICAST_FLOOD: 0,
	unix.IFLA_BRPORT_MCAST_FLOOD:   0,
	unix.IFLA_BRPORT_BCAST_FLOOD:   0,
}

// addPort is addToBridge for a new link, which gets its filter before it is up.
func (n *Network) addPort(hostEnd netlink.Link) error {
	err := addFilter(hostEnd.Attrs().Index, podAddress(hostEnd), n.gateway)
	if err != nil && !isUnsupported(err) { // which repairFilters reports
		return fmt.Errorf("adding the tc filter of %s: %w", hostEnd.Attrs().Name, err)
	}
	if err := n.addToBridge(hostEnd); err != nil {
		return fmt.Errorf("adding a port to %s: %w", bridgeName, err)
	}
	return nil
}

// addToBridge makes a pod's link a port of the bridge. The flags come after the rest that repairPorts cannot see.
func (n *Network) addToBridge(hostEnd netlink.Link) error {
	pod, index := podAddress(hostEnd), hostEnd.Attrs().Index
	if _, err := enforce(withoutIPv6(hostEnd.Attrs().Name)); err != nil { // for any time that it has no bridge
		return err
	}
	if err := netlink.LinkSetMasterByIndex(hostEnd, n.bridge); err != nil {
		return err
	}
	static := &netlink.Neigh{ // a learned entry would expire
		LinkIndex:    index,
		Family:       unix.AF_BRIDGE,
		State:        netlink.NUD_NOARP,
		Flags:        netlink.NTF_MASTER,
		HardwareAddr: macFor(pod),
	}
	if err := netlink.NeighSet(static); err != nil {
		return err
	}
	if err := setPortFlags(index); err != nil {
		return err
	}
	return netlink.LinkSetUp(hostEnd)
}

// repairPorts adds the pods' links that are not proper ports: those that something has changed, and those of a release
// whose pods talked to each other across the bridge.
func (n *Network) repairPorts(links []netlink.Link) (repaired bool, err error) {
	flagged, err := flaggedPorts()
	if err != nil {
		return false, err
	}
	broken := slices.DeleteFunc(slices.Clone(links), func(link netlink.Link) bool {
		intact := link.Attrs().MasterIndex == n.bridge && isUp(link) && flagged[link.Attrs().Index]
		return intact || !isPodLink(link)
	})
	err = n.reroute(broken)
	for _, link := range broken {
		if failure := n.addToBridge(link); failure == nil {
			repaired = true
		} else if !errors.Is(failure, unix.ENODEV) { // or its pod has just gone
			err = errors.Join(err, fmt.Errorf("adding the port %s: %w", link.Attrs().Name, failure))
		}
	}
	return repaired, err
}

// setPortFlags sets portFlags, some of which the library lacks.
func setPortFlags(index int) error {
	port := nl.NewIfInfomsg(unix.AF_BRIDGE)
	port.Index = int32(index)
	flags := nl.NewRtAttr(unix.IFLA_PROTINFO|unix.NLA_F_NESTED, nil)
	for flag, value := range portFlags {
		flags.AddRtAttr(int(flag), nl.Uint8Attr(value))
	}
	request := nl.NewNetlinkRequest(unix.RTM_SETLINK, unix.NLM_F_ACK)
	request.AddData(port)
	request.AddData(flags)
	_, err := request.Execute(unix.NETLINK_ROUTE, 0)
	return err
}

// flaggedPorts returns the indexes of the links that have portFlags.
func flaggedPorts() (map[int]bool, error) {
	request := nl.NewNetlinkRequest(unix.RTM_GETLINK, unix.NLM_F_DUMP)
	request.AddData(nl.NewIfInfomsg(unix.AF_BRIDGE))
	answers, err := retryDump(func() ([][]byte, error) { return request.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWLINK) })
	flagged := map[int]bool{}
	for _, answer := range answers {
		attributes, _ := nl.ParseRouteAttrAsMap(answer[unix.SizeofIfInfomsg:])
		flags, _ := nl.ParseRouteAttrAsMap(attributes[unix.IFLA_PROTINFO|unix.NLA_F_NESTED].Value)
		matches := true
		for flag, value := range portFlags {
			matches = matches && slices.Equal(flags[flag].Value, []byte{value})
		}
		flagged[int(nl.DeserializeIfInfomsg(answer).Index)] = matches
	}
	return flagged, err
}
