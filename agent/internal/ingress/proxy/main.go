package proxy

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"runtime/debug"
	"sync"
	"time"

	"github.com/coreos/go-systemd/v22/journal"
	"go.uber.org/zap"

	"berth/agent/internal/subprocess"
	"berth/internal/memlimit"
)

// Name is the hidden command that runs the ingress.
const Name = "ingress"

// The agent's requests.
const (
	// AwaitDrained takes a pod's UID.
	AwaitDrained subprocess.Method[string, struct{}] = "drained"
	// Update is for a process that has been replaced, and gets no state in the usual way.
	Update      subprocess.Method[State, struct{}]   = "update"
	ReadMetrics subprocess.Method[struct{}, Metrics] = "metrics"
)

const (
	// nobody is the user and the group that the process runs as.
	nobody = 65534
	// maxRetirement is how long a process that has been replaced goes on serving the connections that it has.
	maxRetirement = time.Hour
	// heapGrowth is GOGC. The live heap is small, so at Go's default a busy proxy would collect all the time.
	heapGrowth = 200
	// trimDelay is how long after the last client a burst's memory is given back.
	trimDelay = 2 * time.Second
)

// Main is the process's main function.
func Main(ctx context.Context, dir string, log *zap.Logger) error {
	debug.SetGCPercent(heapGrowth)
	priority := ""
	if toJournal, _ := journal.StdoutIsJournalStream(); toJournal {
		priority = "<6>" // info; a line without one counts as an error
	}
	p := New(State{}, newAsyncWriter(os.Stdout, priority))
	trim := time.AfterFunc(trimDelay, memlimit.Release)
	p.onIdle = func() { trim.Reset(trimDelay) }
	var updating sync.Mutex
	update := func(state State) error {
		updating.Lock()
		defer updating.Unlock()
		if state.Settings.MemoryLimit > 0 {
			debug.SetMemoryLimit(state.Settings.MemoryLimit)
		}
		p.Update(state)
		return nil
	}
	return subprocess.Server[State]{
		ID:     nobody,
		Log:    log,
		Update: update,
		Patch:  State.Patched,
		Listen: func(_ subprocess.Socket, file *os.File) (io.Closer, error) { return p.serveFile(file, log) },
		Drain: func(ctx context.Context) {
			ctx, cancel := context.WithTimeout(ctx, maxRetirement)
			defer cancel()
			p.Retire(ctx)
		},
		Handlers: []subprocess.Handler{
			AwaitDrained.Handle(func(ctx context.Context, pod string, _ []*os.File) (struct{}, error) {
				return struct{}{}, p.AwaitDrained(ctx, pod)
			}),
			Update.Handle(func(_ context.Context, state State, _ []*os.File) (struct{}, error) {
				return struct{}{}, update(state)
			}),
			ReadMetrics.Handle(func(context.Context, struct{}, []*os.File) (Metrics, error) { return p.Metrics(), nil }),
		},
	}.Serve(ctx, dir)
}

func (p *Proxy) serveFile(file *os.File, log *zap.Logger) (io.Closer, error) {
	listener, err := net.FileListener(file)
	if err != nil {
		return nil, err
	}
	go func() {
		if err := p.Serve(listener); !errors.Is(err, net.ErrClosed) {
			log.Panic("cannot accept connections", zap.Error(err)) // so that it is restarted
		}
	}()
	return listener, nil
}
