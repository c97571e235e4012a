package network

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"
)

// The rules are the same whatever is forwarded, and forwards are only elements of these hash sets. The kernel checks
// every chain of a table when a jump is added to it, so a chain for each forward would make a
// change cost as much as all.
const (
	frontendsSet  = "fronts"      // frontend
	endpointsMap  = "endpoints"   // frontend . slot : endpoint
	restrictedSet = "restricted"  // frontend
	sourcesSet    = "sources"     // frontend . first address . last address
	exceptedSet   = "excepted"    // frontend . address of the host
	stickySet     = "sticky"      // frontend . endpoint, if the frontend has affinity
	timeoutsSet   = "timeouts"    // frontend . seconds of affinity
	clientsMap    = "clients"     // frontend . client : endpoint, written by the kernel
	hairpinsSet   = "hairpins"    // an endpoint's address, twice: a rule cannot compare two fields
	routedSet     = "routed"      // link name; it has the bridge's if berth turned forwarding on
	uplinksSet    = "uplinks"     // link name
	uplinkMACsSet = "uplink-macs" // MAC
	bootSet       = "boot"        // bootID
)

// writtenSets are all but clientsMap.
var writtenSets = []string{
	frontendsSet, endpointsMap, restrictedSet, sourcesSet, exceptedSet, stickySet, timeoutsSet, hairpinsSet,
	routedSet, uplinksSet, uplinkMACsSet, bootSet,
}

// Each part of a key is padded to 4 bytes.
const frontendSize, endpointSize = 12, 8

func set(name string) *nftables.Set {
	address, port, number := nftables.TypeIPAddr, nftables.TypeInetService, nftables.TypeMark
	afterFrontend := func(rest ...nftables.SetDatatype) nftables.SetDatatype {
		frontend := []nftables.SetDatatype{address, nftables.TypeInetProto, port}
		return nftables.MustConcatSetType(slices.Concat(frontend, rest)...)
	}
	s := &nftables.Set{Table: ownTable, Name: name, ID: uint32(slices.Index(writtenSets, name) + 2)}
	switch name {
	case frontendsSet, restrictedSet:
		s.KeyType = afterFrontend()
	case endpointsMap:
		s.KeyType = afterFrontend(nftables.TypeClassID) // that of slotField
		s.IsMap, s.DataType = true, nftables.MustConcatSetType(address, port)
	case sourcesSet:
		s.KeyType = afterFrontend(address, address)
	case exceptedSet:
		s.KeyType = afterFrontend(address)
	case stickySet:
		s.KeyType = afterFrontend(address, port)
	case timeoutsSet:
		s.KeyType = afterFrontend(number)
	case clientsMap:
		s.KeyType = afterFrontend(address)
		s.IsMap, s.DataType = true, nftables.MustConcatSetType(address, port)
		s.Dynamic, s.HasTimeout = true, true
	case hairpinsSet:
		s.KeyType = nftables.MustConcatSetType(address, address)
	case routedSet, uplinksSet, bootSet:
		s.KeyType, s.KeyByteOrder = nftables.TypeIFName, native
	case uplinkMACsSet:
		s.KeyType = nftables.TypeEtherAddr
	}
	return s
}

// element is one entry of a set, in the kernel's bytes.
type element struct{ set, key, value string }

type elements map[element]bool

func (e elements) without(others elements) elements {
	rest := elements{}
	for one := range e {
		if !others[one] {
			rest[one] = true
		}
	}
	return rest
}

func (e elements) addFrontend(fk frontendKey, t target) {
	key := packAddr(fk.at.Addr()) + string([]byte{fk.protocol, 0, 0, 0}) + packPort(fk.at.Port())
	e[element{set: frontendsSet, key: key}] = true
	for slot, endpoint := range t.endpoints {
		to := packAddr(endpoint.Addr()) + packPort(endpoint.Port())
		e[element{endpointsMap, key + packNumber(uint32(slot)), to}] = true
		if t.affinity > 0 {
			e[element{set: stickySet, key: key + to}] = true
		}
	}
	if t.affinity > 0 {
		e[element{set: timeoutsSet, key: key + packNumber(t.affinity)}] = true
	}
	if t.restricted {
		e[element{set: restrictedSet, key: key}] = true
	}
	for _, address := range t.except {
		e[element{set: exceptedSet, key: key + packAddr(address)}] = true
	}
	for _, source := range t.sources {
		first := packAddr(source.Addr())
		last := binary.BigEndian.Uint32([]byte(first)) | ^uint32(0)>>source.Bits()
		e[element{set: sourcesSet, key: key + first + string(binary.BigEndian.AppendUint32(nil, last))}] = true
	}
}

func (e elements) addHairpin(endpoint netip.Addr) {
	e[element{set: hairpinsSet, key: packAddr(endpoint) + packAddr(endpoint)}] = true
}

func (e elements) addTransit(t transit) {
	if !t.guarded {
		return
	}
	for _, name := range append([]string{bridgeName}, t.routed...) {
		e[element{set: routedSet, key: packName(name)}] = true
	}
	for _, u := range t.uplinks {
		e[element{set: uplinksSet, key: packName(u.name)}] = true
		e[element{set: uplinkMACsSet, key: u.mac}] = true
	}
}

// decode undoes addFrontend, and addTransit but for the uplinks.
func (e elements) decode() (map[frontendKey]target, transit) {
	targets, record := map[frontendKey]target{}, transit{}
	for one := range e {
		if one.set == routedSet {
			record.guarded = true
			if name := strings.TrimRight(one.key, "\x00"); name != bridgeName {
				record.routed = append(record.routed, name)
			}
		}
		hasFrontend := len(one.key) >= frontendSize && e[element{set: frontendsSet, key: one.key[:frontendSize]}]
		if !hasFrontend || len(one.key) != int(set(one.set).KeyType.Bytes) {
			continue
		}
		fk, rest := unpackFrontend(one.key), []byte(one.key[frontendSize:])
		t := targets[fk]
		switch {
		case one.set == endpointsMap && len(one.value) == endpointSize:
			t.endpoints = append(t.endpoints, unpackEndpoint(one.value))
		case one.set == timeoutsSet:
			t.affinity = binary.NativeEndian.Uint32(rest)
		case one.set == restrictedSet:
			t.restricted = true
		case one.set == exceptedSet:
			t.except = append(t.except, addrOf(rest))
		case one.set == sourcesSet:
			mask := binary.BigEndian.Uint32(rest) ^ ^binary.BigEndian.Uint32(rest[4:])
			source := &net.IPNet{IP: rest[:4], Mask: binary.BigEndian.AppendUint32(nil, mask)}
			t.sources = append(t.sources, prefixOf(source))
		}
		targets[fk] = t
	}
	for _, t := range targets {
		slices.SortFunc(t.endpoints, netip.AddrPort.Compare)
	}
	return targets, record
}

func packAddr(a netip.Addr) string { return string(a.AsSlice()) }
func packPort(port uint16) string  { return string([]byte{byte(port >> 8), byte(port), 0, 0}) }
func packNumber(n uint32) string   { return string(native.PutUint32(n)) }
func packName(name string) string {
	return (name + string(make([]byte, unix.IFNAMSIZ)))[:unix.IFNAMSIZ]
}

func unpackFrontend(key string) frontendKey {
	return frontendKey{key[4], unpackEndpoint(key[:4] + key[8:frontendSize])}
}

func unpackEndpoint(packed string) netip.AddrPort {
	return netip.AddrPortFrom(addrOf([]byte(packed[:4])), binary.BigEndian.Uint16([]byte(packed[4:])))
}
