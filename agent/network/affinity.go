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

// affinityRules ties a client to the endpoint that it was just given, if that is still an endpoint of a frontend with
// affinity. A rule has one timeout, so there are rules for each timeout in use.
func affinityRules(timeouts []uint32) *chain {
	c := newChain(affinityChain)
	endpoint := key{destAddr, destPort}
	for _, seconds := range timeouts {
		for _, v := range []matchMode{byAddress, byHost} {
			original := key{tracked(originalAddress).first(v.bits), protocol, tracked(expr.CtKeyPROTODST)}
			update := &expr.Dynset{
				Operation: unix.NFT_DYNSET_OP_UPDATE, SetName: clientsMap,
				SrcRegKey: firstRegister, SrcRegData: valueRegister, Timeout: time.Duration(seconds) * time.Second,
			}
			for _, number := range []byte{unix.IPPROTO_TCP, unix.IPPROTO_UDP} {
				// nft lists this as "tcp dport != 0", and needs it to load the original port that follows.
				hasPort := slices.Concat(protocol.compare(is, []byte{number}), destPort.compare(isNot, []byte{0, 0}))
				c.add(hasPort, original.and(constant(seconds)).in(timeoutsSet), original.and(endpoint...).in(stickySet),
					original.and(sourceAddr).load(firstRegister), endpoint.load(valueRegister), clause{update})
			}
		}
	}
	return c
}

// originalAddress is "ct original ip daddr". The library can write only its older form, which makes "nft list ruleset"
// crash when it is part of a key. So writeAffinityRules encodes the chain that needs it.
const originalAddress expr.CtKey = 20 // NFT_CT_DST_IP

// writeAffinityRules replaces the rules of affinityChain, in a batch of its own.
func (nf *netfilter) writeAffinityRules(timeouts []uint32) error {
	place := []netlink.Attribute{
		{Type: unix.NFTA_RULE_TABLE, Data: []byte(tableName + "\x00")},
		{Type: unix.NFTA_RULE_CHAIN, Data: []byte(affinityChain + "\x00")},
	}
	flush, err := request(unix.NFT_MSG_DELRULE, netlink.Acknowledge, place...)
	changes := []netlink.Message{flush}
	for _, rule := range affinityRules(timeouts).rules {
		list := netlink.NewAttributeEncoder()
		for _, e := range rule {
			list.Do(unix.NLA_F_NESTED|unix.NFTA_LIST_ELEM, func() ([]byte, error) { return encode(e) })
		}
		data, listErr := list.Encode()
		expressions := netlink.Attribute{Type: unix.NLA_F_NESTED | unix.NFTA_RULE_EXPRESSIONS, Data: data}
		flags := netlink.Acknowledge | netlink.Create | netlink.Append
		add, addErr := request(unix.NFT_MSG_NEWRULE, flags, append(slices.Clone(place), expressions)...)
		changes = append(changes, add)
		err = errors.Join(err, listErr, addErr)
	}
	if err != nil {
		return err
	}
	edge := func(kind netlink.HeaderType) []netlink.Message {
		return []netlink.Message{{
			Header: netlink.Header{Type: kind, Flags: netlink.Request},
			Data:   []byte{0, 0, 0, unix.NFNL_SUBSYS_NFTABLES},
		}}
	}
	return nf.batch(func() error {
		messages := slices.Concat(edge(unix.NFNL_MSG_BATCH_BEGIN), changes, edge(unix.NFNL_MSG_BATCH_END))
		_, err := nf.socket.SendMessages(messages)
		for i := 0; i < len(changes) && err == nil; i++ {
			_, err = nf.socket.Receive()
		}
		return err
	})
}

func encode(e expr.Any) ([]byte, error) {
	ct, isCt := e.(*expr.Ct)
	if !isCt || ct.Key != originalAddress {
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
