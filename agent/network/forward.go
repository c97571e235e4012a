package network

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// Protocol is what a Forward carries.
type Protocol string

// The protocols that can be forwarded.
const (
	TCP Protocol = "TCP"
	UDP Protocol = "UDP"
)

var protocolNumbers = map[Protocol]uint8{TCP: unix.IPPROTO_TCP, UDP: unix.IPPROTO_UDP}

// Frontend is an address and port at which clients reach a Forward.
type Frontend struct {
	// Address is a ClusterIP, an external IP or one address of the host.
	// The zero Addr means every address of the host, 127.0.0.1 included.
	Address netip.Addr
	Port    uint16
	Sources []netip.Prefix // if set, only these clients get an answer
	// Except lists addresses of the host that a frontend on all of them leaves to the host's own processes.
	Except []netip.Addr
}

// Forward is one port of one Service, or one hostPort.
type Forward struct {
	Protocol  Protocol
	Fronts    []Frontend       // its frontends
	Endpoints []netip.AddrPort // with none, clients are refused at once
	Draining  []netip.AddrPort // former endpoints, which keep the UDP flows that they have
	Affinity  time.Duration    // how long an idle client stays with its endpoint; 0 for no affinity
}

// frontendKey identifies a frontend by what a packet shows. Its address is 0.0.0.0 for every address of the host.
type frontendKey struct {
	protocol uint8
	at       netip.AddrPort
}

func (fk frontendKey) String() string {
	if fk.at.Addr().IsUnspecified() {
		return fmt.Sprintf("port %d of the host", fk.at.Port())
	}
	return fk.at.String()
}

// everyAddress stands for the zero Addr in a frontendKey.
var everyAddress = netip.IPv4Unspecified()

func orEveryAddress(address netip.Addr) netip.Addr {
	if !address.IsValid() || address.Unmap().IsUnspecified() {
		return everyAddress
	}
	return address.Unmap()
}

// target is the endpoints and policy behind a frontend.
type target struct {
	endpoints  []netip.AddrPort // sorted
	draining   []netip.AddrPort
	except     []netip.Addr
	affinity   uint32 // in seconds
	restricted bool   // to sources, of which there may be none
	sources    []netip.Prefix
}

func (t target) has(endpoint netip.AddrPort) bool {
	_, found := slices.BinarySearchFunc(t.endpoints, endpoint, netip.AddrPort.Compare)
	return found
}

func (t target) keepsFlowsOf(endpoint netip.AddrPort) bool {
	return t.has(endpoint) || slices.Contains(t.draining, endpoint)
}

func (t target) admits(client netip.Addr) bool {
	return !t.restricted || slices.ContainsFunc(t.sources, func(p netip.Prefix) bool { return p.Contains(client) })
}

// Validate says why Replace and Update would leave a forward out.
func (f *Forward) Validate() error {
	_, err := f.targets()
	return err
}

// targets validates a forward and returns the target of each frontend. The result shares no memory with it.
func (f *Forward) targets() (map[frontendKey]target, error) {
	protocol, known := protocolNumbers[f.Protocol]
	if !known {
		return nil, fmt.Errorf("the protocol %q is neither TCP nor UDP", f.Protocol)
	}
	if f.Affinity < 0 || f.Affinity > math.MaxInt32*time.Second {
		return nil, fmt.Errorf("the affinity %s is out of range", f.Affinity)
	}
	shared := target{affinity: uint32((f.Affinity + time.Second - 1) / time.Second)}
	shared.draining = slices.Clone(f.Draining)
	for _, endpoint := range f.Endpoints {
		// An endpoint on loopback would open it to every client.
		address := endpoint.Addr().Unmap()
		if !address.Is4() || address.IsLoopback() || address.IsUnspecified() || endpoint.Port() == 0 {
			return nil, fmt.Errorf("the endpoint %s needs a port and an IPv4 address that is not loopback", endpoint)
		}
		shared.endpoints = append(shared.endpoints, netip.AddrPortFrom(address, endpoint.Port()))
	}
	slices.SortFunc(shared.endpoints, netip.AddrPort.Compare)
	shared.endpoints = slices.Compact(shared.endpoints)
	if len(shared.endpoints) > maxEndpoints {
		return nil, fmt.Errorf("it has %d endpoints, and the most is %d", len(shared.endpoints), maxEndpoints)
	}

	targets := make(map[frontendKey]target, len(f.Fronts))
	for _, frontend := range f.Fronts {
		at := netip.AddrPortFrom(orEveryAddress(frontend.Address), frontend.Port)
		if !at.Addr().Is4() || frontend.Port == 0 {
			return nil, fmt.Errorf("the frontend %s needs a port and an IPv4 address", at)
		}
		t := shared
		t.except = slices.DeleteFunc(slices.Clone(frontend.Except), func(a netip.Addr) bool { return !a.Is4() })
		t.restricted = len(frontend.Sources) > 0
		for _, source := range frontend.Sources {
			switch {
			case !source.IsValid():
				return nil, errors.New("one of its source ranges is not valid")
			case !source.Addr().Is4(): // no client here is in it
			case source.Bits() == 0:
				t.restricted = false
			default:
				t.sources = append(t.sources, source.Masked())
			}
		}
		if _, twice := targets[frontendKey{protocol, at}]; !twice {
			targets[frontendKey{protocol, at}] = t
		}
	}
	return targets, nil
}
