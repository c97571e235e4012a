package network

import (
	"os/exec"
	"slices"
	"testing"

	"berth/agent/network"
)

const theirTable = "nft 'add table ip theirs; add chain ip theirs in { type filter hook input priority 0; }; add rule ip theirs in tcp dport 23 drop'"

func TestMaintainRepairs(t *testing.T) {
	t.Parallel()
	const table = "the nftables table berth"
	for name, c := range map[string]struct{ damage, repaired string }{
		"ruleset":    {"nft flush ruleset", table},
		"chain":      {"nft flush chain ip berth services", table},
		"map":        {"nft flush map ip berth endpoints", table},
		"dormant":    {"nft 'add table ip berth { flags dormant; }'", table},
		"impostor":   {"nft 'flush ruleset; add table ip berth; add set ip berth frontends { type mark; }'", table},
		"bridge":     {"ip link del berth0", "the pods' links to berth0"},
		"filter":     {"tc filter del dev " + firstVeth + " ingress", "the pods' links to berth0"},
		"qdisc":      {"tc qdisc del dev " + firstVeth + " ingress", "the pods' links to berth0"},
		"flooding":   {"ip link set " + firstVeth + " type bridge_slave flood on", "the pods' links to berth0"},
		"down":       {"ip link set berth0 down", "the bridge berth0"},
		"address":    {"ip addr flush dev berth0", "the bridge berth0"},
		"routes":     {"ip route flush dev berth0", "the route to 10.86.0.0/16"},
		"forwarding": {"echo 0 >/proc/sys/net/ipv4/ip_forward", "the setting net.ipv4.ip_forward"},
		"localnet":   {"echo 0 >/proc/sys/net/ipv4/conf/berth0/route_localnet", "the setting net.ipv4.conf.berth0.route_localnet"},
	} {
		t.Run(name, func(t *testing.T) {
			onHost(t, func(h *host) {
				web, lan, other := h.pod("web"), h.lan(), h.neighbour("other", "198.51.100", "")
				h.forward("web", forwardTo("10.86.0.10:80 :80", web))
				h.open() // so it restores even what it only took over
				h.sh("ip link set berth0 down")
				repaired := h.maintain()
				eventually(h, "the first round", func() bool { return len(repaired()) > 0 })
				first := len(repaired())
				h.sh(c.damage)
				eventually(h, c.repaired, func() bool { return slices.Contains(repaired()[first:], c.repaired) })
				h.self.eventuallyReaches("127.0.0.1:80", web)
				web.eventuallyReaches("10.86.0.10:80", web)
				lan.reaches("192.0.2.1:80", web)
				lan.cannotReach(other.ip+":8080", other)
				h.self.reaches(h.pod("late").ip+":8080", &machine{name: "late"})
			})
		})
	}
}

func TestMaintainRewritesNothingThatIsIntact(t *testing.T) {
	onBareHost(t, func(h *host) {
		h.sh(theirTable)
		theirs := h.sh("nft --handle list table ip theirs")
		h.open()
		web := h.pod("web")
		f := forwardTo("10.86.0.10:80", web)
		f.Affinity = waitTimeout
		must(h, h.Replace(forBothProtocols("web", f)))
		if now := h.sh("nft --handle list table ip theirs"); now != theirs {
			h.Errorf("another's table became:\n%s", now)
		}
		before := h.sh("nft --handle --terse list table ip berth")
		repaired := h.maintain()
		const setting = "the setting net.ipv6.conf.berth0.accept_ra"
		for round := 1; round <= 2; round++ { // a harmless fault shows that a round has passed
			h.sh(theirTable)
			h.pod("pod"+string(rune('0'+round))).reaches("10.86.0.10:80", web)
			h.self.set("ipv6/conf/berth0/accept_ra", "1")
			eventually(h, "a round", func() bool { return len(repaired()) >= round })
		}
		if got := repaired(); !slices.Equal(got, []string{setting, setting}) || h.sh("nft --handle --terse list table ip berth") != before {
			h.Errorf("it repaired %q, or wrote the table", got)
		}
	})
}

func TestAFailedUpdateIsTriedAgain(t *testing.T) {
	onHost(t, func(h *host) {
		a, b := h.pod("a"), h.pod("b")
		h.sh("nft flush ruleset")
		h.forward("web", forwardTo(":80", a)) // this one does not wait for Maintain
		h.self.reaches("127.0.0.1:80", a)

		// A table that has an owner is closed to others for as long as that lives.
		owner := exec.CommandContext(h.Context(), "nft", "--interactive")
		input, err := owner.StdinPipe()
		must(h, err)
		must(h, owner.Start())
		_, err = input.Write([]byte("flush ruleset; add table ip berth { flags owner; }\n"))
		must(h, err)
		eventually(h, "the table to be taken", func() bool { return h.sh("nft list ruleset | grep -c owner || true") == "1\n" })
		f := forBothProtocols("web", forwardTo(":80", b))
		wantError(h, h.Update(map[string]*network.Forward{"web/TCP": new(f["web/TCP"]), "web/UDP": new(f["web/UDP"])}),
			"writing the nftables table berth", "not permitted")
		h.maintain()
		eventually(h, "a problem", func() bool { return len(h.Problems()) == 1 })
		must(h, input.Close())
		must(h, owner.Wait())
		h.self.eventuallyReaches("127.0.0.1:80", b)
		eventually(h, "no problem", func() bool { return len(h.Problems()) == 0 })
	})
}
