package network

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netns"
)

const (
	// waitTimeout is how long an expected packet or state may take.
	waitTimeout = 15 * time.Second
	// dropTimeout is how long to wait before a packet counts as dropped.
	dropTimeout = 200 * time.Millisecond
)

// methods are the kinds of request: two of HTTP, and a datagram.
var methods = []string{"GET", "POST", "UDP"}

// machine is a network namespace.
type machine struct {
	testing.TB
	name, ip string
	path     string   // empty for the host
	received sync.Map // the datagrams that its servers got
}

// inside calls do on a thread in the namespace. Sockets and processes that it makes stay there.
func (m *machine) inside(do func() error) error {
	if m.path == "" {
		return do()
	}
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		home, homeErr := netns.Get()
		there, err := netns.GetFromPath(m.path)
		err = errors.Join(homeErr, err)
		if err == nil {
			err = netns.Set(there)
		}
		if err == nil {
			err = do()
		}
		if netns.Set(home) == nil {
			runtime.UnlockOSThread()
		}
		done <- errors.Join(err, home.Close(), there.Close())
	}()
	return <-done
}

func (m *machine) sh(script string) string {
	m.Helper()
	var output []byte
	err := m.inside(func() (err error) {
		output, err = exec.Command("sh", "-c", "PATH=$PATH:/usr/sbin:/sbin; "+script).CombinedOutput()
		return err
	})
	if err != nil {
		m.Fatalf("%s on %s: %v\n%s", script, m.name, err, output)
	}
	return string(output)
}

func (m *machine) set(setting, value string) {
	m.Helper()
	must(m, m.inside(func() error { return os.WriteFile("/proc/sys/net/"+setting, []byte(value), 0) }))
}

// serve answers every kind of request with its name, the client's address and what the client sent.
func (m *machine) serve(address string) {
	m.Helper()
	var tcp net.Listener
	var udp net.PacketConn
	must(m, m.inside(func() (err error) {
		tcp, err = net.Listen("tcp4", address)
		if err == nil {
			udp, err = net.ListenPacket("udp4", address)
		}
		return err
	}))
	reply := func(client string, sent []byte) []byte {
		ip, _, _ := net.SplitHostPort(client)
		return fmt.Appendf(nil, "%s %s %s", m.name, ip, sent)
	}
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = w.Write(reply(r.RemoteAddr, body))
	})}
	var running sync.WaitGroup
	running.Go(func() { _ = server.Serve(tcp) })
	running.Go(func() {
		for buffer := make([]byte, 1500); ; {
			size, client, err := udp.ReadFrom(buffer)
			if err != nil {
				return
			}
			m.received.Store(string(buffer[:size]), true)
			_, _ = udp.WriteTo(reply(client.String(), buffer[:size]), client)
		}
	})
	m.Cleanup(func() {
		must(m, errors.Join(server.Close(), udp.Close()))
		running.Wait()
	})
}

// connection is a TCP connection or a UDP flow.
type connection struct {
	net.Conn
	method string
}

type answer struct{ server, client string }

func (m *machine) dial(method, address string, limit time.Duration) (c connection, err error) {
	kind := "tcp4"
	c.method = method
	if method == "UDP" {
		kind = "udp4"
	}
	err = m.inside(func() (err error) {
		c.Conn, err = net.DialTimeout(kind, address, limit)
		return err
	})
	return c, err
}

// connect opens a connection that lasts until the test ends.
func (m *machine) connect(method, address string) connection {
	m.Helper()
	c, err := m.dial(method, address, waitTimeout)
	must(m, err)
	m.Cleanup(func() { _ = c.Close() })
	return c
}

