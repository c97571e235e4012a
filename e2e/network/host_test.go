package network

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"

	"berth/agent/network"
)

func TestWhoListensOnAPort(t *testing.T) {
	onHost(t, func(h *host) {
		lan := h.lan()
		h.pod("web")
		h.self.serve(":22")
		h.self.serve("127.0.0.53:53")
		for kind, address := range map[string]string{"tcp": ":443", "tcp6": ":444"} {
			l, err := net.Listen(kind, address)
			must(h, err)
			h.Cleanup(func() { _ = l.Close() })
		}
		for kind, address := range map[string]string{"udp": ":123", "udp6": ":124"} {
			l, err := net.ListenPacket(kind, address)
			must(h, err)
			h.Cleanup(func() { _ = l.Close() })
		}
		must(h, os.WriteFile("/proc/self/comm", []byte("ssh\x1bd"), 0))
		for text, want := range map[string]bool{
			"TCP :22": true, "UDP :22": true, "TCP 192.0.2.1:22": true, "TCP 127.0.0.1:22": true, "TCP 10.86.0.1:22": false,
			"UDP :53": false, "UDP 127.0.0.53:53": true, "UDP 192.0.2.1:53": false,
			"TCP :443": true, "TCP 192.0.2.1:443": true, "UDP :443": false, "TCP :444": false,
			"UDP :123": true, "TCP :123": false, "UDP :124": false,
			"TCP :8080": false, // a pod's
			"TCP " + h.self.connect("GET", lan.ip+":8080").LocalAddr().String(): false,
			"UDP " + h.self.connect("UDP", lan.ip+":8080").LocalAddr().String(): false,
		} {
			protocol, at, _ := strings.Cut(text, " ")
			front := forwardTo(at).Fronts[0]
			who, held := h.Census()(network.Protocol(protocol), front.Address, front.Port)
			if held != want || held && who != fmt.Sprintf("ssh?d (pid %d)", os.Getpid()) {
				h.Errorf("%s: got %q, %v; want %v", text, who, held, want)
			}
		}
		lan.reaches("192.0.2.1:22", h.self)
		for port, want := range map[uint16]string{53: "[127.0.0.53]", 22: "[]"} {
			if got := fmt.Sprint(h.LoopbackCensus()(network.UDP, port)); got != want {
				h.Errorf("the listeners on loopback's port %d are at %s, want %s", port, got, want)
			}
		}
	})
}

func TestRanges(t *testing.T) {
	onBareHost(t, func(h *host) {
		lan := h.lan()
		open := func(pods, services string) error {
			_, err := network.OpenWith(network.Options{Pods: netip.MustParsePrefix(pods), Services: netip.MustParsePrefix(services)})
			return err
		}
		wantError(h, open("10.87.0.0/16", "10.87.5.0/24"), "overlaps the Service range")
		wantError(h, open("10.87.0.0/16", "10.86.0.1/16"), "the Service range 10.86.0.1/16 must be")
		wantError(h, open("127.0.0.0/16", "fd00::/16"), "the pod range 127.0.0.0/16 must be", "the Service range fd00::/16 must be")
		wantError(h, open("192.0.0.0/16", "10.86.0.0/16"), "the pod range 192.0.0.0/16 overlaps the host's route to 192.0.2.0/24 on lan", "--pod-cidr")
		wantError(h, open("10.87.0.0/16", "192.0.2.0/29"), "route to 192.0.2.1/32 on lan", "--service-cidr")
		if left := h.sh("nft list ruleset; ip link show type bridge"); left != "" {
			h.Errorf("a refused start left:\n%s", left)
		}

		must(h, open("10.87.0.0/16", "10.99.0.0/16"))
		h.sh("ip route add 0.0.0.0/1 via " + lan.ip)
		h.open()
		if routes := h.sh("ip route"); strings.Contains(routes, "10.99.") || len(h.Problems()) > 0 {
			h.Errorf("problems %q, with the routes:\n%s", h.Problems(), routes)
		}
		wantError(h, open("10.88.0.0/16", "10.86.0.0/16"), "from another --pod-cidr")

		// A clash that comes later stops neither the agent nor the route to the host.
		h.sh("ip addr add 10.86.7.1/24 dev lan && ip route add 10.0.0.0/8 via " + lan.ip)
		h.open()
		wantText(h, strings.Join(h.Problems(), "\n"), "pod range 10.87.0.0/16 overlaps the host's route to 10.0.0.0/8", "Service range 10.86.0.0/16 overlaps")
		h.self.serve("10.86.7.1:22")
		lan.reaches("10.86.7.1:22", h.self)
	})
}

