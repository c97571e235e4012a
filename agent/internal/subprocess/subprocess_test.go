package subprocess

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.uber.org/zap"

	"berth/internal/sleep"
)

const name = "greeter"

type greeting struct{ Text string }

type identity struct {
	PID, UID int
	Text     string
	Address  string
}

// longFarewell makes a subprocess drain for ever.
var longFarewell = greeting{"farewell"}

var identify = Method[struct{}, identity]("identify")

// TestMain is also the subprocess, which sends its greeting to each client.
func TestMain(m *testing.M) {
	if len(os.Args) != 3 || os.Args[1] != name {
		os.Exit(m.Run())
	}
	var mu sync.Mutex
	var greeters sync.WaitGroup
	me := identity{PID: os.Getpid()}
	current := func() identity {
		mu.Lock()
		defer mu.Unlock()
		me.UID = os.Getuid()
		return me
	}
	server := Server[greeting]{
		Log: zap.NewNop(),
		Update: func(state greeting) error {
			mu.Lock()
			defer mu.Unlock()
			if state.Text == "" {
				return errors.New("nothing to say")
			}
			me.Text = state.Text
			return nil
		},
		Patch: func(state, patch greeting) greeting { // it replaces the first letters
			return greeting{patch.Text + state.Text[len(patch.Text):]}
		},
		Listen: func(_ Socket, file *os.File) (io.Closer, error) {
			listener, err := net.FileListener(file)
			mu.Lock()
			defer mu.Unlock()
			me.Address = listener.Addr().String()
			greeters.Go(func() {
				for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
					_, _ = io.WriteString(conn, current().Text)
					_ = conn.Close()
				}
			})
			return listener, err
		},
		Drain: func(ctx context.Context) {
			if current().Text == longFarewell.Text {
				<-ctx.Done()
			}
		},
		Handlers: []Handler{
			identify.Handle(func(context.Context, struct{}, []*os.File) (identity, error) { return current(), nil }),
		},
	}
	if os.Getuid() == 0 {
		server.ID = 65534
	}
	if err := server.Serve(context.Background(), os.Args[2]); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
	greeters.Wait()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newHost(t *testing.T) Host {
	dir, err := os.MkdirTemp("", "") // a socket's path must be short
	must(t, err)
	host := Host{RunDir: dir, LogDir: dir}
	t.Cleanup(func() { must(t, errors.Join(RemoveAll(context.Background(), host), os.RemoveAll(dir))) })
	return host
}

// startAgent returns an agent's side, and a function that ends that agent.
func startAgent(t *testing.T, host Host) (*Process[greeting], func()) {
	p := New[greeting](host, name)
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { p.Run(ctx, func(error) {}) })
	t.Cleanup(running.Wait)
	return p, func() {
		cancel()
		running.Wait()
	}
}

// successorOf waits for a subprocess that is another than the given one, and has its socket.
func successorOf(t *testing.T, p *Process[greeting], before identity) identity {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		now, err := identify.Call(t.Context(), p, struct{}{})
		if err == nil && now.PID != before.PID && now.Address != "" {
			return now
		}
	}
	t.Fatal("no new subprocess answers")
	return identity{}
}

func greetingAt(address string) string {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return err.Error()
	}
	defer func() { _ = conn.Close() }()
	text, _ := io.ReadAll(conn)
	return string(text)
}

var anyPort = Socket{"tcp", "127.0.0.1:0"}

func startGreeter(t *testing.T, p *Process[greeting]) identity {
	must(t, p.Set(t.Context(), greeting{"hello"}))
	_, err := p.Listen(t.Context(), anyPort)
	must(t, err)
	if _, err := identify.Call(t.Context(), p, struct{}{}); !errors.Is(err, ErrNotRunning) {
		t.Fatalf("before Start, a call returns %v", err)
	}
	must(t, p.Start(t.Context()))
	return successorOf(t, p, identity{})
}

func TestASubprocessServesWhatItIsGivenUntilItIsStopped(t *testing.T) {
	t.Parallel()
	p, _ := startAgent(t, newHost(t))
	first := startGreeter(t, p)
	if first.UID == 0 {
		t.Error("it runs as root")
	}
	long := strings.Repeat("long ", 1<<18)
	must(t, p.Set(t.Context(), greeting{long}))
	if greetingAt(first.Address) != long {
		t.Error("Set returned before the state was applied")
	}
	if err := p.Set(t.Context(), greeting{}); err == nil || !strings.Contains(err.Error(), "nothing to say") {
		t.Errorf("a refused state returns %v", err)
	}
	taken := Socket{"tcp", first.Address}
	failed, err := p.Listen(t.Context(), anyPort, taken)
	if err != nil || len(failed) != 1 || !errors.Is(failed[taken], syscall.EADDRINUSE) {
		t.Errorf("listening on a port that is taken returns %v, %v", failed, err)
	}
	must(t, p.Stop(t.Context()))
	if _, err := identify.Call(t.Context(), p, struct{}{}); !errors.Is(err, ErrNotRunning) || p.Started() {
		t.Errorf("after Stop, a call returns %v", err)
	}
}

