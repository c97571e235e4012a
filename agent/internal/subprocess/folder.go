package subprocess

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// folder holds the files of one subprocess. Only root may enter it.
type folder string

func (f folder) control() string { return filepath.Join(string(f), "control.sock") }
func (f folder) state() string   { return filepath.Join(string(f), "state.json") }

// lock is held by the process that serves.
func (f folder) lock() string { return filepath.Join(string(f), "lock") }

// build identifies the binary of the agent that last started the subprocess. It exists while that should run.
func (f folder) build() string { return filepath.Join(string(f), "build") }

// write replaces one of the folder's files, so that no reader sees a part of it.
func (f folder) write(path string, data []byte) error {
	if err := os.MkdirAll(string(f), 0o700); err != nil {
		return err
	}
	if err := os.WriteFile(path+".new", data, 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

// retire stops the subprocess, and keeps systemd and the next agent from starting it again.
func (f folder) retire(ctx context.Context) error {
	if err := os.Remove(f.build()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return f.stop(ctx)
}

func (f folder) stop(ctx context.Context) error {
	f.linkPredecessor()
	conn, _, err := f.openOrKill(ctx, message{Method: methodStop})
	if err == nil {
		return conn.Close()
	}
	if errors.Is(err, ErrNotRunning) {
		return nil
	}
	return err
}

// open makes a request, and leaves its connection open if it succeeds.
func (f folder) open(ctx context.Context, request message) (*net.UnixConn, message, error) {
	return open(ctx, f.control(), request)
}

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

// call makes a request, and returns the body of its reply.
func (f folder) call(ctx context.Context, request message) (json.RawMessage, error) {
	conn, reply, err := f.open(ctx, request)
	if err != nil {
		return nil, err
	}
	closeAll(reply.fds)
	return reply.Body, conn.Close()
}

// openOrKill is open for a request that needs no waiting. A subprocess that does not answer it is hung, and is killed.
func (f folder) openOrKill(ctx context.Context, request message) (*net.UnixConn, message, error) {
	limited, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	conn, reply, err := f.open(limited, request)
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		err = errors.Join(fmt.Errorf("%w: it was hung", ErrNotRunning), f.kill())
	}
	return conn, reply, err
}

// kill kills the process that listens on the control socket.
func (f folder) kill() error {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }()
	if err := unix.Connect(fd, &unix.SockaddrUnix{Name: f.control()}); err != nil {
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
