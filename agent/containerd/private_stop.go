package containerd

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"
	"time"
)

// Stop stops the private containerd if it is running, and waits for its exit. Its containers would keep running.
func (p Private) Stop(ctx context.Context) error {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: p.Address()})
	if err != nil {
		return nil // it is not running
	}
	defer func() { _ = conn.Close() }()
	pid, err := peerOf(conn)
	if err != nil {
		return err
	}
	if pid <= 0 {
		return errors.New("it runs in another process namespace")
	}
	if err := errors.Join(conn.Close(), syscall.Kill(int(pid), syscall.SIGTERM)); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, longTimeout)
	defer cancel()
	for exe := fmt.Sprintf("/proc/%d/exe", pid); ; time.Sleep(20 * time.Millisecond) {
		if _, err := os.Readlink(exe); err != nil { // a process that waits to be reaped has none
			return nil // it has gone
		}
		if ctx.Err() != nil {
			return fmt.Errorf("process %d has not ended: %w", pid, ctx.Err())
		}
	}
}
