package network

import (
	"errors"
	"net"
	"net/netip"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// routeLoopbackVia makes a machine hand its packets for 127.0.0.0/8 to a gateway.
func (m *machine) routeLoopbackVia(gateway string) {
	m.set("ipv4/conf/all/route_localnet", "1")
	m.sh("ip addr flush dev lo && ip route add 127.0.0.0/8 via " + gateway)
}

func TestWhatIsNotPublishedIsOutOfReach(t *testing.T) {
	withEitherBridgeSetting(t, func(h *host) {
		web, lan := h.pod("web"), h.lan()
		h.self.serve("127.0.0.1:9000")
		h.self.serve("10.87.0.1:9000")
		h.forward("web", forwardTo("10.86.0.10:80 :30080 127.0.0.1:82", web))
		lan.routeLoopbackVia("192.0.2.1")
		web.routeLoopbackVia("10.87.0.1")
		lan.reaches("192.0.2.1:30080", web)

		lan.cannotReach(web.ip+":8080", web)
		lan.cannotReach("10.86.0.10:80", web)
		lan.cannotReach("10.87.0.1:9000", h.self)
		for _, from := range []*machine{lan, web} {
			from.cannotReach("127.0.0.1:9000", h.self)
			from.cannotReach("127.0.0.1:82", web)
		}
		web.reaches("10.87.0.1:9000", h.self)
		h.sh("tc qdisc del dev " + firstVeth + " ingress") // the rules stop this one too
		web.sh("ip addr add 127.0.0.9/32 dev eth0 && ip route replace 10.87.0.1 dev eth0 src 127.0.0.9")
		web.cannotReach("10.87.0.1:9000", h.self) // it would pass for a local client

		// It was the rules that stopped them.
		h.sh("nft flush ruleset")
		if !web.delivers("10.87.0.1:9000", h.self, waitTimeout) {
			h.Error("without rules, a packet from a loopback address did not arrive either")
		}
		web.sh("ip route replace 10.87.0.1 dev eth0 && ip addr del 127.0.0.9/32 dev eth0")
		if !web.delivers("127.0.0.1:9000", h.self, waitTimeout) || !lan.delivers(web.ip+":8080", web, waitTimeout) {
			h.Error("without rules, the packets did not arrive either")
		}
	})
}

func TestTheHostDoesNotBecomeARouter(t *testing.T) {
	withEitherBridgeSetting(t, func(h *host) {
		lan, other := h.lan(), h.neighbour("other", "198.51.100", "")
		for _, whileStopped := range []string{"true", "nft flush ruleset", "ip link del berth0"} {
			h.sh(whileStopped)
			h.open()
			lan.cannotReach(other.ip+":8080", other)
		}
		// Docker and libvirt come later, and find forwarding on.
		guest := h.neighbour("guest", "203.0.113", "virbr0")
		guest.reaches(lan.ip+":8080", lan)
		lan.reaches(guest.ip+":8080", guest)
		// Docker would have closed its bridges, had it turned forwarding on itself.
		container, second := h.neighbour("container", "172.17.0", "docker0"), h.neighbour("second", "172.18.0", "br-0123456789ab")
		for _, m := range []*machine{container, second} {
			lan.cannotReach(m.ip+":8080", m)
			m.reaches(lan.ip+":8080", lan)
		}
		container.reaches(second.ip+":8080", second) // which is for Docker's own rules to decide
		h.sh("iptables -t nat -A PREROUTING -p tcp --dport 82 -j DNAT --to 172.17.0.2:8080")
		wantText(h, lan.server("192.0.2.1:82"), container.name)
		h.sh("nft 'add table ip theirs; add chain ip theirs in { type nat hook prerouting priority -100; };" +
			"add rule ip theirs in meta l4proto { tcp, udp } th dport 81 dnat to 198.51.100.2:8080'")
		lan.reaches("192.0.2.1:81", other)
	})
}

func TestABridgedUplinkIsNoGuestNetwork(t *testing.T) {
	withEitherBridgeSetting(t, func(h *host) {
		lan, other := h.neighbour("lan", "192.0.2", "br0"), h.neighbour("other", "198.51.100", "")
		vm := h.neighbour("vm", "203.0.113", "")
		h.sh("ip route add default via 192.0.2.2 && ip link set vm master br0")
		vm.sh("ip addr add 192.0.2.3/24 dev eth0")
		h.open()
		lan.cannotReach(other.ip+":8080", other)
		other.cannotReach(lan.ip+":8080", lan)
		vm.reaches(lan.ip+":8080", lan)
	})
}

func TestARouterStaysOne(t *testing.T) {
	onBareHost(t, func(h *host) {
		lan, other := h.lan(), h.neighbour("other", "198.51.100", "")
		h.self.set("ipv4/ip_forward", "1")
		h.open()
		h.open()
		lan.reaches(other.ip+":8080", other)
		web := h.pod("web")
		lan.cannotReach(web.ip+":8080", web)

		// Its owner turns that off, but for two links.
		third := h.neighbour("third", "203.0.113", "")
		h.self.set("ipv4/ip_forward", "0")
		h.self.set("ipv4/conf/lan/forwarding", "1")
		h.self.set("ipv4/conf/other/forwarding", "1")
		for _, whileStopped := range []string{"true", "nft flush ruleset", "ip link del berth0"} {
			h.sh(whileStopped)
			h.open()
			lan.reaches(other.ip+":8080", other)
			third.cannotReach(other.ip+":8080", other)
		}
	})
}

// advertise sends a router advertisement for a /64.
func (m *machine) advertise(prefix string) {
	m.Helper()
	m.sh("ip addr replace fe80::99/64 dev eth0 nodad")
	message := append([]byte{
		134, 0, 0, 0, 64, 0, 0, 200, 0, 0, 0, 0, 0, 0, 0, 0, // a default router for 200 s
		3, 4, 64, 0xc0, 0, 0, 0, 200, 0, 0, 0, 200, 0, 0, 0, 0, // on the link, and for making addresses
	}, netip.MustParseAddr(prefix).AsSlice()...)
	must(m, m.inside(func() error {
		link, linkErr := net.InterfaceByName("eth0")
		socket, err := unix.Socket(unix.AF_INET6, unix.SOCK_RAW, unix.IPPROTO_ICMPV6)
		if err := errors.Join(linkErr, err); err != nil {
			return err
		}
		at := func(ip string) unix.Sockaddr {
			return &unix.SockaddrInet6{Addr: netip.MustParseAddr(ip).As16(), ZoneId: uint32(link.Index)}
		}
		err = errors.Join(unix.SetsockoptInt(socket, unix.IPPROTO_IPV6, unix.IPV6_MULTICAST_HOPS, 255), unix.Bind(socket, at("fe80::99")))
		if sendErr := unix.Sendto(socket, message, 0, at("ff02::1")); !errors.Is(sendErr, unix.ENETUNREACH) { // the link is not ready yet
			err = errors.Join(err, sendErr)
		}
		return errors.Join(err, unix.Close(socket))
	}))
}

func TestAPodCannotAdvertiseItselfAsARouter(t *testing.T) {
	onBareHost(t, func(h *host) {
		h.self.set("ipv6/conf/all/forwarding", "0")
		h.self.set("ipv6/conf/default/accept_ra", "1")
		h.open()
		web, other, lan := h.pod("web"), h.pod("other"), h.lan()
		h.self.set("ipv6/conf/all/disable_ipv6", "0")
		hasRoute := func(m *machine, prefix string) bool { return strings.Contains(m.sh("ip -6 route"), prefix) }
		h.asReleased(web, other) // or it would not even reach the bridge
		other.set("ipv6/conf/all/forwarding", "0")
		other.set("ipv6/conf/eth0/accept_ra", "1")
		eventually(h, "the advertisement to cross the bridge", func() bool {
			web.advertise("2001:db8:bad::")
			return hasRoute(other, "2001:db8:bad::")
		})
		before := h.sh("ip -6 route")
		h.sh("ip link del berth0") // now they come by the pod's own link
		eventually(h, "the host to accept its real router", func() bool {
			web.advertise("2001:db8:bad::")
			lan.advertise("2001:db8:900d::")
			return hasRoute(h.self, "2001:db8:900d::")
		})
		if routes := before + h.sh("ip -6 route"); strings.Contains(routes, "2001:db8:bad::") {
			h.Errorf("the host took routes from a pod:\n%s", routes)
		}
	})
}
