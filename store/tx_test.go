package store_test

import (
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"berth/specs"
	"berth/store"
)

func TestADryRunWithinATransactionSeesItsChangesAndLeavesNone(t *testing.T) {
	objects, err := store.Open(filepath.Join(t.TempDir(), "berth.db"), store.Boot{})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = objects.Close() }()
	create := func(tx *store.Tx, name string) specs.Key {
		obj := specs.ConfigMaps.New().(*corev1.ConfigMap)
		obj.Namespace, obj.Name = "default", name
		tx.Create(specs.Record{Object: obj})
		return specs.KeyOf(obj)
	}
	wantOnly := func(tx *store.Tx, want specs.Key) {
		t.Helper()
		listed := tx.List(specs.ConfigMaps, "")
		if len(listed) != 1 || specs.KeyOf(listed[0].Object) != want || tx.Count(specs.ConfigMaps) != 1 {
			t.Errorf("got %d listed and %d counted, want only %s", len(listed), tx.Count(specs.ConfigMaps), want)
		}
	}
	err = objects.Update(func(tx *store.Tx) error {
		kept := create(tx, "kept")
		tx.DryRun(func(tx *store.Tx) {
			wantOnly(tx, kept)
			tx.Remove(kept)
			wantOnly(tx, create(tx, "tried"))
			create(tx, "another")
		})
		wantOnly(tx, kept)
		if n := len(tx.Changes()); n != 1 {
			t.Errorf("the transaction has %d changes, want 1", n)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}
