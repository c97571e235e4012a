package proxy

import (
	"net"

	"golang.org/x/sys/unix"
)

// socket is a TCP connection to a pod. It asks the kernel what the pod can have seen.
type socket struct {
	*rawConn
	// written counts the bytes of the current request.
	written int64

	peek  func(fd uintptr) // made once, since it is called for every request
	quiet bool
}

func newSocket(conn *net.TCPConn) *socket {
	s := &socket{rawConn: newRawConn(conn)}
	oneByte := &transfer{trap: unix.SYS_READ, buffer: make([]byte, 1)}
	s.peek = func(fd uintptr) { s.quiet = !oneByte.call(fd) }
	return s
}

func (s *socket) Write(p []byte) (int, error) {
	n, err := s.rawConn.Write(p)
	s.written += int64(n)
	return n, err
}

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
