package subprocess

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"berth/internal/sleep"
)

// The methods in this file are called with the Process's lock held.

// deliver sends a change to a subprocess that is started. A new connection brings it every change.
func (p *Process[S]) deliver(ctx context.Context, send func(context.Context) error) error {
	if p.conn != nil {
		err := send(ctx)
		if !errors.Is(err, ErrNotRunning) {
			return err
		}
	}
	if !p.Started() {
		return nil
	}
	return p.connect(ctx)
}

func (p *Process[S]) sendState(ctx context.Context) error {
	if p.state == nil {
		return nil
	}
	body, err := json.Marshal(p.state)
	if err != nil {
		return err
	}
	return p.request(ctx, message{Method: methodState, Body: body})
}

func (p *Process[S]) sendSockets(ctx context.Context) error {
	sockets, fds := p.sockets.list()
	body, err := json.Marshal(sockets)
	if err != nil {
		return err
	}
	return p.request(ctx, message{Method: methodSockets, Body: body, fds: fds})
}

// request makes a request whose loss would leave the subprocess out of date. So it then has Run connect anew.
func (p *Process[S]) request(ctx context.Context, request message) error {
	conn, _, err := openOrKill(ctx, p.folder().control(), request, requestTimeout)
	if err == nil {
		return conn.Close()
	}
	if errors.Is(err, ErrNotRunning) || ctx.Err() != nil {
		p.disconnect()
	}
	return fmt.Errorf("the %s: %w", p.name, err)
}

// connect finds, starts or replaces the subprocess, and brings it up to date.
func (p *Process[S]) connect(ctx context.Context) error {
	if p.conn != nil {
		return nil
	}
	conn, err := p.find(ctx)
	if err != nil {
		p.wake()
		return fmt.Errorf("cannot start the %s: %w", p.name, err)
	}
	p.conn = conn
	p.watching.Go(func() {
		_, _ = io.Copy(io.Discard, conn) // until either side closes it
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.conn == conn {
			p.disconnect()
		}
	})
	return errors.Join(p.sendState(ctx), p.sendSockets(ctx))
}

func (p *Process[S]) disconnect() {
	if p.conn != nil {
		_ = p.conn.Close()
		p.conn = nil
	}
	p.wake()
}

func (p *Process[S]) wake() {
	select {
	case p.lost <- struct{}{}:
	default:
	}
}

// find returns a connection to a subprocess of this binary.
func (p *Process[S]) find(ctx context.Context) (*net.UnixConn, error) {
	build, err := currentBuild()
	if err != nil {
		return nil, err
	}
	if err := p.folder().write(p.folder().build(), []byte(build)); err != nil {
		return nil, err
	}
	var launched, first time.Time
	for {
		conn, err := p.greet(ctx, build)
		if !errors.Is(err, ErrNotRunning) {
			return conn, err
		}
		if first.IsZero() {
			first = time.Now()
		}
		if time.Since(first) > requestTimeout {
			return nil, fmt.Errorf("it does not answer; see %s", p.host.whereLogged(p.name))
		}
		if time.Since(launched) > launchInterval {
			launched = time.Now()
			if err := p.host.launch(ctx, p.name); err != nil {
				return nil, err
			}
		}
		if !sleep.For(ctx, 5*time.Millisecond) {
			return nil, ctx.Err()
		}
	}
}

// greet connects to the subprocess and takes copies of its sockets. It stops one of another build.
func (p *Process[S]) greet(ctx context.Context, build string) (*net.UnixConn, error) {
	conn, reply, err := openOrKill(ctx, p.folder().control(), message{Method: methodHello}, requestTimeout)
	if err != nil {
		return nil, err
	}
	var found hello
	err = json.Unmarshal(reply.Body, &found)
	if p.ownSockets {
		found.Sockets = nil
	}
	p.sockets.add(found.Sockets, reply.fds)
	if err == nil && found.Build == build {
		return conn, nil
	}
	_ = conn.Close()
	if err := p.folder().stop(ctx); err != nil {
		return nil, err
	}
	return nil, ErrNotRunning
}
