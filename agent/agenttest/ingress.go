package agenttest

import (
	"context"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"k8s.io/apimachinery/pkg/types"

	"berth/agent/internal/ingress/proxy"
	"berth/agent/internal/subprocess"
	"berth/agent/network"
)

// ingressProcess stands in for the ingress process. It serves nothing: a test says which requests are under way.
type ingressProcess struct {
	kernel *Kernel

	mu       sync.Mutex
	started  bool
	state    proxy.State
	sockets  []subprocess.Socket
	requests map[string]int
	changed  chan struct{}
	hung     bool
	// wholeStates counts the calls of Set.
	wholeStates int
}

func newIngressProcess(kernel *Kernel) *ingressProcess {
	return &ingressProcess{kernel: kernel, requests: map[string]int{}, changed: make(chan struct{})}
}

func (p *ingressProcess) change(work func()) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	work()
	close(p.changed)
	p.changed = make(chan struct{})
	return nil
}

func (p *ingressProcess) Run(ctx context.Context, _ func(error)) { <-ctx.Done() }

func (p *ingressProcess) Started() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.started
}

func (p *ingressProcess) Start(context.Context) error { return p.change(func() { p.started = true }) }

func (p *ingressProcess) Stop(context.Context) error { return p.change(func() { p.started = false }) }

func (p *ingressProcess) Set(_ context.Context, state proxy.State) error {
	return p.change(func() {
		p.state = state
		p.wholeStates++
	})
}

func (p *ingressProcess) Patch(_ context.Context, _, patch proxy.State) error {
	return p.change(func() { p.state = p.state.Patched(patch) })
}

// Listen refuses the ports on which the fake kernel has a listener.
func (p *ingressProcess) Listen(_ context.Context, sockets ...subprocess.Socket) (map[subprocess.Socket]error, error) {
	failed := map[subprocess.Socket]error{}
	var open []subprocess.Socket
	for _, socket := range sockets {
		port, _ := strconv.ParseUint(socket.Address[strings.LastIndex(socket.Address, ":")+1:], 10, 16)
		if _, held := p.kernel.QuickCensus()(network.TCP, netip.Addr{}, uint16(port)); held {
			failed[socket] = syscall.EADDRINUSE
		} else {
			open = append(open, socket)
		}
	}
	return failed, p.change(func() { p.sockets = open })
}

func (p *ingressProcess) AwaitDrained(ctx context.Context, pod string) error {
	hasPod := func(b proxy.Backend) bool {
		return slices.ContainsFunc(b.Endpoints, func(e proxy.Endpoint) bool { return e.Pod == pod })
	}
	for {
		p.mu.Lock()
		busy, changed := p.requests[pod] > 0 || p.started && slices.ContainsFunc(p.state.Backends, hasPod), p.changed
		p.mu.Unlock()
		if !busy {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (p *ingressProcess) KillHung(context.Context) (running bool) {
	_ = p.change(func() {
		if p.hung {
			p.hung = false
			clear(p.requests)
		}
	})
	return p.Started()
}

// HangIngress makes the node's ingress hang, and returns a function that reports whether it still does.
func (n *Node) HangIngress() (hangs func() bool) {
	p := n.ingress
	_ = p.change(func() { p.hung = true })
	return func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		return p.hung
	}
}

// IngressState returns the state that the node's ingress has, and the addresses that it serves.
func (n *Node) IngressState() (state proxy.State, addresses []string) {
	p := n.ingress
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, socket := range p.sockets {
		if p.started {
			addresses = append(addresses, socket.Address)
		}
	}
	return p.state, addresses
}

// WholeIngressStates is how often the node's ingress has been sent all of its state, and not a patch.
func (n *Node) WholeIngressStates() int {
	n.ingress.mu.Lock()
	defer n.ingress.mu.Unlock()
	return n.ingress.wholeStates
}

// BeginRequest gives a pod a request through the ingress, until end is called or the node is rebooted.
func (n *Node) BeginRequest(pod types.UID) (end func()) {
	p := n.ingress
	_ = p.change(func() { p.requests[string(pod)]++ })
	return func() { _ = p.change(func() { p.requests[string(pod)]-- }) }
}
