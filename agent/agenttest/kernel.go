package agenttest

import (
	"maps"
	"net/netip"
	"os"
	"sync"

	"berth/agent/network"
)

// Rules is the state of the fake kernel.
type Rules struct {
	Forwards map[string]network.Forward
	// Listeners names the host's processes by their ports.
	Listeners map[uint16]string
	// Refusal, if set, is the result of every change.
	Refusal error
	// Changed is called after each change.
	Changed func()
}

// Kernel is a traffic.Kernel that carries no packets. The zero value has no rules.
type Kernel struct {
	mu    sync.Mutex
	rules Rules
}

// Do lets a test read or change the rules.
func (k *Kernel) Do(work func(*Rules)) {
	k.mu.Lock()
	defer k.mu.Unlock()
	work(&k.rules)
}

func (k *Kernel) change(work func(*Rules)) (err error) {
	k.Do(func(r *Rules) {
		if err = r.Refusal; err != nil {
			return
		}
		if work(r); r.Changed != nil {
			r.Changed()
		}
	})
	return err
}

// Replace implements traffic.Kernel.
func (k *Kernel) Replace(all map[string]network.Forward) error {
	return k.change(func(r *Rules) { r.Forwards = maps.Clone(all) })
}

// Update implements traffic.Kernel.
func (k *Kernel) Update(changed map[string]*network.Forward) error {
	return k.change(func(r *Rules) {
		for key, forward := range changed {
			if delete(r.Forwards, key); forward != nil {
				r.Forwards[key] = *forward
			}
		}
	})
}

// Census implements traffic.Kernel.
func (k *Kernel) Census() network.Holder {
	return func(_ network.Protocol, _ netip.Addr, port uint16) (who string, held bool) {
		k.Do(func(r *Rules) { who, held = r.Listeners[port] })
		return who, held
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