func TestPodsOfAnEarlierReleaseGetServices(t *testing.T) {
	withEitherBridgeSetting(t, func(h *host) {
		var err error
		h.Network, err = network.Setup(ranges.Pods)
		must(h, err)
		web, lan := h.pod("web"), h.lan()
		web.reaches(lan.ip+":8080", lan)
		h.sh("ip link set berth0a570002 type bridge_slave hairpin off && nft 'flush ruleset; add table ip berth;" +
			"add chain ip berth postrouting { type nat hook postrouting priority 100; }; add chain ip berth forward { type filter hook forward priority 0; }'")
		h.open()
		h.forward("web", forwardTo("10.86.0.10:80", web))
		web.reaches("10.86.0.10:80", web)
	})
}

// Each firewall cuts pods off, and the command that Problems gives lets them through.
func TestFirewalls(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ setup, advice string }{
		"docker": {"iptables -P FORWARD DROP && iptables -N DOCKER-USER && iptables -A FORWARD -j DOCKER-USER && iptables -A INPUT -i berth0 -j ACCEPT &&" +
			"iptables -A FORWARD -o docker0 -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT", "iptables -I DOCKER-USER -i berth0 -j ACCEPT"},
		"reject": {"iptables -A FORWARD -j REJECT", "iptables -I FORWARD -o berth0 -j ACCEPT"},
		"legacy docker": {"iptables-legacy -P FORWARD DROP && iptables-legacy -N DOCKER-USER && iptables-legacy -A FORWARD -j DOCKER-USER &&" +
			"iptables-legacy -A INPUT -i berth0 -j ACCEPT", "iptables-legacy -I DOCKER-USER -i berth0 -j ACCEPT"},
		"legacy": {"iptables-legacy -P FORWARD DROP", "iptables-legacy -I FORWARD -i berth0 -j ACCEPT"},
		"nftables": {"nft 'add table inet wall; add chain inet wall through { type filter hook forward priority 0; policy drop; }'",
			"nft insert rule inet wall through iifname berth0 accept"},
	} {
		t.Run(name, func(t *testing.T) {
			onHost(t, func(h *host) {
				web, lan := h.pod("web"), h.lan()
				h.forward("web", forwardTo(":80", web))
				h.sh("iptables -A FORWARD -p tcp --dport 23 -j DROP && iptables-legacy -A FORWARD -p tcp --dport 23 -j DROP")
				if problems := h.Problems(); len(problems) > 0 {
					h.Fatalf("a firewall that lets pods through gave %q", problems)
				}
				h.sh(c.setup)
				lan.cannotReach("192.0.2.1:80", web)
				problems := h.Problems()
				if len(problems) != 1 {
					h.Fatalf("got the problems %q, want one", problems)
				}
				_, command, _ := strings.Cut(problems[0], "allow it with: ")
				wantText(h, command, c.advice)
				wantText(h, problems[0], "to outlast a reboot")
				h.sh(command)
				lan.reaches("192.0.2.1:80", web)
				web.reaches(lan.ip+":8080", lan)
				if problems := h.Problems(); len(problems) > 0 {
					h.Errorf("after the advice: %q", problems)
				}
			})
		})
	}
}

