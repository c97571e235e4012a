package stdio

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.uber.org/zap"

	"berth/agent/internal/crilog"
	"berth/agent/internal/subprocess"
	"berth/agent/logfile"
)

var pidMethod = subprocess.Method[none, int]("pid")

// TestMain is also the relay.
func TestMain(m *testing.M) {
	if len(os.Args) != 3 || os.Args[1] != "relay" {
		os.Exit(m.Run())
	}
	logs := NewServer(os.Args[2], zap.NewNop())
	pid := pidMethod.Handle(func(context.Context, none, []*os.File) (int, error) { return os.Getpid(), nil })
	server := subprocess.Server[none]{
		Start:    logs.Start,
		Stop:     logs.Stop,
		Handlers: append(logs.Handlers(), pid),
		Log:      zap.NewNop(),
	}
	if err := server.Serve(context.Background(), os.Args[2]); err != nil {
		panic(err)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// node has a relay and one container, whose shim is the test.
type node struct {
	*testing.T
	*Client
	process        *subprocess.Process[none]
	link           string
	stdout, stderr *os.File
}

const id = "container"

func newNode(t *testing.T) *node {
	t.Parallel()
	dir, err := os.MkdirTemp("", "") // a socket's path must be short
	must(t, err)
	host := subprocess.Host{RunDir: dir, LogDir: dir}
	n := &node{T: t, process: subprocess.New[none](host, "relay"), link: filepath.Join(dir, id+".log")}
	n.Client, err = NewClient(t.Context(), n.process, dir, 1<<30)
	must(t, err)
	t.Cleanup(func() {
		n.Close()
		must(t, errors.Join(subprocess.RemoveAll(context.Background(), host), os.RemoveAll(dir)))
	})
	stdout, stderr, err := n.Open(t.Context(), id, crilog.Location{Pod: "p", Container: "c", Link: n.link})
	must(t, err)
	n.stdout, err = os.OpenFile(stdout, os.O_RDWR, 0)
	must(t, err)
	n.stderr, err = os.OpenFile(stderr, os.O_RDWR, 0)
	must(t, err)
	return n
}

func (n *node) print(to *os.File, text string) {
	if _, err := to.WriteString(text); err != nil {
		n.Error(err)
	}
}

func (n *node) exit() { must(n.T, errors.Join(n.stdout.Close(), n.stderr.Close())) }

// relayPID starts the relay if necessary.
func (n *node) relayPID() int {
	must(n.T, n.call(n.Context(), followMethod, id))
	pid, err := pidMethod.Call(n.Context(), n.process, none{})
	must(n.T, err)
	return pid
}

func (n *node) killRelay(pid int) {
	must(n.T, syscall.Kill(pid, syscall.SIGKILL))
	for syscall.Kill(pid, 0) == nil {
		time.Sleep(time.Millisecond)
	}
}

func (n *node) log() string {
	must(n.T, n.Flush(n.Context(), id))
	log, err := logfile.Open(n.link)
	must(n.T, err)
	text, err := io.ReadAll(log)
	must(n.T, errors.Join(err, log.Close()))
	return string(text)
}

func TestAKilledRelayLosesAndRepeatsNoLine(t *testing.T) {
	n := newNode(t)
	ctx, stop := context.WithCancel(t.Context())
	var printing sync.WaitGroup
	var printed [2]bytes.Buffer
	for i, stream := range []*os.File{n.stdout, n.stderr} {
		printing.Go(func() {
			for line := 0; ctx.Err() == nil && printed[i].Len() < 20<<20; {
				var lines []byte
				for range 1000 {
					lines = fmt.Appendf(lines, "%d %060d\n", i, line)
					line++
				}
				printed[i].Write(lines)
				n.print(stream, string(lines))
			}
		})
	}
	for range 20 {
		n.killRelay(n.relayPID())
	}
	n.relayPID()
	stop()
	printing.Wait()
	n.exit()
	var logged [2]bytes.Buffer
	for line := range strings.Lines(n.log()) {
		logged[line[0]&1].WriteString(line)
	}
	for i := range printed {
		if logged[i].String() != printed[i].String() {
			t.Errorf("%s: %d bytes were printed, and %d logged", streams[i], printed[i].Len(), logged[i].Len())
		}
	}
}

func TestFloodsStayWithinTheLimitAndHoldUpNoNeighbour(t *testing.T) {
	n := newNode(t)
	const limit = 256 << 10
	next, err := NewClient(t.Context(), n.process, n.logDir, limit) // as after a change of the agent's settings
	must(t, err)
	defer next.Close()
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	var flooding sync.WaitGroup
	var floods []string
	for i := range writers + 1 {
		name := fmt.Sprint("flood", i)
		log := crilog.Location{Dir: n.logDir, Pod: name, Container: "c", Link: n.link + name}
		stdout, _, err := next.Open(t.Context(), name, log)
		must(t, err)
		fifo, err := os.OpenFile(stdout, os.O_RDWR, 0)
		must(t, err)
		lines := strings.Repeat("0123456789012345678901234567890123456789\n", 10_000)
		n.print(fifo, lines)
		flooding.Go(func() {
			for ctx.Err() == nil {
				n.print(fifo, lines)
			}
			_ = fifo.Close()
		})
		floods = append(floods, log.Path())
	}
	n.print(n.stdout, "quiet\n")
	for ctx.Err() == nil && logfile.End(n.link, 1, 100) != "quiet\n" {
		time.Sleep(time.Millisecond)
	}
	if ctx.Err() != nil {
		t.Error("the neighbour's line waits for the end of the floods")
	}
	stop()
	flooding.Wait()
	must(t, n.process.Stop(t.Context()))
	for _, path := range floods {
		if size := crilog.Size(path); size == 0 || size > limit {
			t.Errorf("%s has %d bytes", path, size)
		}
	}
}

func TestAWriteThatWasCutShortIsFinished(t *testing.T) {
	n := newNode(t)
	must(t, n.process.Stop(t.Context()))
	output := []byte("one\ntwo\nthr")
	s, err := openSpool(n.folder.spool(id, crilog.Stderr))
	must(t, err)
	_, err = s.file.WriteAt(output, headerSize)
	s.save(batch{To: 8, Time: 1})
	records, _ := crilog.Encode(nil, output, crilog.Stderr, time.Unix(0, 1), writeSize, false)
	must(t, errors.Join(err, s.file.Close(), os.WriteFile(n.link, records[:len(records)-9], 0)))

	n.print(n.stderr, "ee\nlast words")
	n.exit() // only the agent holds the FIFOs now
	if got := n.log(); got != "one\ntwo\nthree\nlast words" {
		t.Errorf("got %q", got)
	}
}

func TestALogThatIsDeletedOrMovedIsMadeAgain(t *testing.T) {
	n := newNode(t)
	path, err := os.Readlink(n.link)
	must(t, err)
	for i, disturb := range []func() error{
		func() error { return nil },
		func() error { return os.Remove(path) },
		func() error { return os.Rename(path, path+"-old") },
		func() error { return os.RemoveAll(filepath.Dir(filepath.Dir(path))) },
	} {
		must(t, disturb())
		line := fmt.Sprintln("line", i)
		n.print(n.stdout, line)
		_, err := endedMethod.Call(t.Context(), n.process, streamOf{id, crilog.Stdout}) // it drains the FIFO
		must(t, err)
		if got := logfile.End(n.link, 10, 100); got != line {
			t.Errorf("the log has %q, want %q", got, line)
		}
	}
}

func TestOutputFlowsWhenTheSpoolCannotBeWritten(t *testing.T) {
	n := newNode(t)
	must(t, n.process.Stop(t.Context()))
	server := NewServer(n.process.Dir(), zap.NewNop())
	must(t, server.Start())
	c, err := server.follow(id)
	must(t, err)
	stdout := c.streams[0]
	n.print(n.stdout, "before\nhalf a ")
	stdout.step()
	readOnly, err := os.Open(n.folder.spool(id, crilog.Stdout))
	must(t, err)
	stdout.mu.Lock()
	must(t, stdout.spool.file.Close())
	stdout.spool.file = readOnly
	stdout.mu.Unlock()

	more := strings.Repeat("more than the FIFO holds\n", 10_000)
	n.print(n.stdout, "line\n"+more)
	n.exit()
	_, err = server.flush(t.Context(), id, nil)
	must(t, err)
	server.Stop()
	if got := logfile.End(n.link, 1<<20, 1<<20); got != "before\nhalf a line\n"+more {
		t.Errorf("got %d bytes: %.50q", len(got), got)
	}
}

func TestAnAttachmentGetsOutputAtOnceAndSaysWhyItEnds(t *testing.T) {
	n := newNode(t)
	attach := func(stdout, stderr io.Writer) <-chan error {
		attachment, err := n.Attach(t.Context(), id)
		must(t, err)
		ended := make(chan error, 1)
		go func() { ended <- attachment.Copy(t.Context(), stdout, stderr) }()
		return ended
	}
	shown, terminal := io.Pipe()
	ended := attach(terminal, io.Discard)
	n.print(n.stdout, "$ ")
	prompt := make([]byte, 2)
	if _, err := io.ReadFull(shown, prompt); err != nil || string(prompt) != "$ " {
		t.Fatalf("got %q, %v", prompt, err)
	}
	n.killRelay(n.relayPID())
	if err := <-ended; !errors.Is(err, errDetached) {
		t.Errorf("without the relay it ends with %v", err)
	}

	n.relayPID()
	var stdout, stderr bytes.Buffer
	ended = attach(&stdout, &stderr)
	large := strings.Repeat("\x00\r\n", 100_000)
	n.print(n.stdout, large)
	n.print(n.stderr, "failed")
	n.exit()
	if err := <-ended; err != nil || stdout.String() != large || stderr.String() != "failed" {
		t.Errorf("got %d bytes and %q, then %v", stdout.Len(), stderr.String(), err)
	}
}

func TestAttachmentsToASilentContainerDoNotPileUp(t *testing.T) {
	n := newNode(t)
	must(t, n.process.Stop(t.Context()))
	server := NewServer(n.process.Dir(), zap.NewNop())
	must(t, server.Start())
	defer server.Stop()
	c, err := server.follow(id)
	must(t, err)
	stdout := c.streams[0]
	attach := func() *os.File {
		client, relay, err := os.Pipe()
		must(t, err)
		stdout.attach(relay)
		return client
	}
	staying := attach()
	syscall.ForkLock.RLock() // or another test's child could hold a pipe open for a moment
	for range 10 {
		_ = attach().Close()
	}
	syscall.ForkLock.RUnlock()
	stdout.attachedMu.Lock()
	open := len(stdout.attached)
	stdout.attachedMu.Unlock()
	if open != 2 {
		t.Errorf("the relay has %d pipes, want that of the client that stays and that of the latest", open)
	}
	n.print(n.stdout, "x")
	_, err = staying.Read(make([]byte, 1))
	must(t, errors.Join(err, staying.Close()))
}
