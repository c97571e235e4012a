package relay

import (
	"errors"
	"io"
	"net"
	"os"
	"strings"

	"go.uber.org/zap"

	"berth/agent/internal/dns/resolvconf"
	"berth/agent/internal/dns/server"
	"berth/agent/internal/subprocess"
)

// dnsServer serves the relay's sockets. They are on the pods' bridge, while the relay itself is on the host's network,
// and so reaches every server that the host does.
type dnsServer struct {
	log    *zap.Logger
	server *server.Server // nil until the first state
}

// update takes the first zone that it is given. The run folder changes only with a reboot.
func (d *dnsServer) update(state State) error {
	if d.server == nil {
		d.server = server.New(state.Zone, resolvconf.HostPath, new(net.Dialer).DialContext, d.log)
	}
	return nil
}

func (d *dnsServer) listen(socket subprocess.Socket, file *os.File) (io.Closer, error) {
	if d.server == nil {
		return nil, errors.New("there is no zone yet")
	}
	if strings.HasPrefix(socket.Network, "udp") {
		conn, err := net.FilePacketConn(file)
		if err != nil {
			return nil, err
		}
		return d.server.ServeUDP(conn)
	}
	listener, err := net.FileListener(file)
	if err != nil {
		return nil, err
	}
	return d.server.ServeTCP(listener)
}

func (d *dnsServer) drain() {
	if d.server != nil {
		d.server.Drain()
	}
}