// Such a firewall did no harm while pods were bridged.
func TestFirewallsThatAllowOnlySomeOfPodsTraffic(t *testing.T) {
	onHost(t, func(h *host) {
		web, client := h.pod("web"), h.pod("client")
		iptables := strings.Join([]string{
			"iptables -P FORWARD DROP",
			"iptables -A FORWARD -i berth0 -o lan -j ACCEPT",
			"iptables -A FORWARD -i berth0 ! -o berth0 -j ACCEPT",
			"iptables -A FORWARD -i berth0 -p tcp --dport 443 -j ACCEPT",
			"iptables -A FORWARD -i berth0 ! -d 10.0.0.0/8 -j ACCEPT",
			"iptables -A FORWARD -o berth0 -m conntrack --ctstate ESTABLISHED,DNAT -j ACCEPT",
		}, " && ")
		for _, setup := range []string{
			iptables,
			strings.ReplaceAll(iptables, "iptables", "iptables-legacy"),
			`nft 'add table inet wall; add chain inet wall c { type filter hook forward priority 0; policy drop; };
				add rule inet wall c iifname berth0 oifname { lan, wan } accept
				add rule inet wall c oifname berth0 ct status dnat accept'`,
		} {
			h.sh(setup)
			client.cannotReach(web.ip+":8080", web)
			problems := h.Problems()
			if len(problems) != 1 || !h.FirewallDropsDNS() {
				h.Fatalf("got the problems %q, want one that cuts off DNS, after: %s", problems, setup)
			}
			_, command, _ := strings.Cut(problems[0], "drops traffic between pods; allow it with: ")
			h.sh(command)
			client.reaches(web.ip+":8080", web)
			wantNoProblems(h, h.Problems())
		}
	})
}

func TestFirewallsWithTheirOwnCommands(t *testing.T) {
	onHost(t, func(h *host) {
		h.sh("iptables -P FORWARD DROP && iptables -N ufw-before-forward && iptables -A FORWARD -j ufw-before-forward && nft 'add table inet firewalld;" +
			"add chain inet firewalld filter_FORWARD { type filter hook forward priority 10; }; add rule inet firewalld filter_FORWARD reject'")
		wantText(h, strings.Join(h.Problems(), "\n"), "ufw route allow in on berth0", "firewall-cmd --permanent --zone=trusted --add-interface=berth0")

		h.sh("nft flush ruleset; iptables -P INPUT DROP && iptables -N ufw-before-input && iptables -A INPUT -j ufw-before-input")
		for _, rule := range []string{"-m conntrack --ctstate RELATED,ESTABLISHED", "-p icmp --icmp-type 3", "-m addrtype --dst-type MULTICAST"} {
			h.sh("iptables -A ufw-before-input " + rule + " -j ACCEPT")
		}
		wantNoProblems(h, h.Problems())
		wantText(h, strings.Join(network.ClosedInputs(), "\n"), "ufw allow in on berth0")
	})
}

func TestFirewallsOnTheHostsOwnTraffic(t *testing.T) {
	onHost(t, func(h *host) {
		web := h.pod("web")
		h.self.serve(":9000")
		follow := func(advice []string, says string) {
			h.Helper()
			if len(advice) != 1 {
				h.Fatalf("got %q, want one about %q", advice, says)
			}
			wantText(h, advice[0], says, "to outlast a reboot")
			_, command, _ := strings.Cut(advice[0], "allow it with: ")
			h.sh(command)
			wantNoProblems(h, append(h.Problems(), network.ClosedInputs()...))
			h.self.reaches(web.ip+":8080", web)
			web.reaches("10.87.0.1:9000", h.self)
		}
		const nftChain = "nft 'add table inet wall; add chain inet wall %[1]s { type filter hook %[1]s priority 0; policy drop; }'"
		const answers = " -m conntrack --ctstate ESTABLISHED -j ACCEPT"
		for _, c := range []struct{ input, output, onlyAnswers string }{
			{"iptables -P INPUT DROP", "iptables -P OUTPUT DROP", "iptables -R INPUT 1" + answers},
			{"iptables-legacy -P INPUT DROP", "iptables-legacy -P OUTPUT DROP", "iptables-legacy -R INPUT 1" + answers},
			{fmt.Sprintf(nftChain, "input"), fmt.Sprintf(nftChain, "output"),
				"nft 'flush chain inet wall input; add rule inet wall input ct state vmap { established : accept }'"},
		} {
			h.sh(c.input)
			web.cannotReach("10.87.0.1:9000", h.self)
			follow(h.Problems(), "pods' answers")
			h.sh(c.output)
			follow(h.Problems(), "requests to pods")
			h.sh(c.onlyAnswers)
			wantNoProblems(h, h.Problems())
			h.self.reaches(web.ip+":8080", web)
			follow(network.ClosedInputs(), "hostNetwork pods")
		}
	})
}
