package proxy

import (
	"errors"
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

// socket is a TCP connection to a pod. It asks the kernel what the pod can have seen.
type socket struct {
	net.Conn
	raw syscall.RawConn
	// written counts the bytes of the current request.
	written int64

	peek  func(fd uintptr) // made once, since it is called for every request
	quiet bool
}

func newSocket(conn *net.TCPConn) *socket {
	raw, _ := conn.SyscallConn() // it fails only on a nil connection
	s := &socket{Conn: conn, raw: raw}
	var one [1]byte
	s.peek = func(fd uintptr) {
		_, err := unix.Read(int(fd), one[:]) // Go's sockets do not block
		s.quiet = errors.Is(err, unix.EAGAIN)
	}
	return s
}

func (s *socket) Write(p []byte) (int, error) {
	n, err := s.Conn.Write(p)
	s.written += int64(n)
	return n, err
}

func (s *socket) CloseWrite() error { return s.Conn.(*net.TCPConn).CloseWrite() }

// isQuiet reports whether an idle connection is open and has nothing to read. If not, it is of no further use.
func (s *socket) isQuiet() bool { return s.raw.Control(s.peek) == nil && s.quiet }

// noneAcknowledged reports whether the pod's kernel has acknowledged none of the current request.
//
// A FIN acknowledges all that has arrived before it. So after an EOF this proves that the pod had closed the connection
// before the request came. After a reset it proves nothing.
func (s *socket) noneAcknowledged() (none bool) {
	_ = s.raw.Control(func(fd uintptr) {
		unacknowledged, err := unix.IoctlGetInt(int(fd), unix.SIOCOUTQ)
		none = err == nil && int64(unacknowledged) >= s.written
	})
	return none
}
