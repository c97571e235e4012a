package network

import (
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"berth/agent/network"
)

func TestASavedRulesetLoads(t *testing.T) {
	onHost(t, func(h *host) {
		web, lan, other := h.pod("web"), h.neighbour("lan", "192.0.2", "br0"), h.neighbour("other", "198.51.100", "")
		h.sh("ip route add default via " + lan.ip + " && " + theirTable)
		h.open()
		// Every set gets an element.
		f := forwardTo("10.86.0.10:80 :80", web)
		f.Affinity = time.Hour
		f.Fronts[1].Sources = []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}
		f.Fronts[1].Except = []netip.Addr{netip.MustParseAddr("127.0.0.53")}
		h.forward("web", f)
		lan.reaches("192.0.2.1:80", web)

		saved := filepath.Join(h.TempDir(), "nftables.conf")
		h.sh("nft list ruleset >" + saved + " && nft flush ruleset && nft -f " + saved)
		wantText(h, h.sh("nft list ruleset"), "table ip theirs")
		lan.reaches("192.0.2.1:80", web)
		web.reaches("10.86.0.10:80", web)
		other.cannotReach("192.0.2.1:80", web)
		h.open()
		web.reaches("10.86.0.10:80", web)
		lan.cannotReach(other.ip+":8080", other)

		// The host reboots, with forwarding now turned on by its owner.
		must(h, network.Remove())
		id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
		must(h, err)
		h.sh("nft flush ruleset && sed s/" + string(id[:8]) + "/00000000/ " + saved + " | nft -f -")
		h.open()
		web.isRefused("10.86.0.10:80")
		lan.reaches(other.ip+":8080", other)
		must(h, h.Replace(nil))
		if table := h.sh("nft list table ip berth"); strings.Contains(table, web.ip+" ") {
			h.Errorf("an endpoint of the last boot is still in:\n%s", table)
		}
	})
}

func TestAnEarlierReleasesTableKeepsItsForwardsAndClients(t *testing.T) {
	onHost(t, func(h *host) {
		web := h.pod("web")
		const frontend, endpoint = "10.86.0.10 . tcp . 80", "10.87.0.2 . 8080"
		const key, value = "ipv4_addr . inet_proto . inet_service", "ipv4_addr . inet_service"
		h.sh("nft 'flush ruleset; table ip berth {" +
			"set fronts { type " + key + "; elements = { " + frontend + " }; };" +
			"map endpoints { type " + key + " . mark : " + value + "; elements = { " + frontend + " . 0 : " + endpoint + " }; };" +
			"set timeouts { type " + key + " . mark; elements = { " + frontend + " . 3600 }; };" +
			"map clients { type " + key + " . ipv4_addr : " + value + "; flags dynamic,timeout;" +
			"elements = { " + frontend + " . 192.0.2.9 timeout 1h : " + endpoint + " }; }; }'")
		h.open()
		wantText(h, h.self.server("10.86.0.10:80"), web.name)
		wantText(h, h.sh("nft list map ip berth clients"), "192.0.2.9")
	})
}
