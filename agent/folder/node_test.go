package folder

import (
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

	"github.com/google/go-cmp/cmp"
	"go.uber.org/zap"

	"berth/agent/api"
	"berth/specs"
	"berth/store"
)

// node is a follower of the folder "etc/manifests", with a real store, and a fake clock and mount table.
type node struct {
	t     *testing.T
	root  string
	store *store.Store
	stop  func()
	// configure changes each follower before it starts.
	configure func(*Follower)

	mu       sync.Mutex
	mounts   map[string]mount
	problems map[string][]string
}

func onNode(t *testing.T, test func(*node)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		n := &node{t: t, root: t.TempDir(), mounts: map[string]mount{}, configure: func(*Follower) {}, stop: func() {}}
		var err error
		n.store, err = store.Open(n.path("berth.db"), store.Boot{})
		n.must(err)
		defer func() {
			n.stop()
			n.must(n.store.Close())
		}()
		test(n)
	})
}

func (n *node) must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

func (n *node) path(name string) string { return filepath.Join(n.root, name) }

// start starts a follower in place of the last one, and lets it settle.
func (n *node) start() {
	n.stop()
	n.problems = map[string][]string{}
	f := &Follower{
		Path: n.path("etc/manifests"), Store: n.store, Apply: api.Parts{Store: n.store}.Apply, Log: zap.NewNop(),
		Event: func(specs.Object, string, string, string) {},
		SetProblem: func(reason string, messages ...string) {
			n.mu.Lock()
			defer n.mu.Unlock()
			n.problems[reason] = messages
		},
		readMounts: func() (mountTable, error) {
			n.mu.Lock()
			defer n.mu.Unlock()
			mounts := maps.Clone(n.mounts)
			return func(path string) (mount, bool) { return mounts[path], mounts[path] != mount{} }, nil
		},
	}
	n.configure(f)
	ctx, cancel := context.WithCancel(n.t.Context())
	var running sync.WaitGroup
	running.Go(func() { f.Run(ctx) })
	n.stop = func() {
		cancel()
		running.Wait()
	}
	n.settle()
}

// settle ends between two polls, so that what the test does next is seen as one change.
func (n *node) settle() {
	time.Sleep(25*time.Second + time.Millisecond)
	synctest.Wait()
}

// upgrade leaves the store as a release did that kept no checkpoint.
func (n *node) upgrade() {
	n.stop()
	n.must(n.store.Update(func(tx *store.Tx) error {
		tx.SetSetting(checkpointSetting, "")
		return nil
	}))
}

func (n *node) write(name, text string) {
	n.t.Helper()
	n.must(errors.Join(os.MkdirAll(filepath.Dir(n.path(name)), 0o700), os.WriteFile(n.path(name), []byte(text), 0o600)))
}

func (n *node) remove(name string) { n.must(os.RemoveAll(n.path(name))) }

func (n *node) link(name, target string) {
	n.remove(name)
	n.must(errors.Join(os.MkdirAll(filepath.Dir(n.path(name)), 0o700), os.Symlink(target, n.path(name))))
}

// mount hides what is in a folder behind the files of a disk.
func (n *node) mount(point, disk string) {
	n.must(errors.Join(os.MkdirAll(n.path(point), 0o700), os.MkdirAll(n.path("disks/"+disk), 0o700),
		os.Rename(n.path(point), n.path("covered")), os.Rename(n.path("disks/"+disk), n.path(point))))
	n.setMount(point, mount{Types: "ext4", ID: disk})
}

func (n *node) unmount(point, disk string) {
	n.must(errors.Join(os.Rename(n.path(point), n.path("disks/"+disk)), os.Rename(n.path("covered"), n.path(point))))
	n.setMount(point, mount{})
}

func (n *node) setMount(point string, m mount) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.mounts[n.path(point)] = m
}

func configMap(name, value string) string {
	return fmt.Sprintf("---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}, data: {v: %q}}\n", name, value)
}

// want lets the follower settle, and compares the ConfigMaps, each as "default/web=1".
func (n *node) want(want ...string) {
	n.t.Helper()
	n.settle()
	var got []string
	records, _ := n.store.List(specs.ConfigMaps, "")
	for _, record := range records {
		obj := record.Object
		got = append(got, fmt.Sprintf("%s/%s=%s", obj.GetNamespace(), obj.GetName(), specs.DataOf(obj)["v"]))
	}
	slices.Sort(got)
	if diff := cmp.Diff(want, got); diff != "" {
		n.t.Fatalf("ConfigMaps (-want +got):\n%s\nproblems: %s", diff, n.report())
	}
}

func (n *node) report() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	var lines []string
	for _, reason := range slices.Sorted(maps.Keys(n.problems)) {
		for _, message := range n.problems[reason] {
			lines = append(lines, reason+": "+strings.ReplaceAll(message, n.root+"/", ""))
		}
	}
	return strings.Join(lines, "\n")
}

// wantProblems takes a regular expression for each problem that there must be.
func (n *node) wantProblems(patterns ...string) {
	n.t.Helper()
	if got := n.report(); !regexp.MustCompile(`\A` + strings.Join(patterns, "\n") + `\z`).MatchString(got) {
		n.t.Fatalf("the problems are %q, want %q", got, patterns)
	}
}

// accept does what the problem's message advises.
func (n *node) accept() {
	n.t.Helper()
	advice := regexp.MustCompile(`create the file ([^ :]+)`).FindStringSubmatch(n.report())
	if advice == nil {
		n.t.Fatalf("no advice in %q", n.report())
	}
	n.write(advice[1], "")
}
