package network

import (
	"net/netip"
	"time"
)

// Protocol is what a Forward carries.
type Protocol string

// The protocols that can be forwarded.
const (
	TCP Protocol = "TCP"
	UDP Protocol = "UDP"
)

// Front is where clients reach a Forward.
type Front struct {
	// Address is a ClusterIP, an external IP or one address of the host.
	// The zero Addr means every address of the host, 127.0.0.1 included.
	Address netip.Addr
	Port    uint16
	Sources []netip.Prefix // if set, only these clients get an answer
}

// Forward is one port of one Service, or one hostPort.
type Forward struct {
	Protocol  Protocol
	Fronts    []Front
	Endpoints []netip.AddrPort // with none, clients are refused at once
	Affinity  time.Duration    // how long an idle client stays with its endpoint; 0 for no affinity
}
