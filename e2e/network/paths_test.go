package network

import (
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"testing"
)

// withEitherBridgeSetting runs a test with and without netfilter seeing bridged packets.
func withEitherBridgeSetting(t *testing.T, test func(*host)) {
	t.Parallel()
	for _, value := range []string{"0", "1"} {
		t.Run("bridge-nf-call-iptables="+value, func(t *testing.T) {
			onBareHost(t, func(h *host) {
				err := os.WriteFile("/proc/sys/net/bridge/bridge-nf-call-iptables", []byte(value), 0)
				if err != nil && (value == "1" || !errors.Is(err, fs.ErrNotExist)) {
					h.Fatalf("%v; run 'modprobe br_netfilter'", err)
				}
				h.open()
				test(h)
			})
		})
	}
}

func TestEveryPath(t *testing.T) {
	withEitherBridgeSetting(t, func(h *host) {
		h.self.set("ipv4/conf/all/rp_filter", "1")
		web, client := h.pod("web"), h.pod("client")
		const frontends = "10.86.0.10:80 :30080 203.0.113.9:80 192.0.2.1:81 127.0.0.1:82"
		h.forward("web", forwardTo(frontends, web))

		// The host has no link but loopback and the bridge so far.
		h.self.reaches("10.86.0.10:80", web)
		client.reaches("10.86.0.10:80", web)
		if seen := client.reaches(web.ip+":8080", web); seen != client.ip {
			h.Errorf("one pod saw another as %s", seen)
		}

		lan := h.lan()
		h.self.serve("192.0.2.1:8080")
		paths := map[*machine][]string{
			h.self: {"10.86.0.10:80", "127.0.0.1:30080", "192.0.2.1:30080", "10.87.0.1:30080", "192.0.2.1:81", "127.0.0.1:82"},
			client: {"10.86.0.10:80", "192.0.2.1:30080", "10.87.0.1:30080", "203.0.113.9:80", "192.0.2.1:81"},
			web:    {"10.86.0.10:80", "192.0.2.1:30080", "203.0.113.9:80"},
			lan:    {"192.0.2.1:30080", "203.0.113.9:80", "192.0.2.1:81"},
		}
		for _, endpoint := range []*machine{web, h.self} { // the second is a hostNetwork pod
			h.forward("web", forwardTo(frontends, endpoint))
			for from, addresses := range paths {
				for _, address := range addresses {
					if seen := from.reaches(address, endpoint); from == lan && seen != lan.ip {
						h.Errorf("through %s, %s saw the outside client as %s", address, endpoint.name, seen)
					}
				}
			}
		}
		h.forward("web", forwardTo(frontends))
		for from, addresses := range paths {
			for _, address := range addresses {
				from.isRefused(address)
			}
		}
		if seen := client.reaches(lan.ip+":8080", lan); seen != h.self.ip {
			h.Errorf("the outside saw a pod as %s", seen)
		}
	})
}

func TestAFrontendTakesOnlyItsOwnPackets(t *testing.T) {
	onHost(t, func(h *host) {
		a, b, lan := h.pod("a"), h.pod("b"), h.lan()
		h.forward("all", forwardTo(":8080", a))
		h.forward("one", forwardTo("192.0.2.1:8080", b))
		h.self.reaches("127.0.0.1:8080", a)
		lan.reaches("192.0.2.1:8080", b)
		for _, from := range []*machine{h.self, a} {
			from.reaches(lan.ip+":8080", lan)
			from.reaches(b.ip+":8080", b)
		}
	})
}

func TestTheRestOfTheServiceRangeIsRefused(t *testing.T) {
	withEitherBridgeSetting(t, func(h *host) {
		lan := h.lan()
		h.sh("ip route add default via " + lan.ip)
		lan.sh("ip addr add 10.86.0.99/32 dev eth0") // it would answer a packet that left
		h.self.isRefused("10.86.0.99:8080")          // while the bridge has no port
		web := h.pod("web")
		h.forward("web", forwardTo("10.86.0.10:80 :8080", web))
		for _, from := range []*machine{h.self, web} {
			from.isRefused("10.86.0.99:8080")
			from.isRefused("10.86.0.10:81")
		}
		h.sh("nft flush ruleset")
		h.self.cannotReach("10.86.0.99:8080", lan)
		web.cannotReach("10.86.0.99:8080", lan)
	})
}

func TestSourceRanges(t *testing.T) {
	onHost(t, func(h *host) {
		web, lan, other := h.pod("web"), h.lan(), h.neighbour("other", "198.51.100", "")
		allow := func(ranges ...string) {
			f := forwardTo(":80 203.0.113.9:80 :30080", web)
			for _, r := range ranges {
				f.Fronts[0].Sources = append(f.Fronts[0].Sources, netip.MustParsePrefix(r))
			}
			f.Fronts[1].Sources = f.Fronts[0].Sources
			h.forward("web", f)
		}
		allow("192.0.2.77/24", "192.0.2.0/25", "198.51.100.0/31", "2001:db8::/32")
		for _, address := range []string{"192.0.2.1:80", "203.0.113.9:80"} {
			lan.reaches(address, web)
			other.cannotReach(address, web)
		}
		other.reaches("192.0.2.1:30080", web)
		h.open()
		lan.reaches("192.0.2.1:80", web)
		other.cannotReach("192.0.2.1:80", web)

		flow := lan.connect("UDP", "192.0.2.1:80")
		flow.want(web)
		allow("198.51.100.2/32")
		other.reaches("192.0.2.1:80", web)
		if got, err := flow.request(dropTimeout); err == nil {
			h.Errorf("a flow from a client that is no longer allowed got %v", got)
		}
		allow("::/0")
		other.cannotReach("192.0.2.1:80", web)
		allow("0.0.0.0/0")
		lan.reaches("192.0.2.1:80", web)
	})
}

func TestEndpointsShareConnections(t *testing.T) {
	onHost(t, func(h *host) {
		pods := []*machine{h.pod("a"), h.pod("b"), h.pod("c"), h.pod("d"), h.pod("e")}
		h.forward("web", forwardTo("10.86.0.10:80", append(pods, pods[0])...))
		counts := map[string]int{}
		for range 2000 {
			counts[h.self.server("10.86.0.10:80")]++
		}
		for _, p := range pods {
			if n := counts[p.name]; n < 290 || n > 510 { // 400, give or take six standard deviations
				h.Fatalf("2,000 connections went to %v", counts)
			}
		}
	})
}

func TestAFrontendLeavesLoopbackListenersTheirAddresses(t *testing.T) {
	onHost(t, func(h *host) {
		dns, lan := h.pod("dns"), h.lan()
		f := forwardTo(":53", dns)
		h.forward("dns", f)
		h.self.serve("127.0.0.53:53")
		flow := h.self.connect("UDP", "127.0.0.53:53")
		flow.want(dns)
		f.Fronts[0].Except = h.LoopbackCensus()("UDP", 53)
		h.forward("dns", f)
		h.open()
		flow.want(h.self)
		h.self.reaches("127.0.0.53:53", h.self)
		h.self.reaches("127.0.0.1:53", dns)
		lan.reaches("192.0.2.1:53", dns)
		h.forward("dns", forwardTo(":53", dns))
		flow.want(dns)
	})
}
