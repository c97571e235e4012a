// Package portforward listens on local ports, and joins each connection to a pod through the agent.
package portforward

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/watch"

	"berth/agent/client"
	"berth/specs"
)

// Forwarder forwards ports to one pod.
type Forwarder struct {
	Agent *client.Client
	Pod   *corev1.Pod
	// Print is given each step, and Warn each connection that fails. They are called one at a time.
	Print, Warn func(line string)

	listeners []listener
	printing  sync.Mutex
}

type listener struct {
	*net.TCPListener
	Mapping
}

// Run forwards until ctx ends, or fails once the pod has. An address is an IP address or "localhost".
func (f *Forwarder) Run(ctx context.Context, addresses []string, mappings []Mapping) error {
	if phase := f.Pod.Status.Phase; phase != corev1.PodRunning {
		return fmt.Errorf("unable to forward port because pod is not running. Current status=%s", phase)
	}
	var serving sync.WaitGroup
	defer serving.Wait()
	defer f.closeListeners()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	for _, m := range mappings {
		if err := f.listen(addresses, m); err != nil {
			return err
		}
	}
	for _, l := range f.listeners {
		f.Print(fmt.Sprintf("Forwarding from %s -> %d", l.Addr(), l.Remote))
	}
	for _, l := range f.listeners {
		serving.Go(func() { cancel(f.accept(ctx, l, &serving)) })
	}
	err := f.awaitEndOfPod(ctx)
	if errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

// listen opens one port, with the same number on every address.
func (f *Forwarder) listen(addresses []string, m Mapping) error {
	for _, address := range addresses {
		ips := []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}
		if address != "localhost" {
			ip, err := netip.ParseAddr(address)
			if err != nil {
				return fmt.Errorf("--address takes IP addresses and localhost, not %q", address)
			}
			ips = []netip.Addr{ip.Unmap()}
		}
		for i, ip := range ips {
			network := "tcp6"
			if ip.Is4() {
				network = "tcp4"
			}
			l, err := net.ListenTCP(network, net.TCPAddrFromAddrPort(netip.AddrPortFrom(ip, m.Local)))
			if err != nil && i > 0 { // the host may have no IPv6
				continue
			}
			if err != nil {
				return fmt.Errorf("%w; choose another local port, or any with :%d", err, m.Remote)
			}
			m.Local = l.Addr().(*net.TCPAddr).AddrPort().Port()
			f.listeners = append(f.listeners, listener{l, m})
		}
	}
	return nil
}

func (f *Forwarder) closeListeners() {
	for _, l := range f.listeners {
		_ = l.Close()
	}
}

func (f *Forwarder) accept(ctx context.Context, l listener, serving *sync.WaitGroup) error {
	for {
		conn, err := l.Accept()
		if err != nil {
			return err
		}
		f.say(f.Print, fmt.Sprint("Handling connection for ", l.Local))
		serving.Go(func() {
			err := f.Agent.Forward(ctx, specs.KeyOf(f.Pod), l.Remote, conn)
			if err != nil && ctx.Err() == nil {
				f.say(f.Warn, fmt.Sprintf("cannot forward %d -> %d: %v", l.Local, l.Remote, err))
			}
		})
	}
}

func (f *Forwarder) say(to func(string), line string) {
	f.printing.Lock()
	defer f.printing.Unlock()
	to(line)
}

// awaitEndOfPod always returns an error: why ctx ended, or that the pod or the agent is gone.
func (f *Forwarder) awaitEndOfPod(ctx context.Context) error {
	ends := func(change client.Change) bool {
		pod := change.Object.(*corev1.Pod)
		return change.Type == watch.Deleted || pod.UID != f.Pod.UID || specs.IsTerminal(pod)
	}
	for changes, err := range f.Agent.Follow(ctx, client.Named(specs.KeyOf(f.Pod))) {
		if err != nil {
			return err
		}
		if len(changes) == 0 || slices.ContainsFunc(changes, ends) {
			break
		}
	}
	return fmt.Errorf("lost connection to pod: %s has ended", specs.Ref(f.Pod))
}
