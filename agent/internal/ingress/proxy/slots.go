package proxy

import (
	"net/netip"
	"sync"
)

// slots counts the connections, or the requests, that clients hold.
type slots struct {
	mu       sync.Mutex
	total    int
	byClient map[netip.Addr]int
}

// take reports false if there is no slot for a peer. A quarter of them are kept from any one client.
func (s *slots) take(peer netip.Addr, settings *Settings) bool {
	limit, client := settings.MaxConnections, networkOf(peer)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.total >= limit || s.byClient[client] >= limit-limit/4 && !settings.trusts(peer) {
		return false
	}
	if s.byClient == nil {
		s.byClient = map[netip.Addr]int{}
	}
	s.total++
	s.byClient[client]++
	return true
}

// release returns how many are still held.
func (s *slots) release(peer netip.Addr) int {
	client := networkOf(peer)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.total--
	s.byClient[client]--
	if s.byClient[client] == 0 {
		delete(s.byClient, client)
	}
	return s.total
}

func (s *slots) held() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return int64(s.total)
}

// networkOf makes one client of an IPv6 /64, in which a host may have any number of addresses.
func networkOf(peer netip.Addr) netip.Addr {
	if !peer.Is6() {
		return peer
	}
	return netip.PrefixFrom(peer, 64).Masked().Addr()
}
