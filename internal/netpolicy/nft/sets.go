package nft

import (
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"github.com/google/nftables"

	"berth/internal/netpolicy"
)

const (
	// maxListed is how many elements go into one message. The length of their list must fit in 16 bits.
	maxListed = 500

	// allowedSet is written by the kernel: client . server . protocol . port of the established connections that the
	// rules have lately allowed. Those that do not fit pass the rules with each packet.
	allowedSet = "allowed"
	maxAllowed = 16384
	// recheckPeriod is how long an open connection may outlive a change of labels that forbids it.
	recheckPeriod = 500 * time.Millisecond
)

var keyTypes = map[netpolicy.SetType]nftables.SetDatatype{
	netpolicy.Addresses:     nftables.TypeIPAddr,
	netpolicy.AddressRanges: nftables.TypeIPAddr,
	netpolicy.AddressPairs:  nftables.MustConcatSetType(nftables.TypeIPAddr, nftables.TypeIPAddr),
	netpolicy.AddressPorts:  nftables.MustConcatSetType(nftables.TypeIPAddr, nftables.TypeInetService),
}

// setNamed gives a set an ID, or the library would draw one from an unguarded counter. The kernel goes by the name.
func setNamed(name string) *nftables.Set { return &nftables.Set{Table: ownTable, Name: name, ID: 1} }

func queueAllowedSet(conn *nftables.Conn) error {
	set := setNamed(allowedSet)
	address := nftables.TypeIPAddr
	set.KeyType = nftables.MustConcatSetType(address, address, nftables.TypeInetProto, nftables.TypeInetService)
	set.Dynamic = true
	set.Size = maxAllowed
	set.HasTimeout = true
	set.Timeout = recheckPeriod
	return conn.AddSet(set, nil)
}

// queueSet queues the creation of a set, with its ranges.
func queueSet(conn *nftables.Conn, declared netpolicy.Set) error {
	set := setNamed(declared.Name)
	set.KeyType = keyTypes[declared.Type]
	set.Interval = declared.Type == netpolicy.AddressRanges
	var bounds []nftables.SetElement
	for _, r := range declared.Ranges {
		bounds = append(bounds, nftables.SetElement{Key: r.First.AsSlice()})
		if end := r.Last.Next(); end.IsValid() { // or else it is open to the last address
			bounds = append(bounds, nftables.SetElement{Key: end.AsSlice(), IntervalEnd: true})
		}
	}
	return errors.Join(conn.AddSet(set, nil), queueInParts(conn.SetAddElements, set, bounds))
}

// operation queues the addition or the deletion of elements.
type operation func(*nftables.Set, []nftables.SetElement) error

func queueElements(queue operation, elements []netpolicy.Element) (err error) {
	bySet := map[string][]nftables.SetElement{}
	for _, e := range elements {
		bySet[e.Set] = append(bySet[e.Set], nftables.SetElement{Key: keyOf(e)})
	}
	for name, list := range bySet {
		err = errors.Join(err, queueInParts(queue, setNamed(name), list))
	}
	return err
}

func queueInParts(queue operation, set *nftables.Set, list []nftables.SetElement) (err error) {
	for part := range slices.Chunk(list, maxListed) {
		err = errors.Join(err, queue(set, part))
	}
	return err
}

func keyOf(e netpolicy.Element) []byte {
	key := e.Address.AsSlice()
	switch {
	case e.Set == netpolicy.Self:
		return append(key, key...)
	case e.Port != 0:
		return append(binary.BigEndian.AppendUint16(key, e.Port), 0, 0) // each part is padded to 4 bytes
	}
	return key
}
