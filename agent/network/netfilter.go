package network

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// netfilter is a connection to nftables. It is kept open, because closing one after a change waits
// some 10 ms for the kernel.
type netfilter struct {
	*nftables.Conn
	socket *netlink.Conn // for the queries that the library lacks
	// generation is what the kernel's count of changes will be unless someone else makes one.
	generation uint32
}

func dialNetfilter() (*netfilter, error) {
	// A batch is one message, and all its answers are queued before one is read. The size is only a limit.
	const bufferSize = 256 << 20
	nf := &netfilter{}
	var err error
	nf.Conn, err = nftables.New(nftables.AsLasting(), nftables.WithSockOptions(func(socket *netlink.Conn) error {
		nf.socket = socket
		return errors.Join(socket.SetReadBuffer(bufferSize), socket.SetWriteBuffer(bufferSize))
	}))
	return nf, err
}

func (nf *netfilter) close() { _ = nf.CloseLasting() }

// commit sends what was queued as one batch, which packets see whole or not at all.
func (nf *netfilter) commit() error { return nf.batch(nf.Flush) }

func (nf *netfilter) batch(send func() error) error {
	// The library waits for a reply to each part, but a kernel that aborts a batch sends only one.
	if err := nf.socket.SetReadDeadline(time.Now().Add(30 * time.Second)); err != nil {
		return err
	}
	nf.generation++
	if err := send(); err != nil {
		for { // each part after the first to fail may have failed for that reason
			var joined interface{ Unwrap() []error }
			if !errors.As(err, &joined) {
				return err
			}
			err = joined.Unwrap()[0]
		}
	}
	return nf.socket.SetReadDeadline(time.Time{})
}

func request(kind int, flags netlink.HeaderFlags, attributes ...netlink.Attribute) (netlink.Message, error) {
	data, err := netlink.MarshalAttributes(attributes)
	return netlink.Message{
		Header: netlink.Header{
			Type:  netlink.HeaderType(unix.NFNL_SUBSYS_NFTABLES<<8 | kind),
			Flags: netlink.Request | flags,
		},
		Data: append([]byte{unix.NFPROTO_IPV4, unix.NFNETLINK_V0, 0, 0}, data...),
	}, err
}

func (nf *netfilter) query(
	kind int, flags netlink.HeaderFlags, attributes ...netlink.Attribute,
) ([]netlink.Message, error) {
	message, err := request(kind, flags, attributes...)
	if err != nil {
		return nil, err
	}
	return nf.socket.Execute(message)
}

// othersWrote reports whether anyone else has changed any table since it was last called.
func (nf *netfilter) othersWrote() (bool, error) {
	answers, err := nf.query(unix.NFT_MSG_GETGEN, 0)
	if err != nil {
		return false, err
	}
	const at = 8 // NFTA_GEN_ID comes first, after a header and its own
	if len(answers) != 1 || len(answers[0].Data) < at+4 {
		return false, errors.New("the kernel did not give the ruleset's generation")
	}
	expected := nf.generation
	nf.generation = binary.BigEndian.Uint32(answers[0].Data[at:])
	return nf.generation != expected, nil
}

// contents returns how many of the table's rules are in force, and the elements that berth writes.
func (nf *netfilter) contents() (rules int, found elements, err error) {
	tables, err := nf.ListTablesOfFamily(ownTable.Family)
	at := slices.IndexFunc(tables, func(t *nftables.Table) bool { return t.Name == tableName })
	if err != nil || at < 0 {
		return 0, nil, err
	}
	if dormant := tables[at].Flags != 0; !dormant {
		inTable := netlink.Attribute{Type: unix.NFTA_RULE_TABLE, Data: []byte(tableName + "\x00")}
		answers, err := nf.query(unix.NFT_MSG_GETRULE, netlink.Dump, inTable)
		if err != nil {
			return 0, nil, err
		}
		rules = len(answers)
	}
	sets, err := nf.GetSets(ownTable)
	if err != nil {
		return 0, nil, err
	}
	found = elements{}
	for _, s := range sets {
		if slices.Contains(writtenSets, s.Name) {
			if err := nf.readSet(s.Name, found); err != nil {
				return 0, nil, err
			}
		}
	}
	return rules, found, nil
}

func (nf *netfilter) readSet(name string, into elements) error {
	list, err := nf.GetSetElements(set(name))
	if err != nil {
		return fmt.Errorf("listing the set %s: %w", name, err)
	}
	for _, e := range list {
		into[element{name, string(e.Key), string(e.Val)}] = true
	}
	return nil
}

// queueElements queues additions, or deletions.
func (nf *netfilter) queueElements(all elements, add bool) (err error) {
	bySet := map[string][]nftables.SetElement{}
	for e := range all {
		one := nftables.SetElement{Key: []byte(e.key)}
		if add {
			one.Val = []byte(e.value)
		}
		bySet[e.set] = append(bySet[e.set], one)
	}
	queue := nf.SetDeleteElements
	if add {
		queue = nf.SetAddElements
	}
	for name, list := range bySet {
		for part := range slices.Chunk(list, 500) { // the length of a list must fit in 16 bits
			err = errors.Join(err, queue(set(name), part))
		}
	}
	return err
}

// rewrite makes the table hold just these rules and elements.
// It leaves clientsMap and affinityChain as they are, unless it recreates the table.
func (nf *netfilter) rewrite(all []*chain, wanted elements, recreate bool) error {
	existing, err := nf.ListChainsOfTableFamily(ownTable.Family)
	if err != nil {
		return err
	}
	nf.AddTable(ownTable)
	for _, c := range existing {
		if c.Table.Name == tableName && c.Name != affinityChain {
			nf.FlushChain(c)
		}
	}
	if recreate {
		nf.DelTable(ownTable)
		nf.AddTable(ownTable)
	}
	// Made anew, because earlier releases gave it another type. Its elements would go in any case.
	if _, err := nf.GetSetByName(ownTable, endpointsMap); err == nil && !recreate {
		nf.DelSet(set(endpointsMap))
	}
	nf.AddChain(&newChain(affinityChain).Chain)
	err = nf.AddSet(set(clientsMap), nil)
	for _, name := range writtenSets {
		err = errors.Join(err, nf.AddSet(set(name), nil))
		nf.FlushSet(set(name))
	}
	for _, c := range all {
		nf.AddChain(&c.Chain)
	}
	for _, c := range all {
		for _, rule := range c.rules {
			nf.AddRule(&nftables.Rule{Table: ownTable, Chain: &c.Chain, Exprs: rule})
		}
	}
	if err := errors.Join(err, nf.queueElements(wanted, true)); err != nil {
		return err
	}
	return nf.commit()
}
