package subprocess

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"berth/internal/memlimit"
	"berth/internal/sleep"
)

// idleDelay is how long after the last request a burst of them counts as over.
const idleDelay = 3 * time.Second

// Server is the subprocess's own side. Its functions may be nil, and never run at the same time as each other.
type Server[S any] struct {
	// ID is the user and the group to run as, with no capability. With 0 the subprocess stays root.
	ID int
	// Start is called first, once the predecessor has let go.
	Start func() error
	// Update applies a state. It is called with the last state, if there is one, before any socket is served.
	Update func(state S) error
	// Patch returns a state with a patch applied. Only Process.Patch needs it.
	Patch func(state, patch S) S
	// Listen begins to serve a socket, through net.FileListener or net.FilePacketConn; file is closed after the call.
	// The closer is called when the socket is taken away, and before Stop.
	Listen func(socket Socket, file *os.File) (io.Closer, error)
	// Stop ends whatever a successor cannot do at the same time. The successor starts when it returns, so slow
	// work, such as draining connections, belongs in Drain.
	Stop func()
	// Drain runs last, beside the successor, which makes this process a predecessor: see Method.CallPredecessors.
	Drain func(context.Context)
	// ReleasesMemory gives back the memory of each burst of requests.
	ReleasesMemory bool
	// Handlers answer the agent's other requests.
	Handlers []Handler
	Log      *zap.Logger
}

// Serve serves until the agent stops or replaces the subprocess, or ctx ends. dir is the command's argument.
// Serve returns nil at once if this process is not needed. The process should then exit with 0, and after an error
// with 1, which only the agent restarts. Or else each of the agent's tries would leave one more that fails for ever.
func (s Server[S]) Serve(ctx context.Context, dir string) error {
	f := folder(dir)
	lock, err := os.OpenFile(f.lock(), os.O_CREATE, 0o600)
	if err != nil {
		return ignore(err, fs.ErrNotExist)
	}
	defer func() { _ = lock.Close() }()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return ignore(err, unix.EWOULDBLOCK)
	}
	if err := ignore(os.Remove(f.control()), fs.ErrNotExist); err != nil {
		return err
	}
	control, err := net.ListenUnix("unix", &net.UnixAddr{Name: f.control()})
	if err != nil {
		return err
	}
	control.SetUnlinkOnClose(false) // by then the name may be the successor's
	defer func() { _ = control.Close() }()
	// An agent removes this file and then sends a stop. It is read after the socket is open, so one of the two is seen.
	build, err := os.ReadFile(f.build())
	if err != nil {
		return ignore(err, fs.ErrNotExist)
	}
	r := &running[S]{Server: s, build: string(build), sockets: socketSet{}, serving: map[Socket]io.Closer{}}
	if err := r.start(f); err != nil {
		return err
	}
	kept, err := control.File() // for Drain
	if err != nil {
		return err
	}
	defer func() { _ = kept.Close() }()
	serving, cancel := context.WithCancel(ctx)
	r.cancel = cancel
	defer cancel()
	r.released = make(chan struct{})
	var answering sync.WaitGroup
	answering.Go(func() { r.accept(serving, control, &answering) })
	<-serving.Done()
	r.stop()
	err = errors.Join(lock.Close(), control.Close())
	close(r.released)
	answering.Wait()
	if s.Drain != nil {
		err = errors.Join(err, s.drain(ctx, kept))
	}
	return err
}

func ignore(err, harmless error) error {
	if errors.Is(err, harmless) {
		return nil
	}
	return err
}

// running is a Server that has the lock.
type running[S any] struct {
	Server[S]
	build    string
	cancel   context.CancelFunc
	released chan struct{} // closed when a successor may start

	mu      sync.Mutex
	stopped bool
	state   S
	sockets socketSet
	serving map[Socket]io.Closer
}

// start takes up where the process before ended.
func (r *running[S]) start(f folder) error {
	_ = os.WriteFile("/proc/self/comm", []byte("berth-"+filepath.Base(string(f))), 0) // only for ps and top
	state, stateErr := os.ReadFile(f.state())
	if r.ID != 0 {
		if err := dropPrivileges(r.ID); err != nil {
			return fmt.Errorf("cannot become user %d: %w", r.ID, err)
		}
	}
	if r.Start != nil {
		if err := r.Start(); err != nil {
			return err
		}
	}
	if stateErr == nil {
		stateErr = r.restore(state)
	}
	if err := errors.Join(ignore(stateErr, fs.ErrNotExist), r.restoreSockets()); err != nil {
		r.Log.Error("cannot restore all of the last state", zap.Error(err)) // the agent will send a new one
	}
	return nil
}

// restoreSockets serves those that were kept from the process before.
func (r *running[S]) restoreSockets() error {
	if !underShell() {
		return r.listen(storedInSystemd())
	}
	sockets, fds, err := storedInShell()
	return errors.Join(err, r.listen(sockets, fds))
}

