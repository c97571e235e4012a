package agent_test

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"testing"
)

// replayers has, for each kind, the function that replays one recording on an empty host.
var replayers = map[string]func(*host, recording){
	"CloneSet":              replayCloneSet,
	"CronJob":               replayCronJob,
	"DaemonSet":             replayDaemonSet,
	"Deployment":            replayDeployment,
	"Job":                   replayJob,
	"ReplicaSet":            replayDeployment,
	"ReplicationController": replayDeployment,
	"StatefulSet":           replayStatefulSet,
}

var (
	tracesFile = flag.String("traces", "", "a file of recordings for TestTraces to replay, in place of those in testdata")

	tracesPassed, tracesFailed atomic.Int32
)

// TestMain prints the summary of "make traces", which must come after all that package testing prints.
func TestMain(m *testing.M) {
	debug.SetGCPercent(400) // the heap is small, and a thousand agents come and go in it
	m.Run()
	if *tracesFile != "" {
		fmt.Printf("%d passed, %d failed\n", tracesPassed.Load(), tracesFailed.Load())
	}
}

// TestTraces replays what Kubernetes and OpenKruise did through the API, the loop and the pod workers.
func TestTraces(t *testing.T) {
	t.Parallel()
	if *tracesFile != "" {
		replayFile(t, *tracesFile)
		return
	}
	for file, want := range map[string]int{
		"named": 86, "random": 168, "cloneset": 70, "statefulset": 65, "daemonset": 29, "job": 64, "cronjob": 13,
	} {
		if n := replayFile(t, "testdata/"+file+".jsonl.gz"); n != want {
			t.Errorf("read %d recordings from %s, want %d", n, file, want)
		}
	}
}

// recording is one line of a file. testdata/README.md describes the format. The steps' form depends on the kind.
type recording struct {
	Name, Kind string
	Steps      []struct{ Do, Expect json.RawMessage }
}

// replayFile starts a subtest for each recording, and returns their number.
func replayFile(t *testing.T, path string) (count int) {
	data, err := readUncompressed(path)
	if err != nil { // the lines before the error still run
		tracesFailed.Add(1)
		t.Errorf("reading %s: %v", path, err)
	}
	for i, line := range bytes.Split(data, []byte("\n")) {
		if len(bytes.TrimSpace(line)) == 0 {
			continue
		}
		count++
		rec, err := parseRecording(line)
		t.Run(cmp.Or(rec.Name, fmt.Sprint("line ", i+1)), func(t *testing.T) {
			t.Parallel()
			t.Cleanup(func() { countResult(t) })
			t.Logf("%s, line %d", path, i+1)
			if err != nil {
				t.Fatal(err)
			}
			defer failOnPanic(t) // the bubble panics if a goroutine outlives it
			inBubble(t, func(h *host) {
				defer failOnPanic(h.t)
				replayers[rec.Kind](h, rec)
			})
		})
	}
	if count == 0 && err == nil {
		t.Errorf("%s has no recording", path)
	}
	return count
}

func readUncompressed(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if err != nil || filepath.Ext(path) != ".gz" {
		return data, err
	}
	reader, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(reader)
}

// parseRecording returns as much as it could read, so that an error can be reported by name.
func parseRecording(line []byte) (recording, error) {
	var rec recording
	err := json.Unmarshal(line, &rec)
	switch {
	case err != nil:
		return rec, fmt.Errorf("malformed recording: %w", err)
	case rec.Kind == "" || len(rec.Steps) == 0:
		return rec, errors.New("malformed recording: it needs a kind and at least one step")
	case replayers[rec.Kind] == nil:
		return rec, fmt.Errorf("the kind %q has no replayer", rec.Kind)
	}
	return rec, nil
}

func countResult(t *testing.T) {
	if t.Failed() {
		tracesFailed.Add(1)
	} else {
		tracesPassed.Add(1)
	}
}

// failOnPanic, when deferred, keeps a panic in one recording from stopping the others.
func failOnPanic(t *testing.T) {
	if cause := recover(); cause != nil {
		t.Errorf("panic: %v\n%s", cause, debug.Stack())
	}
}

// replaySteps does each step, and compares what it then observes with what was recorded.
func replaySteps[Step, Outcome any](h *host, rec recording, do func(Step), observe func() Outcome) {
	for i, raw := range rec.Steps {
		var action Step
		var want Outcome
		if err := errors.Join(json.Unmarshal(raw.Do, &action), json.Unmarshal(raw.Expect, &want)); err != nil {
			h.t.Fatalf("malformed step %d: %v", i+1, err)
		}
		do(action)
		equal(h, fmt.Sprintf("step %d, %s", i+1, raw.Do), observe(), want)
	}
}

func TestAFileOfRecordingsEndsWithASummary(t *testing.T) {
	t.Parallel()
	firstLine := func(path string) string {
		data, err := readUncompressed(path)
		if err != nil {
			t.Fatal(err)
		}
		line, _, _ := strings.Cut(string(data), "\n")
		return line + "\n"
	}
	deployment, cloneSet := firstLine("testdata/named.jsonl.gz"), firstLine("testdata/cloneset.jsonl.gz")
	bad := strings.Replace(deployment, `"generation":1`, `"generation":7`, 1) + `{"name": "cut", "ki
{"name": "other", "kind": "Widget", "steps": [{"do": {}, "expect": {}}]}
{"name": "empty", "kind": "Deployment", "steps": []}
{"name": "unchecked", "kind": "Deployment", "steps": [{"do": {"op": "wait"}}]}
{"name": "panics", "kind": "Deployment", "steps": [{"do": {"op": "ready", "count": -1}, "expect": {}}]}
{"name": "endless", "kind": "CloneSet", "steps": [{"do": {"op": "wait", "seconds": 999999999}, "expect": {}}]}
`
	for _, tc := range []struct {
		file, content, summary string
		errors                 []string
	}{
		{"mixed.jsonl", deployment + "\n" + cloneSet, "2 passed, 0 failed", nil},
		{"bad.jsonl", bad + cloneSet, "1 passed, 7 failed", []string{
			"/first-rollout", "/line_2", "/other", `"Widget" has no replayer`, "/empty", "/unchecked", "/panics", "/endless",
		}},
		{"empty.jsonl", "\n", "0 passed, 0 failed", []string{"has no recording"}},
		{"plain.jsonl.gz", deployment, "0 passed, 1 failed", []string{"gzip: invalid header"}},
	} {
		t.Run(tc.file, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), tc.file)
			if err := os.WriteFile(path, []byte(tc.content), 0o600); err != nil {
				t.Fatal(err)
			}
			output, err := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestTraces$", "-traces", path).Output()
			if (err != nil) != (tc.errors != nil) {
				t.Errorf("it ended with the error %v, having printed:\n%s", err, output)
			}
			if !strings.HasSuffix(string(output), "\n"+tc.summary+"\n") {
				t.Errorf("the last line is not %q:\n%s", tc.summary, output)
			}
			for _, want := range tc.errors {
				if !strings.Contains(string(output), want) {
					t.Errorf("no %q in:\n%s", want, output)
				}
			}
		})
	}
}
