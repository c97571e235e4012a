package network

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// closeForwarding drops all that passes the forward hook between pods.
const closeForwarding = "nft 'add table ip closed; add chain ip closed c { type filter hook forward priority 0; };" +
	"add rule ip closed c iifname berth0 oifname berth0 drop'"

func TestPodsTalkThroughTheHost(t *testing.T) {
	withEitherBridgeSetting(t, func(h *host) {
		web, client, lan := h.pod("web"), h.pod("client"), h.lan()
		h.forward("web", forwardTo("10.86.0.10:80 :80", web))
		h.forward("twin", forwardTo("10.86.0.11:80", web))
		h.forward("twin", forwardTo("10.86.0.11:80")) // web stays an endpoint of the other
		addresses := []string{web.ip + ":8080", "10.86.0.10:80", "192.0.2.1:80"}
		for _, address := range addresses {
			if seen := client.reaches(address, web); seen != client.ip {
				h.Errorf("through %s, one pod saw another as %s", address, seen)
			}
		}
		if seen := web.reaches("10.86.0.10:80", web); seen != "10.87.0.1" {
			h.Errorf("a pod saw itself as %s", seen)
		}
		if entries := web.sh("ip -4 neigh"); strings.Count(entries, "\n") != 1 {
			h.Errorf("a pod has more ARP entries than the gateway's:\n%s", entries)
		}
		client.sh("ip route add 10.87.0.0/16 dev eth0")
		client.reaches(web.ip+":8080", web)
		wantText(h, client.sh("ip neigh show "+web.ip), "02:be:0a:57:00:01")
		wantText(h, h.sh("nstat -asz IcmpOutRedirects | tr -s ' '"), "IcmpOutRedirects 0 ")

		// An endpoint on another machine answers through the host, even to its own neighbour.
		other := h.neighbour("other", "198.51.100", "")
		h.forward("outside", forwardTo("10.86.0.12:80 :81", other))
		for _, from := range []*machine{client, h.self} {
			from.reaches("10.86.0.12:80", other)
		}
		for _, from := range []*machine{lan, other} {
			from.reaches("192.0.2.1:81", other)
		}

		h.sh(closeForwarding)
		for _, address := range addresses {
			client.cannotReach(address, web)
		}
		h.forward("web", forwardTo("10.86.0.10:80"))
		if left := h.sh("nft list set ip berth hairpins"); strings.Contains(left, web.ip) {
			h.Errorf("a former endpoint is still in:\n%s", left)
		}
	})
}

// tap is a packet socket on one link.
type tap struct {
	testing.TB
	socket int
}

func (m *machine) tap(link string) tap {
	m.Helper()
	t := tap{TB: m.TB}
	must(m, m.inside(func() error {
		found, err := net.InterfaceByName(link)
		if err != nil {
			return err
		}
		t.socket, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
		everything := &unix.SockaddrLinklayer{Protocol: nl.Swap16(unix.ETH_P_ALL), Ifindex: found.Index}
		return errors.Join(err, unix.Bind(t.socket, everything))
	}))
	m.Cleanup(func() { _ = unix.Close(t.socket) })
	return t
}

// drain returns all the frames that have passed, joined.
func (t tap) drain() string {
	var all []byte
	for buffer := make([]byte, 2000); ; {
		size, _, err := unix.Recvfrom(t.socket, buffer, unix.MSG_DONTWAIT)
		if err != nil {
			return string(all)
		}
		all = append(all, buffer[:size]...)
	}
}

func ipOf(address string) []byte  { return netip.MustParseAddr(address).AsSlice() }
func macOf(address string) []byte { return append([]byte{0x02, 0xbe}, ipOf(address)...) }

// ipv4 is an EtherType and the header of a packet with 64 bytes of an experimental protocol.
func ipv4(from, to string) []byte {
	header := slices.Concat([]byte{0x45, 0, 0, 84, 0, 0, 0, 0, 64, 253, 0, 0}, ipOf(from), ipOf(to))
	sum := 0
	for pair := range slices.Chunk(header, 2) {
		sum += int(pair[0])<<8 + int(pair[1])
	}
	sum = ^(sum % 0xffff)
	header[10], header[11] = byte(sum>>8), byte(sum)
	return append([]byte{8, 0}, header...)
}

// arp is an EtherType and a request.
func arp(senderMAC []byte, sender, target string) []byte {
	return slices.Concat([]byte{8, 6, 0, 1, 8, 0, 6, 4, 0, 1}, senderMAC, ipOf(sender), make([]byte, 6), ipOf(target))
}

