package subprocess

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"
)

// A predecessor is a process that has been stopped or replaced, and is still in its Server's Drain. The agent gives its
// control socket a second name before it stops it, so that it can be reached when a successor has taken the first.

const predecessorPrefix = "old-"

// predecessors returns the sockets of those that still run, and removes the others.
func (f folder) predecessors() (sockets []string) {
	entries, _ := os.ReadDir(string(f)) // without the folder there are none
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), predecessorPrefix) {
			continue
		}
		path := filepath.Join(string(f), entry.Name())
		conn, err := net.Dial("unix", path)
		if err == nil {
			_ = conn.Close()
			sockets = append(sockets, path)
		} else if errors.Is(err, syscall.ECONNREFUSED) {
			_ = os.Remove(path)
		}
	}
	return sockets
}

func (f folder) linkPredecessor() {
	f.predecessors() // only to clear away those that have ended
	// The name is no longer than the first, since a socket's path is limited. Without it, the stop goes ahead.
	_ = os.Link(f.control(), filepath.Join(string(f), predecessorPrefix+rand.Text()[:8]))
}

// CallPredecessors sends a request to each predecessor, and waits for the replies. One that ends first is no error.
func (m Method[Request, Reply]) CallPredecessors(ctx context.Context, of Callee, request Request) error {
	sockets := of.folder().predecessors()
	if len(sockets) == 0 {
		return nil
	}
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	return callEach(sockets, func(socket string) (*net.UnixConn, message, error) {
		return open(ctx, socket, message{Method: string(m), Body: body})
	})
}

// KillHungPredecessors sends each predecessor a request that needs no waiting, and kills those that do not answer in
// time. It reports whether there was any predecessor, hung or not.
func (m Method[Request, Reply]) KillHungPredecessors(
	ctx context.Context, of Callee, request Request, timeout time.Duration,
) (found bool, err error) {
	body, err := json.Marshal(request)
	if err != nil {
		return false, err
	}
	sockets := of.folder().predecessors()
	return len(sockets) > 0, callEach(sockets, func(socket string) (*net.UnixConn, message, error) {
		return openOrKill(ctx, socket, message{Method: string(m), Body: body}, timeout)
	})
}

// stopPredecessors ends their Drain.
func (f folder) stopPredecessors(ctx context.Context) error {
	return callEach(f.predecessors(), func(socket string) (*net.UnixConn, message, error) {
		return openOrKill(ctx, socket, message{Method: methodStop}, requestTimeout)
	})
}

func callEach(sockets []string, call func(socket string) (*net.UnixConn, message, error)) (failures error) {
	for _, socket := range sockets {
		conn, _, err := call(socket)
		if errors.Is(err, ErrNotRunning) { // the stop itself cuts short the requests that are under way
			conn, _, err = call(socket)
		}
		if err == nil {
			err = conn.Close()
		}
		failures = errors.Join(failures, ignore(err, ErrNotRunning))
	}
	return failures
}

// drain runs Drain, and answers the Handlers' requests meanwhile. control is a copy of the control socket.
func (s Server[S]) drain(ctx context.Context, control *os.File) error {
	listener, err := net.FileListener(control)
	if err != nil {
		return err
	}
	r := &running[S]{Server: s, stopped: true, released: make(chan struct{})}
	close(r.released)
	var answering sync.WaitGroup
	defer answering.Wait()
	defer func() { _ = listener.Close() }()
	ctx, r.cancel = context.WithCancel(ctx)
	defer r.cancel()
	answering.Go(func() { r.accept(ctx, listener.(*net.UnixListener), &answering) })
	s.Drain(ctx)
	return nil
}
