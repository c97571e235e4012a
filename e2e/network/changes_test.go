package network

import (
	"fmt"
	"maps"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"berth/agent/network"
)

func TestChangesLoseNoRequest(t *testing.T) {
	onHost(t, func(h *host) {
		pods, lan := []*machine{h.pod("a"), h.pod("b"), h.pod("c")}, h.lan()
		const frontends = "10.86.0.10:80 :80"
		h.forward("web", forwardTo(frontends, pods[0]))
		open := []connection{lan.connect("POST", "192.0.2.1:80"), pods[1].connect("POST", "10.86.0.10:80"), h.self.connect("GET", "127.0.0.1:80")}

		var sent atomic.Int32
		var clients sync.WaitGroup
		for from, address := range map[*machine]string{lan: "192.0.2.1:80", pods[1]: "10.86.0.10:80", h.self: "127.0.0.1:80"} {
			clients.Go(func() {
				for i := range 1000 {
					if _, err := from.request(methods[i%2], address, waitTimeout); err != nil {
						h.Errorf("request %d from %s: %v", i, from.name, err)
					}
					sent.Add(1)
				}
			})
		}
		defer clients.Wait()
		for i := 0; sent.Load() < 3000 || i < 30; i++ {
			f := forwardTo(frontends, pods[1:2+i%2]...)
			switch i % 10 {
			case 0:
				h.open()
				fallthrough
			case 5:
				must(h, h.Replace(forBothProtocols("web", f)))
			default:
				h.forward("web", f)
			}
			for _, c := range open {
				c.want(pods[0])
			}
		}
	})
}

func TestAnEarlierRunsForwardsLastUntilReplace(t *testing.T) {
	onHost(t, func(h *host) {
		a, b := h.pod("a"), h.pod("b")
		h.forward("old", forwardTo("10.86.0.10:80", a))
		flow := b.connect("UDP", "10.86.0.10:80")
		flow.want(a)
		h.open()
		h.forward("new", forwardTo("10.86.0.11:80", b))
		b.reaches("10.86.0.10:80", a)
		must(h, h.Replace(forBothProtocols("new", forwardTo("10.86.0.11:80", b))))
		b.isRefused("10.86.0.10:80")
		a.reaches("10.86.0.11:80", b)
		if got, err := flow.request(dropTimeout); err == nil {
			h.Errorf("a flow to a forward that is gone got %v", got)
		}
	})
}

func TestUDPFlowsFollowTheEndpoints(t *testing.T) {
	onHost(t, func(h *host) {
		a, b, lan := h.pod("a"), h.pod("b"), h.lan()
		h.self.serve("192.0.2.1:53")
		early := lan.connect("UDP", "192.0.2.1:53")
		early.want(h.self) // so the kernel tracks it, with no NAT
		const frontends = "10.86.0.10:53 :53"
		h.forward("dns", forwardTo(frontends, a))
		flows := []connection{early, b.connect("UDP", "10.86.0.10:53"), h.self.connect("UDP", "127.0.0.1:53")}
		want := func(server *machine) {
			h.Helper()
			for _, flow := range flows {
				flow.want(server)
			}
		}
		want(a)
		for range 5 {
			h.forward("dns", forwardTo(frontends, a, b))
			want(a)
			must(h, h.Replace(forBothProtocols("dns", forwardTo(frontends, a, b))))
			want(a)
			h.forward("dns", forwardTo(frontends, a))
		}
		for _, left := range [][]*machine{{b}, nil} {
			draining := forwardTo(frontends, left...)
			draining.Draining = forwardTo("", a).Endpoints
			h.forward("dns", draining)
			want(a)
			if left != nil {
				lan.reaches("192.0.2.1:53", b)
			}
		}
		h.forward("dns", forwardTo(frontends, b))
		want(b)
		h.forward("dns", forwardTo(frontends))
		_, err := early.request(waitTimeout)
		wantError(h, err, "refused")
		h.forward("dns", forwardTo(frontends, a))
		want(a)
		must(h, h.Update(map[string]*network.Forward{"dns/UDP": nil}))
		early.want(h.self)
	})
}

