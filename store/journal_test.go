package store_test

import (
	"errors"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"berth/specs"
	"berth/store"
)

func TestTheJournalIsBoundedInBytes(t *testing.T) {
	s := open(t, tempPath(t), store.Boot{})
	text := strings.Repeat("x", 1_000_000)
	put := func(names ...string) (before uint64) {
		_, before = s.List(specs.Events, "")
		must(t, s.Update(func(tx *store.Tx) error {
			for _, name := range names {
				record := named(specs.Events, name)
				record.Object.(*corev1.Event).Message = text
				tx.Put(record)
			}
			return nil
		}))
		return before
	}
	kept := func(version uint64) int {
		changes, _, err := s.Since(version)
		if errors.Is(err, store.ErrExpired) {
			return -1
		}
		return len(changes)
	}
	var versions []uint64
	for range 12 {
		versions = append(versions, put("a"))
	}
	equal(t, "8 MiB and the latest commit", kept(versions[3]), 9)
	equal(t, "one more", kept(versions[2]), -1)

	many := strings.Split("bcdefghijklmnopqrstu", "")
	put(many...)
	replaced := put(many...)
	equal(t, "a large commit", kept(replaced), 20)
	s.TrimJournal()
	equal(t, "a large commit, at rest", kept(replaced), -1)
	equal(t, "a reader that has caught up", kept(replaced+20), 0)

	text = text[:100_000]
	put(many...)
	replaced = put(many...)
	s.TrimJournal()
	equal(t, "the last 256 KiB, at rest", kept(replaced+18), 2)
	equal(t, "one more", kept(replaced+17), -1)
}