func dropPrivileges(id int) error {
	_, _, errno := syscall.AllThreadsSyscall(unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1, 0)
	if errno != 0 && errno != syscall.ENOTSUP { // a build with cgo, which only the race detector needs
		return errno
	}
	return errors.Join(syscall.Setgroups(nil), syscall.Setgid(id), syscall.Setuid(id))
}

func (r *running[S]) stop() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stopped = true
	if err := errors.Join(r.listen(nil, nil), storeInShell(nil)); err != nil {
		r.Log.Warn("cannot close a socket", zap.Error(err))
	}
	if r.Stop != nil {
		r.Stop()
	}
}

func (r *running[S]) update(state S) error {
	r.state = state
	if r.Update == nil {
		return nil
	}
	return r.Update(state)
}

// listen serves these sockets and no others.
func (r *running[S]) listen(sockets []Socket, fds []int) (err error) {
	for socket, closer := range r.serving {
		if !slices.Contains(sockets, socket) {
			err = errors.Join(err, ignore(closer.Close(), net.ErrClosed), unstoreSocket(socket))
			delete(r.serving, socket)
		}
	}
	r.sockets.keepOnly(sockets)
	r.sockets.add(sockets, fds)
	for socket, fd := range r.sockets {
		if r.serving[socket] == nil && r.Listen != nil {
			err = errors.Join(err, r.serveSocket(socket, fd))
		}
	}
	return err
}

func (r *running[S]) serveSocket(socket Socket, fd int) error {
	copied, err := duplicate(fd)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(copied), socket.String())
	defer func() { _ = file.Close() }()
	closer, err := r.Listen(socket, file)
	if err != nil {
		return fmt.Errorf("serving %s: %w", socket, err)
	}
	r.serving[socket] = closer
	return storeSocket(socket, fd)
}

func (r *running[S]) accept(ctx context.Context, control *net.UnixListener, answering *sync.WaitGroup) {
	release := time.AfterFunc(idleDelay, func() {
		if r.ReleasesMemory {
			memlimit.Release()
		}
	})
	defer release.Stop()
	for {
		conn, err := control.AcceptUnix()
		if err == nil {
			release.Reset(idleDelay)
			answering.Go(func() { r.answer(ctx, conn) })
		} else if !sleep.For(ctx, 100*time.Millisecond) { // it may be out of descriptors
			return
		}
	}
}

// answer handles one connection. A request that a stop cuts short gets no reply, which reads as ErrNotRunning.
func (r *running[S]) answer(serving context.Context, conn *net.UnixConn) {
	var watching sync.WaitGroup
	defer watching.Wait()
	defer func() { _ = conn.Close() }()
	_ = conn.SetReadDeadline(time.Now().Add(requestTimeout))
	request, err := receive(conn)
	if err != nil {
		return
	}
	_ = conn.SetReadDeadline(time.Time{})
	ctx, cancel := context.WithCancel(serving)
	defer cancel()
	watching.Go(func() {
		_, _ = conn.Read(make([]byte, 1)) // it returns when the caller hangs up
		cancel()
	})

	var reply message
	switch request.Method {
	case methodHello:
		if r.greet(conn) == nil {
			<-ctx.Done()
		}
	case methodStop:
		r.cancel()
	case methodState, methodPatch, methodSockets:
		err = r.apply(request)
	default:
		reply.Body, err = r.handle(ctx, request)
	}
	if serving.Err() != nil {
		<-r.released // the caller may start a successor as soon as it hears
	}
	if request.Method == methodHello || err != nil && serving.Err() != nil || errors.Is(err, ErrNotRunning) {
		return
	}
	if err != nil {
		reply.Error = err.Error()
	}
	_ = send(conn, reply) // it fails only if the caller has gone
}

func (r *running[S]) greet(conn *net.UnixConn) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stopped {
		return ErrNotRunning
	}
	sockets, fds := r.sockets.list()
	body, err := json.Marshal(hello{Build: r.build, Sockets: sockets})
	if err != nil {
		return err
	}
	return send(conn, message{Body: body, fds: fds})
}

// apply takes a new state, a patch or new sockets.
func (r *running[S]) apply(request message) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stopped {
		closeAll(request.fds)
		return ErrNotRunning
	}
	if request.Method != methodSockets {
		var state S
		if err := json.Unmarshal(request.Body, &state); err != nil {
			return err
		}
		if request.Method == methodPatch {
			state = r.Patch(r.state, state)
		}
		return r.update(state)
	}
	var sockets []Socket
	if err := json.Unmarshal(request.Body, &sockets); err != nil {
		closeAll(request.fds)
		return err
	}
	err := r.listen(sockets, request.fds)
	return errors.Join(err, storeInShell(r.sockets))
}

func (r *running[S]) handle(ctx context.Context, request message) (json.RawMessage, error) {
	for _, handler := range r.Handlers {
		if handler.method == request.Method {
			return handler.handle(ctx, request)
		}
	}
	closeAll(request.fds)
	return nil, fmt.Errorf("there is no method %q", request.Method)
}
