package network

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"berth/agent/agenttest"
	"berth/agent/network"
	"berth/agent/traffic"
)

type kernel interface {
	traffic.Kernel
	QuickCensus() network.Holder
}

// TestTheFakeKernelBehavesAsTheRealOne checks both against the behaviour that the router relies on.
func TestTheFakeKernelBehavesAsTheRealOne(t *testing.T) {
	onHost(t, func(h *host) {
		web := h.pod("web")
		listener, err := net.Listen("tcp", ":22")
		must(h, err)
		defer func() { _ = listener.Close() }()
		fake := &agenttest.Kernel{}
		fake.Do(func(r *agenttest.Rules) { r.Listeners = map[uint16]string{22: "sshd (pid 1)"} })

		for k, answers := range map[kernel]func(port uint16) bool{
			h.Network: func(port uint16) bool {
				_, err := h.self.request("GET", fmt.Sprint("127.0.0.1:", port), waitTimeout)
				return err == nil
			},
			fake: func(port uint16) (found bool) {
				fake.Do(func(r *agenttest.Rules) {
					for _, f := range r.Forwards {
						for _, front := range f.Fronts {
							found = found || front.Port == port
						}
					}
				})
				return found
			},
		} {
			c := contract{TB: h, kernel: k, web: web, answers: answers}
			c.invalidForwards()
			c.oddForwards()
			c.sharedFrontends()
			c.listeners()
		}
	})
}

type contract struct {
	testing.TB
	kernel
	web *machine
	// answers reports whether a port of the host is forwarded.
	answers func(port uint16) bool
}

func (c contract) forward(frontends string) *network.Forward {
	f := forwardTo(frontends, c.web)
	f.Protocol = network.TCP
	return &f
}

func (c contract) wantRefused(what string, err error, names ...string) {
	c.Helper()
	var refused network.RefusedError
	if err != nil && !errors.As(err, &refused) || !slices.Equal(slices.Sorted(maps.Keys(refused)), names) {
		c.Errorf("%T, %s: got %v, want %q refused", c.kernel, what, err, names)
	}
}

func (c contract) wantPorts(what string, want ...uint16) {
	c.Helper()
	got := slices.DeleteFunc([]uint16{80, 81}, func(port uint16) bool { return !c.answers(port) })
	if !slices.Equal(got, want) {
		c.Errorf("%T, %s: the ports %v are forwarded, want %v", c.kernel, what, got, want)
	}
}

func withFrontend(address string) func(*network.Forward) {
	return func(f *network.Forward) {
		f.Fronts = append(f.Fronts, network.Frontend{Address: netip.MustParseAddr(address), Port: 81})
	}
}

func withEndpoint(endpoint string) func(*network.Forward) {
	return func(f *network.Forward) { f.Endpoints[0] = netip.MustParseAddrPort(endpoint) }
}

func (c contract) invalidForwards() {
	for text, invalidate := range map[string]func(*network.Forward){
		`"SCTP" is neither`:          func(f *network.Forward) { f.Protocol = "SCTP" },
		"frontend 0.0.0.0:0":         func(f *network.Forward) { f.Fronts[0].Port = 0 },
		"frontend [::1]:81":          withFrontend("::1"),
		"frontend [fe80::1%eth0]:81": withFrontend("fe80::1%eth0"),
		"source ranges":              func(f *network.Forward) { f.Fronts[0].Sources = make([]netip.Prefix, 1) },
		"endpoint 127.0.0.1:22":      withEndpoint("127.0.0.1:22"),
		"endpoint [fd00::1]:80":      withEndpoint("[fd00::1]:80"),
		"endpoint 10.87.0.2:0":       withEndpoint("10.87.0.2:0"),
		"endpoint invalid":           func(f *network.Forward) { f.Endpoints[0] = netip.AddrPort{} },
		"affinity -1s":               func(f *network.Forward) { f.Affinity = -time.Second },
		"is out of range":            func(f *network.Forward) { f.Affinity = math.MaxInt64 },
		"has 1025 endpoints,":        func(f *network.Forward) { f.Endpoints = endpoints(0, 1025) },
	} {
		good, bad := c.forward(":80"), c.forward(":81")
		invalidate(bad)
		must(c, c.Replace(map[string]network.Forward{"bad": *c.forward(":81")}))
		c.wantPorts(text, 81)
		err := c.Update(map[string]*network.Forward{"good": good, "bad": bad})
		c.wantRefused(text, err, "bad")
		wantError(c, err, `"bad" is not forwarded`, text)
		c.wantPorts(text, 80)

		must(c, c.Replace(nil))
		c.wantRefused(text, c.Replace(map[string]network.Forward{"good": *good, "bad": *bad}), "bad")
		c.wantPorts(text, 80)
		c.wantRefused(text+", and then another's change", c.Update(map[string]*network.Forward{"good": nil}))
	}
}

// oddForwards are valid, so the kernel itself must take them.
func (c contract) oddForwards() {
	for what, change := range map[string]func(*network.Forward){
		"::":                    withFrontend("::"),
		"a mapped address":      withFrontend("::ffff:192.0.2.1"),
		"multicast":             withFrontend("224.0.0.1"),
		"broadcast":             withFrontend("255.255.255.255"),
		"the shortest affinity": func(f *network.Forward) { f.Affinity = 1 },
		"the longest affinity":  func(f *network.Forward) { f.Affinity = math.MaxInt32 * time.Second },
		"overlapping sources": func(f *network.Forward) {
			for source := range strings.FieldsSeq("127.0.0.0/8 127.0.0.1/8 127.0.0.1/32 ::/0 ::ffff:10.0.0.0/104") {
				f.Fronts[0].Sources = append(f.Fronts[0].Sources, netip.MustParsePrefix(source))
			}
		},
	} {
		odd := c.forward(":81")
		change(odd)
		c.wantRefused(what, c.Replace(map[string]network.Forward{"odd": *odd}))
		c.wantPorts(what, 81)
	}
}

func (c contract) sharedFrontends() {
	must(c, c.Replace(map[string]network.Forward{"z": *c.forward("10.86.0.10:80")}))
	late := map[string]*network.Forward{"a": c.forward("[::ffff:10.86.0.10]:80 :81")}
	c.wantRefused("the second to ask", c.Update(late), "a")
	if !c.answers(81) {
		c.Errorf("%T: a forward lost its other frontend too", c.kernel)
	}
	c.wantRefused("the first again", c.Update(map[string]*network.Forward{"z": c.forward("10.86.0.10:80")}))
	late["z"] = nil
	c.wantRefused("once the first has gone", c.Update(late))
}

func (c contract) listeners() {
	quickly := func() (string, bool) { return c.QuickCensus()(network.TCP, netip.Addr{}, 22) }
	if who, held := quickly(); who != "" || !held {
		c.Errorf("%T: before a search got %q, %v; want a holder with no name", c.kernel, who, held)
	}
	name, _ := c.Census()(network.TCP, netip.Addr{}, 22)
	wantText(c, name, "(pid ")
	if who, held := quickly(); who != name || !held {
		c.Errorf("%T: after a search got %q, %v; want %q", c.kernel, who, held, name)
	}
}
