package subprocess

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"golang.org/x/sys/unix"
)

// open makes a request, and leaves its connection open if it succeeds.
func open(ctx context.Context, socket string, request message) (*net.UnixConn, message, error) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
	if err != nil {
		return nil, message{}, fmt.Errorf("%w: %w", ErrNotRunning, err)
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	var reply message
	err = send(conn, request)
	if err == nil {
		reply, err = receive(conn)
	}
	switch {
	case !stop():
		err = ctx.Err()
	case err != nil:
		err = fmt.Errorf("%w: %w", ErrNotRunning, err)
	case reply.Error != "":
		err = errors.New(reply.Error)
	default:
		return conn, reply, nil
	}
	closeAll(reply.fds)
	_ = conn.Close()
	return nil, message{}, err
}

// openOrKill is open for a request that needs no waiting. A subprocess that does not answer it is hung, and is killed.
func openOrKill(
	ctx context.Context, socket string, request message, timeout time.Duration,
) (*net.UnixConn, message, error) {
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	conn, reply, err := open(limited, socket, request)
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		err = errors.Join(fmt.Errorf("%w: it was hung", ErrNotRunning), kill(socket))
	}
	return conn, reply, err
}

// kill kills the process that listens on a socket.
func kill(socket string) error {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }()
	if err := unix.Connect(fd, &unix.SockaddrUnix{Name: socket}); err != nil {
		return err
	}
	peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return err
	}
	if peer.Pid <= 0 {
		return errors.New("it runs in another process namespace")
	}
	return unix.Kill(int(peer.Pid), unix.SIGKILL)
}
