package network

import (
	"net"
	"testing"

	"golang.org/x/sys/unix"
)

func (c connection) segmentSize(t testing.TB) (size int) {
	t.Helper()
	socket, err := c.Conn.(*net.TCPConn).SyscallConn()
	must(t, err)
	must(t, socket.Control(func(fd uintptr) { size, err = unix.GetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_MAXSEG) }))
	must(t, err)
	return size
}

// Only the host's end of the uplink is narrow, so the far end learns of it by the clamp alone.
func TestANarrowUplink(t *testing.T) {
	withEitherBridgeSetting(t, func(h *host) {
		lan := h.lan()
		h.sh("ip link set lan mtu 9000 && ip route add default via " + lan.ip)
		early := h.pod("early")
		h.sh("ip link set lan mtu 1400")
		late := h.pod("late")
		h.sh("ip route add default via " + lan.ip + " table 51820 mtu 1280")
		for pod, want := range map[*machine]string{early: "mtu 1500", late: "mtu 1400", h.pod("behind-vpn"): "mtu 1280"} {
			wantText(h, pod.sh("ip link show eth0"), want)
		}

		h.forward("web", forwardTo(":80", early))
		for server, c := range map[*machine]connection{early: lan.connect("POST", "192.0.2.1:80"), lan: early.connect("POST", lan.ip+":8080")} {
			if size := c.segmentSize(h); size > 1360 {
				h.Errorf("the segments to %s have %d bytes", server.name, size)
			}
			c.want(server)
		}
		h.forward("late", forwardTo("10.86.0.10:80", late))
		early.reaches("10.86.0.10:80", late)
		late.reaches(early.ip+":8080", early)
	})
}
