package nft

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// queueDeletions deletes rules by their places in a chain of a known length.
func (t *Table) queueDeletions(c *nftables.Chain, places []int, length int) error {
	if len(places) == 0 {
		return nil
	}
	handles, err := t.handlesIn(c.Name, length)
	if err != nil {
		return err
	}
	for _, i := range places {
		err = errors.Join(err, t.conn.DelRule(&nftables.Rule{Table: ownTable, Chain: c, Handle: handles[i]}))
		handles[i] = 0
	}
	t.handles[c.Name] = slices.DeleteFunc(handles, func(handle uint64) bool { return handle == 0 })
	return err
}

// handlesIn asks the kernel only for the handles that are not known yet, and for one more as a check.
func (t *Table) handlesIn(chainName string, length int) ([]uint64, error) {
	known := t.handles[chainName]
	unknown := length - len(known)
	first, err := firstHandles(chainName, unknown+1)
	if err != nil {
		return nil, err
	}
	if len(first) < unknown || !slices.Equal(first[unknown:], known[:min(1, len(known))]) {
		return nil, fmt.Errorf("something else has changed the chain %s", chainName)
	}
	return append(first[:unknown], known...), nil
}

// firstHandles lists those of a chain's first rules, or fewer if the chain is shorter or cannot be listed. The library
// would read the whole chain, and decode every expression.
func firstHandles(chainName string, count int) (handles []uint64, err error) {
	socket, err := nl.Subscribe(unix.NETLINK_NETFILTER)
	if err != nil {
		return nil, err
	}
	defer socket.Close() // which ends the dump
	request := netfilterRequest(unix.NFNL_SUBSYS_NFTABLES<<8|unix.NFT_MSG_GETRULE, unix.NLM_F_DUMP)
	request.AddData(nl.NewRtAttr(unix.NFTA_RULE_TABLE, nl.ZeroTerminated(TableName)))
	request.AddData(nl.NewRtAttr(unix.NFTA_RULE_CHAIN, nl.ZeroTerminated(chainName)))
	if err := socket.Send(request); err != nil {
		return nil, err
	}
	for {
		messages, _, err := socket.Receive()
		if err != nil {
			return nil, err
		}
		for _, message := range messages {
			if message.Header.Type != unix.NFNL_SUBSYS_NFTABLES<<8|unix.NFT_MSG_NEWRULE {
				return handles, nil
			}
			handle, err := handleOf(message.Data)
			handles = append(handles, handle)
			if err != nil || len(handles) == count {
				return handles, err
			}
		}
	}
}

func handleOf(rule []byte) (uint64, error) {
	attributes, err := nl.ParseRouteAttr(rule[nl.SizeofNfgenmsg:])
	for _, attribute := range attributes {
		if attribute.Attr.Type == unix.NFTA_RULE_HANDLE {
			return binary.BigEndian.Uint64(attribute.Value), nil
		}
	}
	return 0, errors.Join(err, errors.New("a rule has no handle"))
}
