package changefeed_test

import (
	"context"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"berth/agent/internal/changefeed"
	"berth/agent/internal/panics"
	"berth/specs"
	"berth/store"
)

func openStore(t *testing.T) *store.Store {
	t.Helper()
	objects, err := store.Open(filepath.Join(t.TempDir(), "berth.db"), store.Boot{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = objects.Close() })
	return objects
}

// commit removes and then creates some ConfigMaps, and returns the changes.
func commit(t *testing.T, objects *store.Store, remove, create []string) (changes []store.Change) {
	t.Helper()
	err := objects.Update(func(tx *store.Tx) error {
		for _, name := range remove {
			tx.Remove(specs.ConfigMaps.Key("default", name))
		}
		for _, name := range create {
			obj := specs.ConfigMaps.New()
			obj.SetNamespace("default")
			obj.SetName(name)
			tx.Create(specs.Record{Object: obj})
		}
		changes = tx.Changes()
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return changes
}

func TestSubscribersRunInOrderAndAPanicSkipsOnlyOneChange(t *testing.T) {
	var calls []string
	guard := func(key specs.Key, work func()) {
		if panics.Catch(work) != nil {
			calls = append(calls, "panic "+key.Name)
		}
	}
	subscriber := func(name, panicsOn string) changefeed.Func {
		return func(_ context.Context, change store.Change) {
			if change.Key.Name == panicsOn {
				panic("bug")
			}
			calls = append(calls, name+" "+change.Key.Name)
		}
	}
	objects := openStore(t)
	feed := changefeed.New(objects, guard, subscriber("first", "b"), subscriber("second", ""))
	feed.Publish(t.Context(), commit(t, objects, nil, []string{"a", "b", "c"}))
	want := []string{"first a", "panic b", "first c", "second a", "second b", "second c"}
	if diff := cmp.Diff(want, calls); diff != "" {
		t.Error(diff)
	}
}

func TestMissedRemovalsAreThoseThatWereNotPublished(t *testing.T) {
	objects := openStore(t)
	commit(t, objects, nil, []string{"initial", "kept"})
	feed := changefeed.New(objects, nil)
	feed.Publish(t.Context(), commit(t, objects, nil, []string{"later", "replaced", "published"}))
	feed.Publish(t.Context(), commit(t, objects, []string{"published"}, nil))
	commit(t, objects, []string{"initial", "later", "replaced"}, []string{"replaced"})

	var missed []string
	_ = objects.Update(func(tx *store.Tx) error {
		for _, change := range feed.MissedRemovals(tx) {
			missed = append(missed, change.Before.GetName())
		}
		return nil
	})
	if diff := cmp.Diff([]string{"initial", "later", "replaced"}, missed); diff != "" {
		t.Error(diff)
	}
}
