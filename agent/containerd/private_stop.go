package containerd

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Stop stops the private containerd if it is running, and waits for its exit. Its containers would keep running.
func (p Private) Stop(ctx context.Context) error {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: p.Address()})
	if err != nil {
		return nil // it is not running
	}
	defer func() { _ = conn.Close() }()
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var peer *unix.Ucred
	controlErr := raw.Control(func(fd uintptr) {
		peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
	})
	if err := errors.Join(controlErr, err); err != nil {
		return err
	}
	if peer.Pid <= 0 {
		return errors.New("it runs in another process namespace")
	}
	if err := errors.Join(conn.Close(), syscall.Kill(int(peer.Pid), syscall.SIGTERM)); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, longTimeout)
	defer cancel()
	for exe := fmt.Sprintf("/proc/%d/exe", peer.Pid); ; time.Sleep(20 * time.Millisecond) {
		if _, err := os.Readlink(exe); err != nil { // a process that waits to be reaped has none
			return nil // it has gone
		}
		if ctx.Err() != nil {
			return fmt.Errorf("process %d has not ended: %w", peer.Pid, ctx.Err())
		}
	}
}
