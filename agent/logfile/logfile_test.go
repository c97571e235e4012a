package logfile_test

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"berth/agent/logfile"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// create opens a log as a shim does, and a reader of it.
func create(t *testing.T, text string) (*os.File, *logfile.Reader) {
	t.Helper()
	log, err := os.OpenFile(filepath.Join(t.TempDir(), "log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	must(t, err)
	write(t, log, text)
	r, err := logfile.Open(log.Name())
	must(t, err)
	t.Cleanup(func() { _, _ = log.Close(), r.Close() })
	return log, r
}

func write(t *testing.T, log *os.File, text string) {
	if _, err := log.WriteString(text); err != nil {
		t.Error(err)
	}
}

func rest(t *testing.T, r io.Reader) string {
	t.Helper()
	text, err := io.ReadAll(r)
	must(t, err)
	return string(text)
}

const width = 10

func lines(from, to int) string {
	var text strings.Builder
	for i := from; i < to; i++ {
		fmt.Fprintf(&text, "%09d\n", i)
	}
	return text.String()
}

func TestNoLineIsLostWhileAFastWriterIsTrimmed(t *testing.T) {
	const total, limit = 200_000, 64 << 10
	log, follower := create(t, "")
	var writer sync.WaitGroup
	defer writer.Wait()
	// The writer goes on during each trim, but never gets further ahead of the follower than the cap allows.
	turns := make(chan int, total)
	defer close(turns)
	writer.Go(func() {
		for from := range turns {
			for i := from; i < from+1000; i += 10 {
				write(t, log, lines(i, i+10))
			}
		}
	})
	var followed strings.Builder
	for asked := 0; followed.Len() < total*width && !t.Failed(); {
		if asked < total && asked*width-followed.Len() < limit/2 {
			turns <- asked
			asked += 1000
		}
		must(t, logfile.Trim(log.Name(), limit))
		followed.WriteString(rest(t, follower))
	}
	if followed.String() != lines(0, total) {
		t.Error("the follower did not get every line once")
	}

	must(t, follower.Close())
	must(t, logfile.Trim(log.Name(), limit))
	follower, err := logfile.Open(log.Name())
	must(t, err)
	defer func() { _ = follower.Close() }()
	info, err := log.Stat()
	must(t, err)
	must(t, follower.Tail(total))
	kept, used := rest(t, follower), info.Sys().(*syscall.Stat_t).Blocks*512
	if used > limit || len(kept) < limit/2 || kept != lines(total-len(kept)/width, total) {
		t.Errorf("%d bytes are on disk, and %d can be read, from %.20q", used, len(kept), kept)
	}
}

func TestAReaderThatFallsBehindGoesOnAtAWholeLine(t *testing.T) {
	for _, limit := range []int{100, 1 << 10, 64 << 10} { // the first two leave holes smaller than a block
		total := limit / 5
		log, r := create(t, lines(0, total))
		begun := rest(t, io.LimitReader(r, width+4))
		must(t, logfile.Trim(log.Name(), int64(limit))) // within a reader's slack
		if end := logfile.End(log.Name(), uint64(total), 1<<20); end != lines(0, total) {
			t.Errorf("with a limit of %d, and a reader: got %.60q", limit, end)
		}
		must(t, logfile.Trim(log.Name(), int64(limit+7)/8))
		got := begun + rest(t, r)
		oldest, _ := strconv.Atoi(strings.Split(got, "\n")[2])
		if oldest < total/2 || got != "000000000\n0000\n"+lines(oldest, total) {
			t.Errorf("with a limit of %d: got %.60q", limit, got)
		}
	}
}

func TestTailAndThenFollow(t *testing.T) {
	long := strings.Repeat("x", 100<<10) + "\n"
	for _, c := range []struct {
		text  string
		lines uint64
		want  string
	}{
		{"", 1, ""}, {"a\nb\n", 0, ""}, {"a\nb\n", 1, "b\n"}, {"a\nb", 1, "b"}, {"a\nb\n", 9, "a\nb\n"}, {"a\n\n\n", 2, "\n\n"},
		{"a\x00\n\x00b\n", 2, "a\x00\n\x00b\n"}, {"a\n" + long + "b\n", 2, long + "b\n"}, {lines(0, 20_000), 10_000, lines(10_000, 20_000)},
	} {
		log, r := create(t, c.text)
		must(t, r.Tail(c.lines))
		got := rest(t, r)
		write(t, log, "more\n")
		if more := rest(t, r); got != c.want || more != "more\n" {
			t.Errorf("the last %d of %.20q: got %.20q and then %.20q", c.lines, c.text, got, more)
		}
	}
}

func TestEnd(t *testing.T) {
	log, _ := create(t, "one\ngrüße\nthree\n")
	got := []string{logfile.End(log.Name(), 2, 100), logfile.End(log.Name(), 9, 9), logfile.End(log.Name()+".absent", 9, 9)}
	if want := "grüße\nthree\n|\uFFFDe\nthree\n|"; strings.Join(got, "|") != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
