// Package server answers pods' DNS queries, over UDP and TCP: from the zone, or else by the host's name servers.
package server

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/miekg/dns"
	"go.uber.org/zap"
	"golang.org/x/net/netutil"

	"berth/agent/internal/dns/forward"
	"berth/agent/internal/dns/resolvconf"
	"berth/agent/internal/dns/zone"
	"berth/specs"
)

const (
	maxConnections = 512
	// drainTimeout is longer than a TCP client may be idle.
	drainTimeout = 10 * time.Second
	// idleTimeout keeps the library from waking up every 2 s.
	idleTimeout = 24 * time.Hour
)

// Server serves sockets that others have opened, and may pass on to a successor.
type Server struct {
	zone zone.Folder
	// resolvConf is the file that names the host's servers.
	resolvConf string
	forwarder  *forward.Forwarder
	log        *zap.Logger
	serving    sync.WaitGroup
}

// New returns a server for a zone. It dials the servers that the file resolvConf names at the time of each query.
func New(folder zone.Folder, resolvConf string, dial forward.Dial, log *zap.Logger) *Server {
	s := &Server{zone: folder, resolvConf: resolvConf, log: log}
	s.forwarder = forward.New(s.upstreams, dial)
	return s
}

// upstreams leaves out this server's own addresses, which a host may list in order to find Services.
// Without any server, a C library asks the loopback address.
func (s *Server) upstreams() []netip.Addr {
	text, _ := os.ReadFile(s.resolvConf) // one that cannot be read names no server
	servers := resolvconf.Parse(string(text)).Servers
	if ranges, err := s.zone.Ranges(); err == nil {
		cluster, forwarder := specs.DNSAddresses(ranges.Services)
		servers = slices.DeleteFunc(servers, func(ip netip.Addr) bool { return ip == cluster || ip == forwarder })
	}
	if len(servers) == 0 {
		return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1})}
	}
	return servers[:min(len(servers), specs.MaxNameservers)]
}

// handlerAt returns the handler for one of specs.DNSAddresses.
func (s *Server) handlerAt(address net.Addr) (handler, error) {
	ranges, err := s.zone.Ranges()
	if err != nil {
		return handler{}, err
	}
	_, forwarder := specs.DNSAddresses(ranges.Services)
	return handler{zone: s.zone, forwarder: s.forwarder, forwardsOnly: ipOf(address) == forwarder, log: s.log}, nil
}

func ipOf(address net.Addr) netip.Addr {
	at, _ := netip.ParseAddrPort(address.String())
	return at.Addr()
}

// ServeUDP takes over a socket. Closing the result returns at once, and leaves unread queries to a successor.
func (s *Server) ServeUDP(conn net.PacketConn) (io.Closer, error) {
	h, err := s.handlerAt(conn.LocalAddr())
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	started := make(chan error, 2)
	udp := &dns.Server{
		PacketConn: conn, Handler: h, UDPSize: forward.UDPSize, ReadTimeout: idleTimeout,
		NotifyStartedFunc: func() { started <- nil },
	}
	s.serving.Go(func() { started <- s.serve(udp) })
	return closer(func() {
		s.serving.Go(func() { _ = udp.Shutdown() }) // it fails only if the server has ended already
	}), <-started
}

type closer func()

func (c closer) Close() error {
	c()
	return nil
}

// ServeTCP takes over a socket. Closing the result returns at once, and leaves open connections to Drain.
func (s *Server) ServeTCP(listener net.Listener) (io.Closer, error) {
	h, err := s.handlerAt(listener.Addr())
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	listener = netutil.LimitListener(listener, maxConnections)
	s.serving.Go(func() { _ = s.serve(&dns.Server{Listener: listener, Handler: h}) })
	return listener, nil
}

// serve logs any end but that of a closed socket.
func (s *Server) serve(server *dns.Server) error {
	err := server.ActivateAndServe()
	if err != nil && !errors.Is(err, net.ErrClosed) {
		s.log.Error("a DNS socket is no longer served", zap.Error(err))
	}
	return err
}

// Drain waits until the queries that came by closed sockets are answered, but not for a TCP client that goes on asking.
func (s *Server) Drain() {
	done := make(chan struct{})
	go func() {
		s.serving.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(drainTimeout):
	}
}
