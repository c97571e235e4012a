package proxy

import (
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// rawConn is a TCP connection that reads and writes without telling Go's scheduler, since neither call can block.
//
// A write to a pod does the receiver's part of TCP as well, which takes long enough for the runtime to treat it as a
// blocked call. It then hands the processor to another thread and keeps sysmon awake: a fifth of the proxy's time.
type rawConn struct {
	net.Conn
	raw         syscall.RawConn
	read, write transfer
}

// transfer is one direction of a connection. It holds the arguments of try, so that a call allocates nothing.
type transfer struct {
	mu     sync.Mutex
	trap   uintptr
	try    func(fd uintptr) (done bool)
	buffer []byte
	moved  int
	errno  syscall.Errno
}

func newRawConn(conn *net.TCPConn) *rawConn {
	raw, _ := conn.SyscallConn() // it fails only on a nil connection
	c := &rawConn{Conn: conn, raw: raw, read: transfer{trap: unix.SYS_READ}, write: transfer{trap: unix.SYS_WRITE}}
	c.read.try, c.write.try = c.read.call, c.write.call
	return c
}

func (t *transfer) call(fd uintptr) (done bool) {
	for t.errno = unix.EINTR; t.errno == unix.EINTR; {
		var moved uintptr
		moved, _, t.errno = syscall.RawSyscall(t.trap, fd, uintptr(unsafe.Pointer(&t.buffer[0])), uintptr(len(t.buffer)))
		t.moved = int(moved)
	}
	return t.errno != unix.EAGAIN
}

// do moves some of a buffer that is not empty. Its errors are like those of net.Conn, which net/http looks into.
func (t *transfer) do(op string, wait func(func(uintptr) bool) error, buffer []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.buffer = buffer
	err := wait(t.try)
	t.buffer = nil
	if opErr, ok := err.(*net.OpError); ok { //nolint:errorlint // it is not wrapped
		opErr.Op = op
	}
	if err != nil {
		return 0, err
	}
	if t.errno != 0 {
		return 0, &net.OpError{Op: op, Net: "tcp", Err: os.NewSyscallError(op, t.errno)}
	}
	return t.moved, nil
}

func (c *rawConn) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	n, err := c.read.do("read", c.raw.Read, p)
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return n, err
}

func (c *rawConn) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		var n int
		n, err = c.write.do("write", c.raw.Write, p[written:])
		written += n
	}
	return written, err
}

func (c *rawConn) CloseWrite() error { return c.Conn.(*net.TCPConn).CloseWrite() }
