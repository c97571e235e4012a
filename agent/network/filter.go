package network

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

const filterPriority = 1

var errNoFilters = errors.New("the kernel lacks sch_ingress or cls_bpf; install them, and restart the agent")

// frameField is some bytes of an Ethernet frame, at an offset. Its length is even.
type frameField struct {
	offset int
	value  []byte
}

// allowedFrames lists what a pod may send: IPv4 and ARP, from its own addresses, to the host.
// So whatever it has for another pod is routed, and passes the forward hook.
//
// Isolated bridge ports would not do. Where br_netfilter is loaded, the kernel bridges a packet that DNAT has
// turned to another port, and isolation then drops all that pods send to Services.
func allowedFrames(pod, gateway netip.Addr) [][]frameField {
	const destMACAt, sourceMACAt, etherTypeAt, arpSenderAt, ipSourceAt = 0, 6, 12, 22, 26
	etherType := func(t uint16) frameField { return frameField{etherTypeAt, binary.BigEndian.AppendUint16(nil, t)} }
	fromPod := frameField{sourceMACAt, macFor(pod)}
	toHost := frameField{destMACAt, macFor(gateway)}
	toAll := frameField{destMACAt, slices.Repeat([]byte{0xff}, 6)} // which portFlags keeps from the other pods
	arpSender := frameField{arpSenderAt, slices.Concat(macFor(pod), pod.AsSlice())}
	return [][]frameField{
		{toHost, fromPod, etherType(unix.ETH_P_IP), {ipSourceAt, pod.AsSlice()}},
		{toHost, fromPod, etherType(unix.ETH_P_ARP), arpSender},
		{toAll, fromPod, etherType(unix.ETH_P_ARP), arpSender},
	}
}

// compileFilter returns a classic BPF program that drops a frame unless it has all the fields of one of the patterns.
func compileFilter(patterns [][]frameField) []bpf.Instruction {
	var program []bpf.Instruction
	for _, fields := range patterns {
		// It is built from its end, because a mismatch skips the rest of it.
		rest := []bpf.Instruction{bpf.RetConstant{Val: math.MaxUint32}} // TC_ACT_UNSPEC: on to any other filter
		for _, f := range slices.Backward(fields) {
			for at := len(f.value) - 2; at >= 0; at -= 2 {
				want := uint32(binary.BigEndian.Uint16(f.value[at:]))
				rest = slices.Insert(rest, 0, []bpf.Instruction{
					bpf.LoadAbsolute{Off: uint32(f.offset + at), Size: 2},
					bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: want, SkipTrue: uint8(len(rest))},
				}...)
			}
		}
		program = append(program, rest...)
	}
	return append(program, bpf.RetConstant{Val: uint32(netlink.TC_ACT_SHOT)})
}

// addFilter makes the host's end of a pod's link drop all but allowedFrames. As a tc filter, it dies with the link
// and outlives a flush of the nftables ruleset.
func addFilter(link int, pod, gateway netip.Addr) error {
	program, err := bpf.Assemble(compileFilter(allowedFrames(pod, gateway)))
	if err != nil {
		return err
	}
	code, err := binary.Append(nil, binary.NativeEndian, program)
	if err != nil {
		return err
	}
	ingress := &netlink.Ingress{QdiscAttrs: netlink.QdiscAttrs{LinkIndex: link, Parent: netlink.HANDLE_INGRESS}}
	if err := netlink.QdiscAdd(ingress); err != nil && !errors.Is(err, unix.EEXIST) {
		return err
	}
	// The library can attach only eBPF programs.
	request := nl.NewNetlinkRequest(unix.RTM_NEWTFILTER, unix.NLM_F_CREATE|unix.NLM_F_REPLACE|unix.NLM_F_ACK)
	request.AddData(&nl.TcMsg{
		Ifindex: int32(link),
		Handle:  1,
		Parent:  netlink.HANDLE_MIN_INGRESS,
		Info:    netlink.MakeHandle(filterPriority, nl.Swap16(unix.ETH_P_ALL)),
	})
	request.AddData(nl.NewRtAttr(nl.TCA_KIND, nl.ZeroTerminated("bpf")))
	options := nl.NewRtAttr(nl.TCA_OPTIONS, nil)
	options.AddRtAttr(nl.TCA_BPF_OPS_LEN, nl.Uint16Attr(uint16(len(program))))
	options.AddRtAttr(nl.TCA_BPF_OPS, code)
	options.AddRtAttr(nl.TCA_BPF_FLAGS, nl.Uint32Attr(nl.TCA_BPF_FLAG_ACT_DIRECT))
	request.AddData(options)
	_, err = request.Execute(unix.NETLINK_ROUTE, 0)
	return err
}

// isUnsupported reports whether addFilter has failed because the kernel lacks the qdisc, the classifier or all of tc.
func isUnsupported(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EOPNOTSUPP)
}

func hasFilter(link netlink.Link) bool {
	filters, _ := netlink.FilterList(link, netlink.HANDLE_MIN_INGRESS) // addFilter will meet the same error
	return slices.ContainsFunc(filters, func(f netlink.Filter) bool {
		return f.Type() == "bpf" && f.Attrs().Priority == filterPriority && f.Attrs().Protocol == unix.ETH_P_ALL
	})
}

// repairFilters adds the filters that pods' links lack. Pods work without them, so a failure only goes to Problems.
func (n *Network) repairFilters(links []netlink.Link) (repaired bool) {
	if errors.Is(n.filterErr, errNoFilters) { // each try would run modprobe, and cause an event that asks for the next
		return false
	}
	var problem error
	known := n.filtered
	n.filtered = map[int]bool{}
	for _, link := range links {
		index := link.Attrs().Index
		if !isPodLink(link) {
			continue
		}
		if known[index] || hasFilter(link) {
			n.filtered[index] = true
			continue
		}
		err := addFilter(index, podAddress(link), n.gateway)
		if isUnsupported(err) {
			problem = errNoFilters
			break
		}
		if err != nil && !errors.Is(err, unix.ENODEV) { // or its pod has just gone
			problem = fmt.Errorf("adding the tc filter of %s: %w", link.Attrs().Name, err)
		}
		repaired = repaired || err == nil
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.filterErr = problem
	return repaired
}