func TestAPodSendsOnlyAsItselfAndOnlyToTheHost(t *testing.T) {
	withEitherBridgeSetting(t, func(h *host) {
		a, b, c, lan := h.pod("a"), h.pod("b"), h.pod("c"), h.lan()
		h.forward("b", forwardTo(":80", b))
		lan.reaches("192.0.2.1:80", b)
		lan.sh("ip addr add " + c.ip + " dev eth0 && ip route add 192.0.2.1 dev eth0 src " + c.ip)
		lan.cannotReach("192.0.2.1:80", b)

		const gateway = "10.87.0.1"
		own, host, all := macOf(a.ip), macOf(gateway), slices.Repeat([]byte{0xff}, 6)
		ipv6 := slices.Concat([]byte{0x86, 0xdd, 0x60, 0, 0, 0, 0, 64, 59, 64}, ipOf("fe80::1"), ipOf("ff02::1"))
		frames := map[string]struct {
			to, from, packet []byte
			seenBy           string
		}{
			"routed":                {host, own, ipv4(a.ip, b.ip), "host pod"},
			"ARP request":           {all, own, arp(own, a.ip, b.ip), "host"},
			"broadcast by the host": {host, own, ipv4(a.ip, "10.87.255.255"), "host"},
			"another's address":     {host, own, ipv4(c.ip, b.ip), ""},
			"an outside address":    {host, own, ipv4("192.0.2.2", b.ip), ""},
			"another's MAC":         {host, macOf(c.ip), ipv4(a.ip, b.ip), ""},
			"bridged":               {macOf(b.ip), own, ipv4(a.ip, b.ip), ""},
			"bridged ARP":           {macOf(b.ip), own, arp(own, a.ip, b.ip), ""},
			"ARP as another":        {all, own, arp(own, c.ip, gateway), ""},
			"ARP with a wrong MAC":  {host, own, arp(macOf(c.ip), a.ip, gateway), ""},
			"broadcast":             {all, own, ipv4(a.ip, "255.255.255.255"), ""},
			"multicast":             {[]byte{1, 0, 0x5e, 0, 0, 1}, own, ipv4(a.ip, "224.0.0.1"), ""},
			"IPv6":                  {macOf(b.ip), own, ipv6, ""},
			"IPv6 multicast":        {[]byte{0x33, 0x33, 0, 0, 0, 1}, own, ipv6, ""},
			"tagged":                {host, own, append([]byte{0x81, 0, 0, 0}, ipv4(c.ip, b.ip)...), ""},
		}
		sender, taps := a.tap("eth0"), map[string]tap{"host": h.self.tap("berth0"), "pod": b.tap("eth0")}
		h.sh("nft flush ruleset") // the filters do not depend on it
		for name, f := range frames {
			_, err := unix.Write(sender.socket, slices.Concat(f.to, f.from, f.packet, fmt.Appendf(nil, "%-64s", "<"+name+">")))
			must(h, err)
		}
		a.reaches(b.ip+":8080", b)
		time.Sleep(dropTimeout)
		for where, tap := range taps {
			passed := tap.drain()
			for name, f := range frames {
				if got, want := strings.Contains(passed, "<"+name+">"), strings.Contains(f.seenBy, where); got != want {
					h.Errorf("%s: the %s saw it: %v, want %v", name, where, got, want)
				}
			}
		}
	})
}

// asReleased undoes what an earlier release did not do for its pods, which talked to each other across the bridge.
func (h *host) asReleased(pods ...*machine) {
	h.Helper()
	for _, pod := range pods {
		link := fmt.Sprintf("berth%x", ipOf(pod.ip))
		h.sh(fmt.Sprintf("tc qdisc del dev %[1]s ingress && ip link set %[1]s nomaster && "+
			"ip link set %[1]s master berth0 && ip link set %[1]s type bridge_slave hairpin on", link))
		pod.sh("ip addr flush dev eth0 && ip addr add " + pod.ip + "/16 dev eth0 && ip route add default via 10.87.0.1")
	}
	h.self.set("ipv4/conf/berth0/proxy_arp_pvlan", "0")
	h.sh("nft add rule ip berth postrouting ct status dnat ip saddr 10.87.0.0/16 masquerade")
}

func TestRunningPodsAreConvertedInPlace(t *testing.T) {
	withEitherBridgeSetting(t, func(h *host) {
		web, client := h.pod("web"), h.pod("client")
		h.forward("web", forwardTo("10.86.0.10:80", web))
		h.asReleased(web, client)
		var open []connection
		for _, address := range []string{web.ip + ":8080", "10.86.0.10:80"} {
			open = append(open, client.connect("POST", address), client.connect("UDP", address))
		}
		useAll := func() {
			for _, c := range open {
				c.want(web)
			}
		}
		useAll()
		// It never expires, so only a route can take the pod off it.
		client.sh("ip neigh change " + web.ip + " dev eth0 lladdr 02:be:0a:57:00:02 nud permanent")

		var using sync.WaitGroup
		using.Go(func() {
			for range 200 {
				open[0].want(web)
			}
		})
		h.open()
		using.Wait()
		useAll()
		if seen := client.reaches("10.86.0.10:80", web); seen != client.ip {
			h.Errorf("one pod saw another as %s", seen)
		}
		web.reaches("10.86.0.10:80", web)
		h.sh(closeForwarding)
		client.sh("ip route add 10.87.0.0/16 dev eth0")
		client.cannotReach(web.ip+":8080", web)
	})
}

// Another classifier in the filter's place stands in for a kernel that has none.
func TestPodsWorkWithoutTheirFilters(t *testing.T) {
	onHost(t, func(h *host) {
		web, client := h.pod("web"), h.pod("client")
		h.forward("web", forwardTo("10.86.0.10:80", web))
		h.asReleased(web, client)
		h.sh(fmt.Sprintf("tc qdisc add dev %[1]s ingress && "+
			"tc filter add dev %[1]s ingress prio 1 protocol arp bpf bytecode '1,6 0 0 0'", firstVeth))
		h.open()
		wantText(h, strings.Join(h.Problems(), "\n"), "evade NetworkPolicies", firstVeth)
		if seen := client.reaches("10.86.0.10:80", web); seen != client.ip {
			h.Errorf("one pod saw another as %s", seen)
		}
		h.sh("tc filter del dev " + firstVeth + " ingress")
		h.maintain()
		eventually(h, "no problem", func() bool { return len(h.Problems()) == 0 })
	})
}
