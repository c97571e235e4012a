package network

import (
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// remember ties a client to the endpoint that it was just given, if that is still an endpoint of a door with affinity.
// A rule has one timeout, so there are rules for each that is in use.
func remember(timeouts []uint32) *chain {
	c := newChain(rememberChain)
	endpoint := key{destAddr, destPort}
	for _, seconds := range timeouts {
		for _, v := range []view{byAddress, byHost} {
			former := key{tracked(formerAddress).first(v.bits), protocol, tracked(expr.CtKeyPROTODST)}
			update := &expr.Dynset{
				Operation: unix.NFT_DYNSET_OP_UPDATE, SetName: clientsMap,
				SrcRegKey: firstRegister, SrcRegData: valueRegister, Timeout: time.Duration(seconds) * time.Second,
			}
			c.add(former.and(constant(seconds)).in(timeoutsSet), former.and(endpoint...).in(stickySet),
				former.and(sourceAddr).load(firstRegister), endpoint.load(valueRegister), clause{update})
		}
	}
	return c
}

// formerAddress is "ct original ip daddr". The library can write only its older form, which in a key makes
// "nft list ruleset" crash, so writeRemember encodes the chain that needs it.
const formerAddress expr.CtKey = 20 // NFT_CT_DST_IP

// writeRemember replaces the rules of that chain, in a batch of its own.
func (nf *netfilter) writeRemember(timeouts []uint32) error {
	place := []netlink.Attribute{
		{Type: unix.NFTA_RULE_TABLE, Data: []byte(tableName + "\x00")},
		{Type: unix.NFTA_RULE_CHAIN, Data: []byte(rememberChain + "\x00")},
	}
	flush, err := request(unix.NFT_MSG_DELRULE, netlink.Acknowledge, place...)
	changes := []netlink.Message{flush}
	for _, rule := range remember(timeouts).rules {
		list := netlink.NewAttributeEncoder()
		for _, e := range rule {
			list.Do(unix.NLA_F_NESTED|unix.NFTA_LIST_ELEM, func() ([]byte, error) { return encode(e) })
		}
		data, listErr := list.Encode()
		add, addErr := request(unix.NFT_MSG_NEWRULE, netlink.Acknowledge|netlink.Create|netlink.Append,
			append(slices.Clone(place), netlink.Attribute{Type: unix.NLA_F_NESTED | unix.NFTA_RULE_EXPRESSIONS, Data: data})...)
		changes, err = append(changes, add), errors.Join(err, listErr, addErr)
	}
	if err != nil {
		return err
	}
	edge := func(kind netlink.HeaderType) []netlink.Message {
		return []netlink.Message{{Header: netlink.Header{Type: kind, Flags: netlink.Request}, Data: []byte{0, 0, 0, unix.NFNL_SUBSYS_NFTABLES}}}
	}
	return nf.batch(func() error {
		_, err := nf.socket.SendMessages(slices.Concat(edge(unix.NFNL_MSG_BATCH_BEGIN), changes, edge(unix.NFNL_MSG_BATCH_END)))
		for i := 0; i < len(changes) && err == nil; i++ {
			_, err = nf.socket.Receive()
		}
		return err
	})
}

func encode(e expr.Any) ([]byte, error) {
	ct, isCt := e.(*expr.Ct)
	if !isCt || ct.Key != formerAddress {
		return expr.Marshal(unix.NFPROTO_IPV4, e)
	}
	outer := netlink.NewAttributeEncoder()
	outer.ByteOrder = binary.BigEndian
	outer.String(unix.NFTA_EXPR_NAME, "ct")
	outer.Nested(unix.NFTA_EXPR_DATA, func(data *netlink.AttributeEncoder) error {
		data.Uint32(unix.NFTA_CT_KEY, uint32(ct.Key))
		data.Uint32(unix.NFTA_CT_DREG, ct.Register)
		data.Uint8(unix.NFTA_CT_DIRECTION, 0) // original
		return nil
	})
	return outer.Encode()
}
