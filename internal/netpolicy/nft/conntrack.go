package nft

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// These are from linux/netfilter/nfnetlink_conntrack.h.
const (
	attrFilter       = 25 // CTA_FILTER
	attrOriginalMask = 1  // CTA_FILTER_ORIG_FLAGS
	attrReplyMask    = 2  // CTA_FILTER_REPLY_FLAGS
	matchSource      = 1  // CTA_FILTER_FLAG_CTA_IP_SRC
)

// ForgetConnections removes the tracked connections of an address's previous owner. Packets that fit one of them would
// otherwise pass as replies.
func (*Table) ForgetConnections(address netip.Addr) error {
	asClient, clientErr := connectionsFrom(address, nl.CTA_TUPLE_ORIG, attrOriginalMask)
	asServer, serverErr := connectionsFrom(address, nl.CTA_TUPLE_REPLY, attrReplyMask)
	errs := []error{clientErr, serverErr}
	for _, connection := range append(asClient, asServer...) {
		request := conntrackRequest(nl.IPCTNL_MSG_CT_DELETE, unix.NLM_F_ACK)
		request.AddRawData(connection[nl.SizeofNfgenmsg:])
		if _, err := request.Execute(unix.NETLINK_NETFILTER, 0); !errors.Is(err, unix.ENOENT) { // or it has expired
			errs = append(errs, err)
		}
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("clearing the connections of %s: %w", address, firstCause(err))
	}
	return nil
}

// connectionsFrom lists the connections that have a source address in one direction. The kernel picks them: the
// library would read the whole table into memory, for each pod that starts.
func connectionsFrom(source netip.Addr, direction, maskAttr int) ([][]byte, error) {
	tuple := nl.NewRtAttr(unix.NLA_F_NESTED|direction, nil)
	tuple.AddRtAttr(unix.NLA_F_NESTED|nl.CTA_TUPLE_IP, nil).AddRtAttr(nl.CTA_IP_V4_SRC, source.AsSlice())
	filter := nl.NewRtAttr(unix.NLA_F_NESTED|attrFilter, nil)
	filter.AddRtAttr(maskAttr, nl.Uint32Attr(matchSource))
	request := conntrackRequest(nl.IPCTNL_MSG_CT_GET, unix.NLM_F_DUMP)
	request.AddData(tuple)
	request.AddData(filter)
	return request.Execute(unix.NETLINK_NETFILTER, 0)
}

func conntrackRequest(kind, flags int) *nl.NetlinkRequest {
	return netfilterRequest(unix.NFNL_SUBSYS_CTNETLINK<<8|kind, flags)
}

func netfilterRequest(kind, flags int) *nl.NetlinkRequest {
	request := nl.NewNetlinkRequest(kind, flags)
	request.AddData(&nl.Nfgenmsg{NfgenFamily: unix.AF_INET, Version: unix.NFNETLINK_V0})
	return request
}