func TestAffinity(t *testing.T) {
	onHost(t, func(h *host) {
		pods, lan := map[string]*machine{"a": h.pod("a"), "b": h.pod("b"), "c": h.pod("c")}, h.lan()
		h.self.serve("192.0.2.1:8080")
		sticky := func(timeout time.Duration, endpoints map[string]*machine) network.Forward {
			f := forwardTo("10.86.0.10:80 :80")
			f.Affinity = timeout
			for _, p := range endpoints {
				f.Endpoints = append(f.Endpoints, forwardTo("", p).Endpoints...)
			}
			return f
		}
		for from, address := range map[*machine]string{lan: "192.0.2.1:80", pods["a"]: "10.86.0.10:80", h.self: "127.0.0.1:80"} {
			settles := func() string {
				h.Helper()
				first := from.server(address)
				for range 20 {
					if next := from.server(address); next != first {
						h.Fatalf("%s went to %s and then to %s", from.name, first, next)
					}
				}
				return first
			}
			// It starts on a hostNetwork pod, and keeps to it whatever else changes.
			h.forward("web", sticky(time.Hour, map[string]*machine{"host": h.self}))
			settles()
			left := maps.Clone(pods)
			left["host"] = h.self
			for want := "host"; len(left) > 1; want = settles() {
				if left[want] == nil {
					h.Fatalf("%s went to %s, which was removed", from.name, want)
				}
				h.forward("web", sticky(time.Hour, left))
				other := forwardTo("10.86.0.11:80", pods["a"])
				other.Affinity = time.Duration(len(left)) * time.Minute
				h.forward("other", other)
				h.open()
				must(h, h.Replace(forBothProtocols("web", sticky(time.Hour, left))))
				if got := settles(); got != want {
					h.Fatalf("%s moved from %s to %s", from.name, want, got)
				}
				delete(left, want)
				h.forward("web", sticky(time.Hour, left))
			}
		}
		wantText(h, h.sh("nft list ruleset"), "timeout 1h") // nft crashes on some rules that the kernel takes

		h.forward("web", sticky(0, pods))
		first := lan.server("192.0.2.1:80")
		eventually(h, "another endpoint without affinity", func() bool { return lan.server("192.0.2.1:80") != first })
		h.forward("web", sticky(2*time.Second, pods))
		remembered := func() bool { return strings.Contains(h.sh("nft list map ip berth clients"), lan.ip) }
		eventually(h, "the client to be remembered", func() bool { return lan.server("192.0.2.1:80") != "" && remembered() })
		eventually(h, "the affinity to expire", func() bool { return !remembered() })
	})
}

func TestAFrontendHasOneOwner(t *testing.T) {
	onHost(t, func(h *host) {
		a, b := h.pod("a"), h.pod("b")
		tcp := func(m *machine) *network.Forward { return new(forBothProtocols("", forwardTo(":80", m))["/TCP"]) }
		want := func(m *machine) {
			h.Helper()
			if got := h.self.server("127.0.0.1:80"); got != m.name {
				h.Errorf("%s answered, want %s", got, m.name)
			}
		}
		odd := "\"; flush ruleset\x00\n" + strings.Repeat("é", 300)
		must(h, h.Update(map[string]*network.Forward{odd: tcp(a)}))
		want(a)
		must(h, h.Update(map[string]*network.Forward{odd: nil, "z": tcp(b), "never there": nil}))
		want(b)
		wantError(h, h.Update(map[string]*network.Forward{"a": tcp(a), "z": tcp(b)}), `"a" does not get port 80 of the host, because "z" has it`)
		want(b)
		must(h, h.Update(map[string]*network.Forward{"z": nil}))
		want(a)
	})
}

func endpoints(first, count int) (all []netip.AddrPort) {
	for i := first; i < first+count; i++ {
		all = append(all, netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, 87, byte(1 + i/250), byte(1 + i%250)}), 8080))
	}
	return all
}

// many makes forwards with two frontends and five endpoints each.
func many(count int) map[string]network.Forward {
	all := map[string]network.Forward{}
	for i := range count {
		f := forwardTo(fmt.Sprintf("10.86.%d.%d:80 :%d", 1+i/250, 1+i%250, 30000+i))
		f.Protocol, f.Endpoints = network.TCP, endpoints(5*i, 5)
		all[fmt.Sprint(i)] = f
	}
	return all
}

func TestAThousandForwards(t *testing.T) {
	onHost(t, func(h *host) {
		web, all := h.pod("web"), many(1000)
		maps.Copy(all, forBothProtocols("web", forwardTo("10.86.0.10:80", web)))
		must(h, h.Replace(all))
		h.open()
		h.self.reaches("10.86.0.10:80", web)
		if got := strings.Count(h.sh("nft list map ip berth endpoints"), ": 10.87."); got != 10002 {
			h.Errorf("the table has %d endpoints, want 10002", got)
		}
		// The kernel numbers each rule that it is given, so this also shows that none was written again.
		before := h.sh("nft --handle --terse list ruleset")
		h.forward("web", forwardTo("10.86.0.10:80 :80", web, h.self))
		h.forward("more", forwardTo("10.86.0.11:80", web))
		if h.sh("nft --handle --terse list ruleset") != before {
			h.Error("an update changed rules, and not only elements")
		}
	})
}

// BenchmarkUpdate adds an endpoint to one forward, or takes it away, among few and many.
func BenchmarkUpdate(b *testing.B) {
	moveToThrowawayHost(b)
	for _, count := range []int{5, 1000} {
		b.Run(fmt.Sprint(count, "-forwards"), func(b *testing.B) {
			h, all := newHost(b), many(count)
			h.open()
			must(b, h.Replace(all))
			f := all["0"]
			for i := 0; b.Loop(); i++ {
				f.Endpoints = endpoints(0, 6-i%2)
				must(b, h.Update(map[string]*network.Forward{"0": &f}))
			}
		})
	}
}
