package failurelog_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"berth/agent/internal/failurelog"
	"berth/agent/pod"
	"berth/rollout"
	"berth/specs"
	"berth/store"
)

func unguarded(_ specs.Key, work func()) { work() }

func TestALogIsReadBetweenTransactions(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	objects, err := store.Open(filepath.Join(t.TempDir(), "berth.db"), store.Boot{})
	must(err)
	defer func() { must(objects.Close()) }()
	logs := pod.Logs(t.TempDir())
	tails := failurelog.New(logs)
	write := func(text string) {
		path := logs.Path("one")
		must(errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)))
	}
	failed, web := specs.Pods.New(), specs.Deployments.Key("default", "web")
	failed.SetName("web-1")
	attach := func() (log string, ok bool) {
		must(objects.DryRun(func(tx *store.Tx) error {
			tx.Create(specs.Record{Object: failed})
			steps := []rollout.Step{{Record: specs.Record{Object: specs.Deployments.New()}}}
			steps[0].Event.Failed = rollout.FailedContainer{Pod: specs.KeyOf(failed), ContainerID: "containerd://one"}
			ok = tails.Attach(tx, web, steps)
			_, log = rollout.SplitLog(steps[0].Event.Message)
			return nil
		}))
		return log, ok
	}

	write("during the first\n")
	if log, ok := attach(); ok {
		t.Fatalf("the first transaction has read %q", log)
	}
	write("between the two\n")
	if due := tails.Read(unguarded); !slices.Equal(due, []specs.Key{web}) {
		t.Errorf("another pass is due for %v", due)
	}
	write("during the second\n")
	if log, ok := attach(); !ok || log != "between the two" {
		t.Errorf("the second transaction got %q, %v", log, ok)
	}
	if due := tails.Read(unguarded); len(due) > 0 {
		t.Errorf("a third pass is due for %v", due)
	}
}