func TestASubprocessOutlivesTheAgentAndIsRestartedWithItsLastState(t *testing.T) {
	t.Parallel()
	host := newHost(t)
	p, endAgent := startAgent(t, host)
	first := startGreeter(t, p)
	endAgent()
	if got := greetingAt(first.Address); got != "hello" {
		t.Fatalf("without an agent, a client gets %q", got)
	}
	p, _ = startAgent(t, host)
	_, err := p.Listen(t.Context(), anyPort)
	must(t, err)
	if found := successorOf(t, p, identity{}); found != first {
		t.Fatalf("the next agent finds %v, not %v", found, first)
	}
	must(t, syscall.Kill(first.PID, syscall.SIGKILL))
	if next := successorOf(t, p, first); next.Address != first.Address || greetingAt(first.Address) != "hello" {
		t.Errorf("%v is restarted as %v", first, next)
	}
}

func TestASubprocessIsRestartedWithItsSocketsWhileTheAgentIsDown(t *testing.T) {
	t.Parallel()
	host := newHost(t)
	p, endAgent := startAgent(t, host)
	last := startGreeter(t, p)
	endAgent()
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGABRT} {
		must(t, syscall.Kill(last.PID, signal))
		for syscall.Kill(last.PID, 0) == nil {
			time.Sleep(time.Millisecond)
		}
		if got := greetingAt(last.Address); got != "hello" {
			t.Fatalf("after the signal %q, a client gets %q", signal, got)
		}
		last = successorOf(t, p, last)
	}
	p, _ = startAgent(t, host)
	_, err := p.Listen(t.Context())
	must(t, err)
	if got := greetingAt(last.Address); !strings.Contains(got, "refused") {
		t.Errorf("after its socket is taken away, a client gets %q", got)
	}
}

func TestOnlyACrashIsRestarted(t *testing.T) {
	t.Parallel()
	for code, want := range map[string]string{"0": "ran\n", "1": "ran\n", "127": "ran\n", "2": "ran\nran\n"} {
		const failOnce = `echo ran; test -e "$0" && exit 0; : >"$0"; exit "$1"`
		got, _ := exec.Command("/bin/sh", "-c", restartLoop, "/bin/sh", "-c", failOnce, t.TempDir()+"/ran", code).Output()
		if string(got) != want {
			t.Errorf("a command that exits with %s prints %q, want %q", code, got, want)
		}
	}
}

func TestAnUpgradeRefusesNoConnection(t *testing.T) {
	t.Parallel()
	host := newHost(t)
	old := New[greeting](host, name)
	must(t, old.Set(t.Context(), greeting{"hello"}))
	_, err := old.Listen(t.Context(), anyPort)
	must(t, err)
	must(t, old.folder().write(old.folder().build(), []byte("another binary")))
	must(t, host.launch(t.Context(), name))
	for old.sendSockets(t.Context()) != nil {
		time.Sleep(5 * time.Millisecond)
	}
	old.close()
	first := successorOf(t, old, identity{})

	ctx, stop := context.WithCancel(t.Context())
	var client sync.WaitGroup
	defer client.Wait()
	defer stop()
	client.Go(func() {
		for sleep.For(ctx, time.Millisecond) {
			if got := greetingAt(first.Address); got != "hello" {
				t.Errorf("a client gets %q", got)
			}
		}
	})
	p, _ := startAgent(t, host)
	if next := successorOf(t, p, first); next.Address != first.Address {
		t.Errorf("%v is replaced by %v", first, next)
	}
}

func TestAPredecessorIsKilledOnlyIfItHangs(t *testing.T) {
	t.Parallel()
	p, _ := startAgent(t, newHost(t))
	old := startGreeter(t, p)
	must(t, p.Set(t.Context(), longFarewell))
	must(t, p.Stop(t.Context()))
	must(t, p.Start(t.Context()))
	next := successorOf(t, p, old)
	check := func(timeout time.Duration) (found bool) {
		found, err := identify.KillHungPredecessors(t.Context(), p, struct{}{}, timeout)
		must(t, err)
		return found
	}
	for range 2 { // the first call must have left it alive
		if !check(time.Minute) {
			t.Fatal("a predecessor that answers is not there")
		}
	}
	must(t, syscall.Kill(old.PID, syscall.SIGSTOP))
	for deadline := time.Now().Add(time.Minute); check(10 * time.Millisecond); {
		if time.Now().After(deadline) {
			_ = syscall.Kill(old.PID, syscall.SIGKILL)
			t.Fatal("a predecessor that hangs is still there")
		}
	}
	if now := successorOf(t, p, old); now != next {
		t.Errorf("its successor %v has become %v", next, now)
	}
}
