package stdio

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"berth/agent/internal/crilog"
	"berth/agent/internal/subprocess"
	"berth/internal/sleep"
)

// replyTimeout is how long the relay may take over a request before the agent asks whether it hangs.
const replyTimeout = 2 * flushTimeout

// Relay is the agent's side of the process that has the Server.
type Relay interface {
	subprocess.Callee
	Start(ctx context.Context) error
	Recheck()
	Dir() string
}

// Client is the agent's side.
type Client struct {
	relay  Relay
	folder folder
	logDir string

	opened chan struct{} // says "the relay runs"

	mu         sync.Mutex
	containers map[string]*held
}

// held is what the agent has of a container's output.
type held struct {
	// fds are the FIFOs, which it never reads. As os.Files they would wake it for each line.
	fds     []int
	flushed bool
}

// NewClient takes over the containers of the agent before. New logs go under logDir, and all keep limit bytes.
func NewClient(ctx context.Context, relay Relay, logDir string, limit int64) (*Client, error) {
	c := &Client{
		relay:      relay,
		folder:     folderIn(relay.Dir()),
		logDir:     logDir,
		opened:     make(chan struct{}, 1),
		containers: map[string]*held{},
	}
	if err := os.MkdirAll(string(c.folder), 0o700); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(string(c.folder))
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		_ = c.hold(entry.Name()) // a container that was being made is made anew
	}
	_ = os.WriteFile(c.folder.limit(), strconv.AppendInt(nil, limit, 10), 0o600) // a full /run must not stop the agent
	ctx, cancel := context.WithTimeout(ctx, replyTimeout)
	defer cancel()
	_, _ = limitMethod.Call(ctx, relay, none{}) // a relay that starts reads the file by itself
	return c, nil
}

func (c *Client) hold(id string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	h := &held{}
	c.containers[id] = h
	for _, stream := range streams {
		fd, err := unix.Open(c.folder.fifo(id, stream), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		if err != nil {
			return os.NewSyscallError("open", err)
		}
		h.fds = append(h.fds, fd)
	}
	return nil
}

// IDs lists the containers that have been opened and not removed.
func (c *Client) IDs() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(c.containers))
}

// Has reports whether a container's output goes through the relay.
func (c *Client) Has(id string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.containers[id] != nil
}

// Open makes a container's log, under the client's folder for logs, and returns the FIFOs for its shim. The relay is
// draining them. A failure may leave parts for Remove.
func (c *Client) Open(ctx context.Context, id string, log crilog.Location) (stdout, stderr string, err error) {
	log.Dir = c.logDir
	_ = log.Create() // a full disk must not keep the container from running; the relay tries again, and reports it
	err = os.Mkdir(c.folder.container(id), 0o700)
	for _, stream := range streams {
		err = errors.Join(err,
			os.NewSyscallError("mkfifo", unix.Mkfifo(c.folder.fifo(id, stream), 0o600)),
			os.WriteFile(c.folder.spool(id, stream), nil, 0o600))
	}
	if err := errors.Join(err, c.hold(id)); err != nil {
		return "", "", fmt.Errorf("making the pipes for the log: %w", err)
	}
	location, _ := json.Marshal(log) // strings and a number cannot fail
	if err := os.WriteFile(c.folder.location(id), location, 0o600); err != nil {
		return "", "", err
	}
	if err := c.call(ctx, followMethod, id); err != nil {
		return "", "", err
	}
	select {
	case c.opened <- struct{}{}:
	default:
	}
	return c.folder.fifo(id, crilog.Stdout), c.folder.fifo(id, crilog.Stderr), nil
}

// call makes a request that may be repeated, and does that until a relay answers.
func (c *Client) call(ctx context.Context, method subprocess.Method[string, none], id string) error {
	for {
		if err := c.relay.Start(ctx); err != nil && !errors.Is(err, subprocess.ErrNotRunning) {
			return err
		}
		attempt, cancel := context.WithTimeout(ctx, replyTimeout)
		_, err := method.Call(attempt, c.relay, id)
		cancel()
		if errors.Is(err, context.DeadlineExceeded) {
			c.relay.Recheck()
		} else if !errors.Is(err, subprocess.ErrNotRunning) {
			return err
		}
		if !sleep.For(ctx, 10*time.Millisecond) {
			return fmt.Errorf("the relay: %w", err)
		}
	}
}

// Flush returns once all that a container has printed is in its log. The container must have exited.
func (c *Client) Flush(ctx context.Context, id string) error {
	c.mu.Lock()
	h := c.containers[id]
	done := h == nil || h.flushed
	c.mu.Unlock()
	if done {
		return nil
	}
	err := c.call(ctx, flushMethod, id)
	c.mu.Lock()
	defer c.mu.Unlock()
	h.flushed = err == nil
	return err
}

// Remove removes a container's FIFOs. Its log stays.
func (c *Client) Remove(ctx context.Context, id string) error {
	if !c.Has(id) {
		return nil
	}
	if err := os.RemoveAll(c.folder.container(id)); err != nil {
		return err
	}
	if _, err := forgetMethod.Call(ctx, c.relay, id); err != nil && !errors.Is(err, subprocess.ErrNotRunning) {
		return err
	}
	c.release(id)
	return nil
}

func (c *Client) release(id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if h := c.containers[id]; h != nil {
		for _, fd := range h.fds {
			_ = unix.Close(fd)
		}
	}
	delete(c.containers, id)
}

// Close leaves the FIFOs to the relay.
func (c *Client) Close() {
	for _, id := range c.IDs() {
		c.release(id)
	}
}

// Watch reports a log that drops lines, with the reason, or "" when none does. It returns when ctx ends.
func (c *Client) Watch(ctx context.Context, report func(problem string)) {
	for known := ""; ; {
		problem, err := problemMethod.Call(ctx, c.relay, known)
		if problem != known {
			known = problem
			report(problem)
		}
		if err == nil {
			continue
		}
		var restarted <-chan time.Time
		if len(c.IDs()) > 0 {
			restarted = time.After(time.Second)
		}
		select {
		case <-ctx.Done():
			return
		case <-c.opened:
		case <-restarted:
		}
	}
}
