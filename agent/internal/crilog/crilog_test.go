package crilog

import (
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"
)

var noon = time.Date(2026, 1, 2, 12, 0, 0, 0, time.UTC)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestEncode(t *testing.T) {
	most := strings.Repeat("x", MaxText)
	for _, test := range []struct {
		output     string
		ended      bool
		want, left string
	}{
		{"a\n\nb\r\nc\rd\n", false, "F a|F |F b|F c\rd|", ""},
		{"a\nunfinished\r", false, "F a|", "unfinished\r"},
		{"a\nunfinished", true, "F a|P unfinished|", ""},
		{most + "\r", false, "", most + "\r"},
		{most + "\r\n", false, "F " + most + "|", ""},
		{most + "y\n", false, "P " + most + "|F y|", ""},
		{most + "y", false, "P " + most + "|", "y"},
	} {
		records, used := Encode(nil, []byte(test.output), Stderr, noon.In(time.FixedZone("", 3600)), 1<<20, test.ended)
		got := strings.NewReplacer("2026-01-02T12:00:00.000000000Z stderr ", "", "\n", "|").Replace(string(records))
		if got != test.want || test.output[used:] != test.left {
			t.Errorf("%.30q gives %.60q and leaves %.30q", test.output, got, test.output[used:])
		}
	}
}

// write appends output as the relay does.
func write(t *testing.T, w *Writer, limit int64, at time.Time, output string) {
	t.Helper()
	for rest := []byte(output); len(rest) > 0; {
		records, used := Encode(nil, rest, Stdout, at, int(FileLimit(limit)), true)
		_, err := w.Reserve(len(records), limit)
		must(t, err)
		_, err = w.Write(records)
		must(t, err)
		rest = rest[used:]
	}
}

func newWriter(t *testing.T) *Writer {
	w := &Writer{Path: filepath.Join(t.TempDir(), "0.log")}
	_, err := w.Size()
	must(t, err)
	t.Cleanup(func() { _ = w.Close() })
	return w
}

func open(t *testing.T, w *Writer, options Options) *Reader {
	r, err := Open(w.Path, options)
	must(t, err)
	t.Cleanup(func() { _ = r.Close() })
	return r
}

func rest(t *testing.T, r *Reader) string {
	t.Helper()
	text, err := io.ReadAll(r)
	must(t, err)
	return string(text)
}

func numbers(from, to int) string {
	var text strings.Builder
	for i := from; i < to; i++ {
		fmt.Fprintln(&text, i)
	}
	return text.String()
}

func TestALogStaysWithinItsLimitAndAReaderFollowsItsRotations(t *testing.T) {
	const limit, step, total = 64 << 10, 700, 14_000
	w := newWriter(t)
	keepsUp, behind := open(t, w, Options{}), open(t, w, Options{})
	for from := 0; from < total; from += step {
		write(t, w, limit, noon, numbers(from, from+step))
		if size := Size(w.Path); size > limit {
			t.Fatalf("it has %d bytes", size)
		}
		if rest(t, keepsUp) != numbers(from, from+step) {
			t.Fatalf("the reader misses lines after %d", from)
		}
	}
	kept := rest(t, open(t, w, Options{}))
	if Size(w.Path) < limit/2 || kept != numbers(total-strings.Count(kept, "\n"), total) {
		t.Errorf("%d bytes are kept, from %.20q on", Size(w.Path), kept)
	}
	if got := rest(t, behind); !strings.HasPrefix(got, "0\n") || !strings.HasSuffix(got, "\n"+kept) {
		t.Error("a reader that is behind does not continue at the oldest line")
	}
}

func TestTail(t *testing.T) {
	long := strings.Repeat("x", 100_000) + "\n"
	for _, test := range []struct {
		output string
		lines  uint64
		want   string
	}{
		{"", 1, ""},
		{"a\nb\n", 0, ""},
		{"a\nb", 0, ""},
		{"a\nb\nc\n", 2, "b\nc\n"},
		{"a\nb\nc", 2, "b\nc"},
		{"a\nb\n", 9, "a\nb\n"},
		{"a\n" + long + long, 2, long + long},
		{numbers(0, 9000), 7000, numbers(2000, 9000)},
	} {
		w := newWriter(t)
		write(t, w, 512<<10, noon, test.output)
		r := open(t, w, Options{})
		must(t, r.Tail(test.lines, math.MaxInt64))
		if got := rest(t, r); got != test.want {
			t.Errorf("the last %d of %.20q are %.20q", test.lines, test.output, got)
		}
	}
}

func TestTimesAndDamage(t *testing.T) {
	w := newWriter(t)
	long := strings.Repeat("x", 2*MaxText+1)
	write(t, w, 1<<20, noon, "old\n")
	_, err := w.Write([]byte(strings.Repeat("\x00", 3*blockSize) + "\nno record\n"))
	must(t, err)
	write(t, w, 1<<20, noon.Add(time.Second), long+"\n")
	r := open(t, w, Options{Since: noon.Add(time.Second).Local(), Timestamps: true})
	if got := rest(t, r); got != "2026-01-02T12:00:01.000000000Z "+long+"\n" {
		t.Errorf("got %d bytes: %.60q", len(got), got)
	}
	r = open(t, w, Options{})
	must(t, r.Tail(2, math.MaxInt64))
	if got := rest(t, r); got != "old\n"+long+"\n" {
		t.Errorf("across the damage, got %.60q", got)
	}
}

func TestLogsAreWhereShippersLookUntilTheyAreRemoved(t *testing.T) {
	dir, links := t.TempDir(), t.TempDir()
	files := func() (names string) {
		must(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
			if !entry.IsDir() || strings.HasPrefix(name, "pods/") {
				names += name + " "
			}
			return err
		}))
		return regexp.MustCompile(`[0-9a-f]{64}`).ReplaceAllString(names, "ID")
	}
	location := Location{Dir: dir, Namespace: "shop", Pod: "web", UID: "123", Container: "app", Attempt: 2}
	for _, name := range []string{"failed.log", "retried.log", "retried.log"} {
		location.Link = filepath.Join(links, name)
		must(t, location.Create())
	}
	must(t, Remove(links+"/failed.log"))
	must(t, os.WriteFile(rotatedPath(location.Path(), 1), nil, fileMode))
	const pod = "pods/shop_web_123"
	want := "containers/web_shop_app-ID.log " + pod + " " + pod + "/app " + pod + "/app/2.log " + pod + "/app/2.log.1 "
	if got := files(); got != want {
		t.Errorf("got %s", got)
	}
	location.Pod, location.Link = strings.Repeat("p", 253), links+"/long.log"
	must(t, location.Create())
	must(t, RemoveAll(links))
	if got := files(); got != "" {
		t.Errorf("left %s", got)
	}
}
