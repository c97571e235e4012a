// Package network tests agent/network with real packets between network namespaces. Each test runs on a
// throwaway host of its own. None is ever skipped: without root or sudo, or without ip, nft and iptables, they fail.
package network

import (
	"context"
	"flag"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"berth/agent/network"
)

// insideVariable is set only on a throwaway host.
const insideVariable = "E2E_NETWORK_INSIDE"

var (
	ranges    = network.Options{Pods: netip.MustParsePrefix("10.87.0.0/16"), Services: network.DefaultServices}
	protocols = []network.Protocol{network.TCP, network.UDP}
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "12") // they mostly wait; the command line is read after this
	os.Exit(m.Run())
}

// host is a throwaway host. It has no default route.
type host struct {
	testing.TB
	*network.Network
	self *machine
}

// rerunOnThrowawayHost runs this test binary there, with some arguments.
func rerunOnThrowawayHost(ctx context.Context, arguments ...string) (string, error) {
	output, err := exec.CommandContext(ctx, "../../scripts/throwaway-host.sh",
		append([]string{"env", insideVariable + "=1", os.Args[0], "-test.timeout=3m"}, arguments...)...).CombinedOutput()
	return string(output), err
}

// moveToThrowawayHost returns only on a throwaway host. Elsewhere it runs the benchmark again, on one.
func moveToThrowawayHost(b *testing.B) {
	if os.Getenv(insideVariable) == "" {
		output, err := rerunOnThrowawayHost(b.Context(), "-test.run=^$", "-test.bench=^"+b.Name()+"$", "-test.benchmem")
		fmt.Print(output)
		must(b, err)
		b.SkipNow()
	}
}

// onBareHost runs a test again, as root on a throwaway host, where it calls test.
func onBareHost(t *testing.T, test func(*host)) {
	t.Helper()
	if os.Getenv(insideVariable) != "" {
		test(newHost(t))
		return
	}
	t.Parallel()
	output, err := rerunOnThrowawayHost(t.Context(), "-test.v", "-test.run=^"+strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^")+"$")
	if err != nil || !strings.Contains(output, "--- PASS: "+t.Name()) {
		t.Fatalf("%v\n%s", err, output)
	}
}

// onHost is onBareHost with the network open.
func onHost(t *testing.T, test func(*host)) {
	t.Helper()
	onBareHost(t, func(h *host) {
		h.open()
		test(h)
	})
}

func newHost(t testing.TB) *host {
	h := &host{TB: t}
	h.self = &machine{TB: t, name: "host", ip: "192.0.2.1"}
	h.self.set("ipv4/ip_forward", "0") // a new namespace inherits these
	h.self.set("ipv4/conf/all/rp_filter", "0")
	h.self.set("ipv4/conf/default/rp_filter", "0")
	return h
}

// open is a start of the agent.
func (h *host) open() {
	h.Helper()
	var err error
	h.Network, err = network.OpenWith(ranges)
	must(h, err)
}

// maintain runs Maintain until the test ends, and returns what it has repaired so far.
func (h *host) maintain() (repaired func() []string) {
	var mu sync.Mutex
	var all []string
	var running sync.WaitGroup
	h.Cleanup(running.Wait)
	running.Go(func() {
		h.Maintain(h.Context(), func(what string) {
			mu.Lock()
			defer mu.Unlock()
			all = append(all, what)
		})
	})
	return func() []string {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(all)
	}
}

// pod makes a pod that serves on port 8080.
func (h *host) pod(name string) *machine {
	h.Helper()
	m := h.machine(name)
	ip, err := h.Attach(m.path)
	must(h, err)
	m.ip = ip.String()
	m.serve(":8080")
	return m
}

// neighbour makes a machine at subnet.2 that serves on port 8080, and sends everything to the host at subnet.1.
// If a bridge is named, the host's end of the link is a port of it.
func (h *host) neighbour(name, subnet, bridge string) *machine {
	h.Helper()
	m := h.machine(name)
	m.ip = subnet + ".2"
	h.sh("ip link add " + name + " up type veth peer name eth0 netns " + name)
	if bridge != "" {
		h.sh("ip link add " + bridge + " up type bridge && ip link set " + name + " master " + bridge)
		name = bridge
	}
	h.sh("ip addr add " + subnet + ".1/24 dev " + name)
	m.sh("ip link set eth0 up && ip addr add " + m.ip + "/24 dev eth0 && ip route add default via " + subnet + ".1")
	m.serve(":8080")
	return m
}

func (h *host) lan() *machine { return h.neighbour("lan", "192.0.2", "") }

func (h *host) machine(name string) *machine {
	h.sh("ip netns add " + name)
	return &machine{TB: h.TB, name: name, path: "/run/netns/" + name}
}

func (h *host) sh(script string) string { h.Helper(); return h.self.sh(script) }

// forward sets a forward for each protocol.
func (h *host) forward(name string, f network.Forward) {
	h.Helper()
	changed := map[string]*network.Forward{}
	for key, one := range forBothProtocols(name, f) {
		changed[key] = &one
	}
	must(h, h.Update(changed))
}

// forBothProtocols returns a TCP and a UDP copy of a forward.
func forBothProtocols(name string, f network.Forward) map[string]network.Forward {
	all := map[string]network.Forward{}
	for _, protocol := range protocols {
		f.Protocol = protocol
		all[name+"/"+string(f.Protocol)] = f
	}
	return all
}

// forwardTo returns a forward from some frontends to port 8080 of some machines. The frontend ":80" is on every address of the host.
func forwardTo(frontends string, machines ...*machine) (f network.Forward) {
	for frontend := range strings.FieldsSeq(frontends) {
		if strings.HasPrefix(frontend, ":") {
			f.Fronts = append(f.Fronts, network.Frontend{Port: netip.MustParseAddrPort("0.0.0.0" + frontend).Port()})
			continue
		}
		at := netip.MustParseAddrPort(frontend)
		f.Fronts = append(f.Fronts, network.Frontend{Address: at.Addr(), Port: at.Port()})
	}
	for _, m := range machines {
		f.Endpoints = append(f.Endpoints, netip.MustParseAddrPort(m.ip+":8080"))
	}
	return f
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantText(t testing.TB, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("got %q, want %q in it", got, part)
		}
	}
}

func wantError(t testing.TB, err error, parts ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error, want one with %q", parts)
	}
	wantText(t, err.Error(), parts...)
}

func eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(waitTimeout); !condition(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}
