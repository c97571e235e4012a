package store

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"go.etcd.io/bbolt"
)

func TestAFaultInsideACommitIsSurvived(t *testing.T) {
	path := filepath.Join(t.TempDir(), "berth.db")
	s, err := Open(path, Boot{})
	if err != nil {
		t.Fatal(err)
	}
	set := func(name string) error {
		return s.Update(func(tx *Tx) error {
			tx.SetSetting(name, "set")
			return nil
		})
	}
	if err := set("before"); err != nil {
		t.Fatal(err)
	}
	// The rollback faults too, so bbolt never releases its lock.
	err = s.file.transact(func(*bbolt.Tx) error { return os.Truncate(path, 0) })
	if err == nil || !s.file.panicked {
		t.Fatalf("the commit gave %v", err)
	}
	if err := errors.Join(set("after"), s.Close()); err != nil {
		t.Fatal(err)
	}
	s, err = Open(path, Boot{})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = s.Close() }()
	if s.Mishap != "" || s.Setting("before") != "set" || s.Setting("after") != "set" {
		t.Errorf("it has %v, and the recovery %q", s.meta.Settings, s.Mishap)
	}
}
