package network

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"berth/agent/network"
)

const (
	// firstVeth is the host's end of the first pod's link.
	firstVeth = "berth0a570002"
	addIPv6   = "echo 0 >/proc/sys/net/ipv6/conf/berth0/disable_ipv6 && ip addr add fe80::7/64 dev berth0"
)

func TestForeignAddressesAndRoutesDisturbNothing(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ script, stays, goes string }{
		"link-local": {
			script: "ip addr add 169.254.7.7/16 dev berth0 && ip route add default dev berth0 src 169.254.7.7 metric 1",
			stays:  "169.254.7.7",
		},
		"alone on the bridge": {
			script: "ip addr flush dev berth0 && ip addr add 169.254.7.7/16 scope link dev berth0",
			stays:  "169.254.7.7",
		},
		"IPv6": {script: addIPv6 + " || { " + addIPv6 + "; }"}, // a round may turn IPv6 off between its two steps
		"a lease on the bridge": {
			script: "ip addr add 198.51.100.7/24 dev berth0 && ip route add default via 198.51.100.1 metric 1",
			stays:  "198.51.100.7",
		},
		"a lease on a veth": {
			script: "ip addr add 198.51.100.7/24 dev " + firstVeth + "; ip route add default via 198.51.100.1",
			stays:  "198.51.100.7",
		},
		"a wider network":       {script: "ip addr add 10.1.1.1/8 dev " + firstVeth, stays: "10.1.1.1"},
		"a pod's address":       {script: "ip addr add 10.87.0.2/16 dev berth0", goes: "10.87.0.2"},
		"a ClusterIP on a veth": {script: "ip addr add 10.86.0.10/24 dev " + firstVeth, goes: "10.86.0.10"},
		"a route to pods":       {script: "ip route add 10.87.0.0/24 dev " + firstVeth, goes: "10.87.0.0/24"},
	} {
		for _, when := range []string{"at start", "while running"} {
			t.Run(name+" "+when, func(t *testing.T) {
				onHost(t, func(h *host) {
					web, lan := h.pod("web"), h.lan()
					h.forward("web", forwardTo("10.86.0.10:80 :80", web))
					if when == "at start" {
						h.sh(c.script)
						wantNoProblems(h, network.ProblemsFor(ranges))
						h.open()
					}
					repaired := h.maintain()
					if when == "while running" {
						h.sh(c.script)
					}
					h.sh("ip route flush proto 190") // its return shows that a round has begun since
					const route = "the route to 10.86.0.0/16"
					eventually(h, "a round", func() bool { return slices.Contains(repaired(), route) })
					state := func() string { return h.sh("ip addr; ip route") }
					if c.goes != "" {
						eventually(h, "the foreign address or route to go", func() bool { return !strings.Contains(state(), c.goes) })
					}
					// A round that the script interrupted may have restored the route and not the address.
					eventually(h, "the bridge's address", func() bool { return strings.Contains(state(), "10.87.0.1/16") })
					wantText(h, state(), c.stays, "10.87.0.1/16")

					h.self.eventuallyReaches("10.86.0.10:80", web)
					lan.reaches("192.0.2.1:80", web)
					h.pod("late").reaches("10.86.0.10:80", web)
					if client := web.reaches("10.86.0.10:80", web); client != "10.87.0.1" {
						h.Errorf("the pod saw %s, want the bridge's own address", client)
					}
					wantNoProblems(h, h.Problems())
					wantHostIP(h, "10.87.0.1")
					h.sh("ip route add default via " + lan.ip + " metric 9")
					wantHostIP(h, "192.0.2.1")
				})
			})
		}
	}
}

func TestForeignAddressesHideNoChangeOfRangeAndStopNoReset(t *testing.T) {
	onHost(t, func(h *host) {
		h.sh("ip addr add 169.254.7.7/16 scope link dev berth0 && ip route add default dev berth0")
		for _, pods := range []string{"10.88.0.0/16", "10.87.0.0/24"} {
			_, err := network.OpenWith(network.Options{Pods: netip.MustParsePrefix(pods)})
			wantError(h, err, "it has the address 10.87.0.1/16, from another --pod-cidr")
		}
		must(h, network.Remove())
		if left := h.sh("nft list ruleset; ip link show type bridge; ip route"); left != "" {
			h.Errorf("a reset left:\n%s", left)
		}
	})
}

func TestALinkLocalAddressOnTheUplinkIsNotTheHosts(t *testing.T) {
	onHost(t, func(h *host) {
		h.sh("ip link add up0 up type veth peer name up1 && ip link set up1 up")
		h.sh("ip addr add 169.254.7.7/16 dev up0 && ip route add default dev up0")
		wantHostIP(h, "10.87.0.1")
		h.sh("ip addr add 192.0.2.7/24 dev up0")
		wantHostIP(h, "192.0.2.7")
	})
}

func wantHostIP(h *host, want string) {
	h.Helper()
	if got := h.HostIP().String(); got != want {
		h.Errorf("the host's address is %s, want %s", got, want)
	}
}

func wantNoProblems(h *host, problems []string) {
	h.Helper()
	if len(problems) > 0 {
		h.Errorf("got the problems %q", problems)
	}
}
