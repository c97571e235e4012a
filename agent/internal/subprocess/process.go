// Package subprocess runs the processes that go on while the agent is down: the relay and the ingress.
//
// Each is the berth binary under a hidden command. The agent's side is a [Process], which starts it, finds it again,
// restarts it, and replaces one of another binary. The other side is a [Server], which decides nothing: it serves the
// last state and sockets that it was given. It is restarted with its sockets even while the agent is down: by systemd,
// as a transient service, or else by a shell.
package subprocess

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"berth/internal/sleep"
)

const (
	// requestTimeout bounds a start, and each request that Process itself makes.
	requestTimeout = 30 * time.Second
	// launchInterval is how long a process may take to answer before another is started.
	launchInterval = 3 * time.Second
	// A subprocess is restarted at once. If it dies again within maxBackoff, the delay doubles from minBackoff.
	minBackoff, maxBackoff = 50 * time.Millisecond, 5 * time.Second
)

// ErrNotRunning means that a subprocess is not there, or that it ended during the request.
var ErrNotRunning = errors.New("not running")

// Process is the agent's side of a subprocess whose state is an S, which travels as JSON.
// Its methods may be called from any goroutine, and before Run.
type Process[S any] struct {
	// ListenConfig opens the sockets. It may be set before the first call.
	ListenConfig net.ListenConfig
	// Within, if it is set, wraps the opening of each socket, to do that in another network namespace.
	Within func(socket Socket, open func() error) error

	host     Host
	name     string
	lost     chan struct{} // says "look again"
	watching sync.WaitGroup

	mu      sync.Mutex
	conn    *net.UnixConn // open while the subprocess is known to serve the current state and sockets
	state   *S            // nil until Set: a subprocess keeps what the agent before gave it
	sockets socketSet
	// ownSockets is false until Listen: a subprocess keeps the sockets that it has.
	ownSockets bool
	// patchRoom is how many more bytes of patches the state's file takes. It is 0 after a failure.
	patchRoom int
}

// New returns the subprocess that "berth NAME" runs. It starts nothing.
func New[S any](host Host, name string) *Process[S] {
	return &Process[S]{host: host, name: name, lost: make(chan struct{}, 1), sockets: socketSet{}}
}

func (p *Process[S]) folder() folder { return p.host.folder(p.name) }

// Dir is the subprocess's folder, which is its command's argument. RemoveAll deletes whatever is kept there.
func (p *Process[S]) Dir() string { return string(p.folder()) }

// Started reports whether the subprocess should run: this agent or one before has started it, and none has stopped it.
func (p *Process[S]) Started() bool {
	_, err := os.Stat(p.folder().build())
	return err == nil
}

// Start returns once the subprocess serves the current state and sockets. It is cheap if that is so already.
// Whatever it returns, Run keeps the subprocess running from then on.
func (p *Process[S]) Start(ctx context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.connect(ctx)
}

// Recheck is for a caller that has waited long for a reply. It has Run greet the subprocess again, and so restart
// one that hangs.
func (p *Process[S]) Recheck() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.disconnect()
}

// Stop ends the subprocess, if it runs. The state and the sockets are kept for the next Start.
func (p *Process[S]) Stop(ctx context.Context) error {
	return p.StopIf(ctx, func() bool { return true })
}

// StopIf is Stop if the subprocess is idle. No Start comes between that test and the stop.
func (p *Process[S]) StopIf(ctx context.Context, idle func() bool) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.Started() || !idle() {
		return nil
	}
	p.disconnect()
	return p.folder().retire(ctx)
}

// RemoveAll ends the subprocesses of a host that has no agent, and deletes their folders.
func RemoveAll(ctx context.Context, host Host) error {
	entries, err := os.ReadDir(host.parent())
	for _, entry := range entries {
		f := host.folder(entry.Name())
		if err := errors.Join(f.retire(ctx), f.stopPredecessors(ctx)); err != nil {
			return fmt.Errorf("stopping the %s: %w", entry.Name(), err)
		}
	}
	return errors.Join(ignore(err, os.ErrNotExist), os.RemoveAll(host.parent()))
}

// Set replaces the state. If the subprocess is started, Set returns once that has applied it, with Update's error.
// Even after an error, it is the state that the subprocess gets when it is restarted, so it must not be changed.
func (p *Process[S]) Set(ctx context.Context, state S) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.set(ctx, state)
}

func (p *Process[S]) set(ctx context.Context, state S) error {
	data, err := json.Marshal(state)
	if err != nil {
		return err
	}
	p.state = &state
	p.patchRoom = 0
	saveErr := p.folder().write(p.folder().state(), data)
	err = errors.Join(saveErr, p.deliver(ctx, func(ctx context.Context) error {
		return p.request(ctx, message{Method: methodState, Body: data})
	}))
	if err == nil {
		p.patchRoom = len(data)
	}
	return err
}

// Listen sets the sockets that the subprocess serves, and closes any others. One that is open already, here or in
// the subprocess, stays open. Those that cannot be opened are returned with their errors, and are tried again by
// the next call. If the subprocess is started, Listen returns once that serves the rest.
func (p *Process[S]) Listen(ctx context.Context, sockets ...Socket) (failed map[Socket]error, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.Started() { // it may have the sockets from the agent before
		err = p.connect(ctx)
	}
	if err != nil && p.conn == nil {
		return nil, err
	}
	p.ownSockets = true
	held := len(p.sockets)
	p.sockets.keepOnly(sockets)
	if len(p.sockets) < held { // a new one may need the port of an old one
		if err := p.deliver(ctx, p.sendSockets); err != nil {
			return nil, err
		}
	}
	failed = map[Socket]error{}
	for _, socket := range sockets {
		if p.sockets.has(socket) {
			continue
		}
		if err := p.open(ctx, socket); err != nil {
			failed[socket] = err
		}
	}
	return failed, p.deliver(ctx, p.sendSockets)
}

func (p *Process[S]) open(ctx context.Context, socket Socket) error {
	open := func() error {
		fd, err := socket.open(ctx, p.ListenConfig)
		if err == nil {
			p.sockets[socket] = fd
		}
		return err
	}
	if p.Within != nil {
		return p.Within(socket, open)
	}
	return open()
}

// Run keeps the subprocess running while it is started, until ctx ends. The subprocess runs on after that.
// report gets the reason why it does not run, or nil.
func (p *Process[S]) Run(ctx context.Context, report func(error)) {
	defer p.close()
	for backoff := time.Duration(0); ; backoff = min(max(2*backoff, minBackoff), maxBackoff) {
		err := p.restart(ctx)
		if ctx.Err() != nil {
			return
		}
		report(err)
		began := time.Now()
		if err == nil {
			select {
			case <-ctx.Done():
				return
			case <-p.lost:
			}
			if time.Since(began) > maxBackoff {
				backoff = 0
			}
		}
		if !sleep.For(ctx, backoff) {
			return
		}
	}
}

func (p *Process[S]) restart(ctx context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.Started() {
		return nil
	}
	return p.connect(ctx)
}

func (p *Process[S]) close() {
	p.mu.Lock()
	p.disconnect()
	p.sockets.keepOnly(nil)
	p.ownSockets = false
	p.mu.Unlock()
	p.watching.Wait()
}
