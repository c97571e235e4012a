package subprocess

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
)

// A predecessor is a process that has been stopped or replaced, and is still in its Server's Drain. The agent gives its
// control socket a second name before it stops it, so that it can be reached when a successor has taken the first.

const predecessorPrefix = "old-"

func (f folder) linkPredecessor() {
	// The name is no longer than the first, since a socket's path is limited. Without it, the stop goes ahead.
	_ = os.Link(f.control(), filepath.Join(string(f), predecessorPrefix+rand.Text()[:8]))
}

// CallPredecessors sends a request to each predecessor, and waits for the replies. One that ends first is no error.
func (m Method[Request, Reply]) CallPredecessors(ctx context.Context, of Callee, request Request) error {
	entries, err := os.ReadDir(string(of.folder()))
	err = ignore(err, fs.ErrNotExist)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), predecessorPrefix) {
			continue
		}
		body, marshalErr := json.Marshal(request)
		if marshalErr != nil {
			return marshalErr
		}
		path := filepath.Join(string(of.folder()), entry.Name())
		err = errors.Join(err, callPredecessor(ctx, path, message{Method: string(m), Body: body}))
	}
	return err
}

// callPredecessor asks twice, because the stop itself cuts short the requests that are under way.
func callPredecessor(ctx context.Context, path string, request message) error {
	for range 2 {
		conn, _, err := open(ctx, path, request)
		switch {
		case err == nil:
			return conn.Close()
		case errors.Is(err, syscall.ECONNREFUSED):
			return ignore(os.Remove(path), fs.ErrNotExist)
		case !errors.Is(err, ErrNotRunning):
			return err
		}
	}
	return nil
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
