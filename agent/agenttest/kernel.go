package agenttest

import (
	"fmt"
	"maps"
	"net/netip"
	"os"
	"slices"
	"sync"

	"berth/agent/network"
)

// Rules is the state of the fake kernel.
type Rules struct {
	// Forwards are those in force, each with the frontends that it got.
	Forwards map[string]network.Forward
	// Listeners names the host's processes by their ports.
	Listeners map[uint16]string
	// LoopbackListeners has the addresses of those that listen on loopback alone, by their ports.
	LoopbackListeners map[uint16][]netip.Addr
	// Refusal, if set, is the result of every change.
	Refusal error
	// Changed is called after each change.
	Changed func()
	// Checking is called with each forward before a change.
	Checking func(network.Forward)
	// Searching is called, with no lock held, wherever the real kernel reads /proc to name a listener.
	Searching func()
}

// Kernel is a traffic.Kernel that carries no packets, and refuses what the real one does. The zero value has no rules.
type Kernel struct {
	mu        sync.Mutex
	rules     Rules
	requested map[string]network.Forward // the valid ones
	queues    map[frontendKey][]string   // who asks for a frontend; the first has it
	named     map[uint16]string          // the listeners that a search has found
}

type frontendKey struct {
	protocol network.Protocol
	at       netip.AddrPort
}

func frontendKeyOf(f network.Forward, frontend network.Frontend) frontendKey {
	address := frontend.Address.Unmap()
	if !address.IsValid() || address.IsUnspecified() {
		address = netip.IPv4Unspecified()
	}
	return frontendKey{f.Protocol, netip.AddrPortFrom(address, frontend.Port)}
}

// Do lets a test read or change the rules.
func (k *Kernel) Do(work func(*Rules)) {
	k.mu.Lock()
	defer k.mu.Unlock()
	work(&k.rules)
}

// Replace implements traffic.Kernel.
func (k *Kernel) Replace(all map[string]network.Forward) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	changed := map[string]*network.Forward{}
	for name := range k.requested {
		changed[name] = nil
	}
	for name, forward := range all {
		changed[name] = &forward
	}
	return k.change(changed)
}

// Update implements traffic.Kernel.
func (k *Kernel) Update(changed map[string]*network.Forward) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.change(changed)
}

func (k *Kernel) change(changed map[string]*network.Forward) error {
	if k.rules.Refusal != nil {
		return k.rules.Refusal
	}
	if k.requested == nil {
		k.requested, k.queues = map[string]network.Forward{}, map[frontendKey][]string{}
	}
	refused := network.RefusedError{}
	for name, forward := range changed {
		if err := k.validate(forward); err != nil {
			refused[name] = fmt.Errorf("is not forwarded: %w", err)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(changed)) {
		if refused[name] != nil {
			k.request(name, nil)
		} else {
			k.request(name, changed[name])
		}
	}
	k.rules.Forwards = map[string]network.Forward{}
	for name, forward := range k.requested {
		forward.Fronts = slices.DeleteFunc(slices.Clone(forward.Fronts), func(frontend network.Frontend) bool {
			key := frontendKeyOf(forward, frontend)
			holder := k.queues[key][0]
			if holder != name && changed[name] != nil {
				refused[name] = fmt.Errorf("does not get %s, because %q has it", key.at, holder)
			}
			return holder != name
		})
		k.rules.Forwards[name] = forward
	}
	if k.rules.Changed != nil {
		k.rules.Changed()
	}
	if len(refused) > 0 {
		return refused
	}
	return nil
}

// podRange is where Sandboxes has its addresses, so that no test's probe leaves the machine.
var podRange = netip.MustParsePrefix("127.1.0.0/16")

// validate is the real check, with podRange standing for a range that is not loopback.
func (k *Kernel) validate(forward *network.Forward) error {
	if forward == nil {
		return nil
	}
	if k.rules.Checking != nil {
		k.rules.Checking(*forward)
	}
	f := *forward
	f.Endpoints = slices.Clone(f.Endpoints)
	for i, endpoint := range f.Endpoints {
		if podRange.Contains(endpoint.Addr()) {
			address := endpoint.Addr().As4()
			address[0] = 10
			f.Endpoints[i] = netip.AddrPortFrom(netip.AddrFrom4(address), endpoint.Port())
		}
	}
	return f.Validate()
}

// request sets or removes a forward. It keeps its place in the queue of each frontend that it still asks for.
func (k *Kernel) request(name string, forward *network.Forward) {
	old, kept := k.requested[name], map[frontendKey]bool{}
	delete(k.requested, name)
	if forward != nil {
		k.requested[name] = *forward
		for _, frontend := range forward.Fronts {
			key := frontendKeyOf(*forward, frontend)
			kept[key] = true
			if !slices.Contains(k.queues[key], name) {
				k.queues[key] = append(k.queues[key], name)
			}
		}
	}
	for _, frontend := range old.Fronts {
		if key := frontendKeyOf(old, frontend); !kept[key] {
			k.queues[key] = slices.DeleteFunc(k.queues[key], func(other string) bool { return other == name })
		}
	}
}

// Census implements traffic.Kernel.
func (k *Kernel) Census() network.Holder {
	return func(p network.Protocol, address netip.Addr, port uint16) (who string, held bool) {
		who, held = k.QuickCensus()(p, address, port)
		if !held || who != "" {
			return who, held
		}
		var searching func()
		k.Do(func(r *Rules) { who, searching = r.Listeners[port], r.Searching })
		if searching != nil {
			searching()
		}
		k.Do(func(*Rules) {
			if k.named == nil {
				k.named = map[uint16]string{}
			}
			k.named[port] = who
		})
		return who, true
	}
}

// QuickCensus names only the listeners that Census has found, as the real one does.
func (k *Kernel) QuickCensus() network.Holder {
	return func(_ network.Protocol, _ netip.Addr, port uint16) (who string, held bool) {
		k.Do(func(r *Rules) {
			who, held = r.Listeners[port]
			if k.named[port] != who {
				who = ""
			}
		})
		return who, held
	}
}

// LoopbackCensus reports Rules.LoopbackListeners.
func (k *Kernel) LoopbackCensus() network.LoopbackListeners {
	return func(_ network.Protocol, port uint16) (addresses []netip.Addr) {
		k.Do(func(r *Rules) { addresses = r.LoopbackListeners[port] })
		return addresses
	}
}

// HostIP implements traffic.Kernel.
func (k *Kernel) HostIP() netip.Addr { return netip.MustParseAddr("127.0.0.1") }

// mounter is a volume.Mounter on plain folders. A bind mount is a symlink.
type mounter struct{}

func (mounter) Tmpfs(string, int64) error { return nil }

func (mounter) Bind(source *os.File, target string) error {
	if err := os.Remove(target); err != nil {
		return err
	}
	return os.Symlink(source.Name(), target)
}

func (mounter) Unmount(target string) error { return os.RemoveAll(target) }
