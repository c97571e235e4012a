package agenttest

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"berth/agent/pod"
)

// Sandboxes is a pod.Sandboxes that only hands out addresses. The zero value has none.
type Sandboxes struct {
	// WithoutDNS has the pods that a release without DNS has started. It is read only while an agent runs.
	WithoutDNS map[types.UID]bool

	mu    sync.Mutex
	made  int
	all   map[types.UID]pod.Sandbox
	hosts map[types.UID][]string
}

// Ensure implements pod.Sandboxes.
func (s *Sandboxes) Ensure(p *corev1.Pod) (pod.Sandbox, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.all == nil {
		s.all, s.hosts = map[types.UID]pod.Sandbox{}, map[types.UID][]string{}
	}
	if _, ok := s.all[p.UID]; !ok {
		s.made++
		ip := fmt.Sprintf("127.1.%d.%d", s.made/250, 1+s.made%250)
		s.all[p.UID] = pod.Sandbox{ID: pod.RandomID(), IP: ip, HostIP: "127.0.0.1", Hostname: p.Name}
	}
	return s.all[p.UID], nil
}

// Lookup implements pod.Sandboxes.
func (s *Sandboxes) Lookup(p *corev1.Pod) (pod.Sandbox, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	sandbox, ok := s.all[p.UID]
	return sandbox, ok
}

// Remove implements pod.Sandboxes.
func (s *Sandboxes) Remove(uid types.UID) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.all, uid)
	delete(s.hosts, uid)
	return nil
}

// List implements pod.Sandboxes.
func (s *Sandboxes) List() ([]types.UID, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.all)), nil
}

// MarkServing implements pod.Sandboxes.
func (s *Sandboxes) MarkServing(uid types.UID, serving bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if sandbox, ok := s.all[uid]; ok {
		sandbox.Serving = serving
		s.all[uid] = sandbox
	}
	return nil
}

// StartedWithDNS is true of the pods that are not in WithoutDNS.
func (s *Sandboxes) StartedWithDNS(uid types.UID) bool { return !s.WithoutDNS[uid] }

// SetHosts implements traffic.Hosts.
func (s *Sandboxes) SetHosts(uid types.UID, lines []string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, ok := s.all[uid]; ok {
		s.hosts[uid] = lines
	}
	return nil
}

// Hosts returns the lines that a pod was last given.
func (s *Sandboxes) Hosts(uid types.UID) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.hosts[uid]
}
