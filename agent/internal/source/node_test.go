package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/opencontainers/go-digest"
	"go.uber.org/zap"

	"berth/agent/api"
	"berth/agent/folder"
	"berth/internal/artifact"
	"berth/internal/artifact/artifacttest"
	"berth/specs"
	"berth/store"
)

const interval = 20 * time.Second

var site = artifact.Reference{Host: "registry.test", Path: "site", Tag: "stable"}

// node is a poller and a follower of the folder "local", with a real store and a fake clock.
type node struct {
	*testing.T
	Options
	root     string
	store    *store.Store
	registry artifacttest.Registry
	stop     func()

	mu       sync.Mutex
	problems map[string][]string
}

func onNode(t *testing.T, test func(*node)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		n := &node{T: t, root: t.TempDir(), Options: Options{Reference: site, Interval: interval}, stop: func() {}}
		n.must(os.Mkdir(n.path("local"), 0o700))
		n.openStore("berth.db")
		defer func() {
			n.stop()
			n.must(n.store.Close())
		}()
		test(n)
	})
}

func (n *node) must(err error) {
	n.Helper()
	if err != nil {
		n.Fatal(err)
	}
}

func (n *node) path(name string) string { return filepath.Join(n.root, name) }

func (n *node) openStore(name string) {
	var err error
	n.store, err = store.Open(n.path(name), store.Boot{})
	n.must(err)
}

func (n *node) write(name, text string) {
	n.must(errors.Join(os.MkdirAll(filepath.Dir(n.path(name)), 0o700), os.WriteFile(n.path(name), []byte(text), 0o600)))
}

// start starts both in place of the last ones.
func (n *node) start() {
	n.stop()
	n.problems = map[string][]string{}
	setProblem := func(reason string, messages ...string) {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.problems[reason] = messages
	}
	f := &folder.Follower{
		Path: n.path("local"), Store: n.store, Apply: api.Parts{Store: n.store}.Apply, Log: zap.NewNop(),
		Event: func(specs.Object, string, string, string) {}, SetProblem: setProblem,
	}
	ctx, cancel := context.WithCancel(n.Context())
	var running sync.WaitGroup
	if n.IsSet() {
		p := &Poller{Options: n.Options, Dir: Dir(n.path("source")), Registry: &n.registry, DryRun: f.DryRun, SetProblem: setProblem}
		f.VersionFile = p.Dir.VersionFile()
		running.Go(func() { p.Run(ctx) })
	}
	running.Go(func() { f.Run(ctx) })
	n.stop = func() {
		cancel()
		running.Wait()
	}
}

// push publishes files unchecked, given as pairs of a name and a text.
func (n *node) push(files ...string) digest.Digest {
	n.must(os.RemoveAll(n.path("site")))
	var names []string
	for file := range slices.Chunk(files, 2) {
		n.write("site/"+file[0], file[1])
		names = append(names, file[0])
	}
	archive, err := artifact.Pack(n.path("site"), names)
	n.must(err)
	pushed, err := artifact.Artifact{Archive: archive}.Push(n.Context(), &n.registry, site)
	n.must(err)
	return pushed
}

func configMap(name, value string, more ...string) string {
	return fmt.Sprintf("---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}, data: {v: %q}, %s}\n", name, value, strings.Join(more, ", "))
}

func wait(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// want waits for a poll and the removals after it. It then compares the ConfigMaps, as "a=1 b=2", and the problems.
func (n *node) want(configMaps string, problemPatterns ...string) {
	n.Helper()
	wait(2 * interval)
	var got []string
	records, _ := n.store.List(specs.ConfigMaps, "")
	for _, record := range records {
		got = append(got, fmt.Sprintf("%s=%s", record.Object.GetName(), specs.DataOf(record.Object)["v"]))
	}
	slices.Sort(got)
	fits := regexp.MustCompile(`\A` + strings.Join(problemPatterns, "\n") + `\z`).MatchString(n.report())
	if strings.Join(got, " ") != configMaps || !fits {
		n.Fatalf("got %q and the problems %q,\nwant %q and %q", got, n.report(), configMaps, problemPatterns)
	}
}

func (n *node) report() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	var lines []string
	for _, reason := range slices.Sorted(maps.Keys(n.problems)) {
		for _, message := range n.problems[reason] {
			lines = append(lines, reason+": "+message)
		}
	}
	return strings.Join(lines, "\n")
}

func (n *node) wantInForce(want digest.Digest) {
	n.Helper()
	if got, _ := specs.DecodeManifestVersion(n.store.Setting(specs.ManifestVersionSetting)); got.Digest != want.String() {
		n.Fatalf("in force is %s, want %s", cmp.Or(got.Digest, "nothing"), want)
	}
}

func (n *node) deleteByHand(name string) {
	n.must(n.store.Update(func(tx *store.Tx) error {
		tx.Remove(specs.ConfigMaps.Key("default", name))
		return nil
	}))
}

// wantIdle fails unless each poll is one request, and nothing is written.
func (n *node) wantIdle() {
	n.Helper()
	const polls = 6
	stamps := func() (all string) {
		for _, name := range []string{"berth.db", "source/version.json", "source/scratch"} {
			info, err := os.Stat(n.path(name))
			n.must(err)
			all += fmt.Sprintln(name, info.ModTime())
		}
		return all
	}
	before := stamps()
	n.registry.Requests()
	wait(polls * interval)
	if requests := n.registry.Requests(); requests > polls || requests < polls-1 || stamps() != before {
		n.Fatalf("%d requests in %d intervals, and the files went from\n%sto\n%s", requests, polls, before, stamps())
	}
}