// request never tries again, so a lost request shows.
func (c connection) request(limit time.Duration) (answer, error) {
	sent := map[string]string{"POST": strings.Repeat("body", 2000), "UDP": "datagram"}[c.method]
	request := sent
	if c.method != "UDP" {
		request = fmt.Sprintf("%s / HTTP/1.1\r\nHost: test\r\nContent-Length: %d\r\n\r\n%s", c.method, len(sent), sent)
	}
	_ = c.SetDeadline(time.Now().Add(limit))
	if _, err := io.WriteString(c, request); err != nil {
		return answer{}, err
	}
	reply, err := c.read()
	if err != nil {
		return answer{}, err
	}
	parts := strings.SplitN(string(reply), " ", 3)
	if len(parts) != 3 || parts[2] != sent {
		return answer{}, fmt.Errorf("the reply %.60q lacks what was sent", reply)
	}
	return answer{parts[0], parts[1]}, nil
}

func (c connection) read() ([]byte, error) {
	if c.method == "UDP" {
		buffer := make([]byte, 1500)
		size, err := c.Read(buffer)
		return buffer[:size], err
	}
	response, err := http.ReadResponse(bufio.NewReader(c), nil)
	if err != nil {
		return nil, err
	}
	return io.ReadAll(response.Body)
}

func (c connection) want(server *machine) {
	server.Helper()
	if got, err := c.request(waitTimeout); err != nil || got.server != server.name {
		server.Errorf("the open %s connection to %s got %v, %v; want %s", c.method, c.RemoteAddr(), got, err, server.name)
	}
}

func (m *machine) request(method, address string, limit time.Duration) (answer, error) {
	c, err := m.dial(method, address, limit)
	if err != nil {
		return answer{}, err
	}
	defer func() { _ = c.Close() }()
	return c.request(limit)
}

// server sends one request, and returns the name of the machine that answered.
func (m *machine) server(address string) string {
	m.Helper()
	got, err := m.request("GET", address, waitTimeout)
	must(m, err)
	return got.server
}

// reaches wants an answer from a server to every kind of request, and returns the address that it saw.
func (m *machine) reaches(address string, server *machine) (client string) {
	m.Helper()
	for _, method := range methods {
		got, err := m.request(method, address, waitTimeout)
		client = got.client
		if err != nil || got.server != server.name {
			m.Fatalf("%s from %s to %s got %v, %v; want %s", method, m.name, address, got, err, server.name)
		}
	}
	return client
}

func (m *machine) eventuallyReaches(address string, server *machine) {
	m.Helper()
	eventually(m, m.name+" to reach "+address, func() bool {
		_, err := m.request("GET", address, dropTimeout)
		return err == nil
	})
	m.reaches(address, server)
}

// isRefused wants an error from the network, and not a timeout. The host's own datagram fails as it is sent.
func (m *machine) isRefused(address string) {
	m.Helper()
	for _, method := range methods {
		got, err := m.request(method, address, waitTimeout)
		if !errors.Is(err, syscall.ECONNREFUSED) && (method != "UDP" || !errors.Is(err, syscall.EPERM)) {
			m.Fatalf("%s from %s to %s got %v, %v; want a refusal", method, m.name, address, got, err)
		}
	}
}

// delivers reports whether a datagram arrives at a server, whatever becomes of the answer.
func (m *machine) delivers(address string, server *machine, limit time.Duration) bool {
	m.Helper()
	c := m.connect("UDP", address)
	mark := fmt.Sprint(c.LocalAddr(), address, time.Now().UnixNano())
	_, err := io.WriteString(c, mark)
	must(m, err)
	for deadline := time.Now().Add(limit); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		if _, received := server.received.Load(mark); received {
			return true
		}
	}
	return false
}

// cannotReach wants no connection to be made, and no datagram to arrive.
func (m *machine) cannotReach(address string, server *machine) {
	m.Helper()
	var connecting sync.WaitGroup
	defer connecting.Wait()
	connecting.Go(func() {
		if got, err := m.request("GET", address, dropTimeout); err == nil {
			m.Errorf("%s connected to %s: %v", m.name, address, got)
		}
	})
	if m.delivers(address, server, dropTimeout) {
		m.Errorf("a datagram from %s to %s reached %s", m.name, address, server.name)
	}
}
