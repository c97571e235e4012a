package api

import (
	"bytes"

	"berth/rollout"
	"berth/specs"
	"berth/store"
)

// DiffPath takes a file of manifests, and answers with a Difference for each object that applying it would change.
const DiffPath = "/berth/v1/diff"

// Difference is an object before and after an apply. One that would be created has no Before.
type Difference[T any] struct {
	Before T `json:"before,omitempty"`
	After  T `json:"after"`
}

func (s *server) diff(c call) error {
	data, err := c.body(maxApplyBody)
	if err != nil {
		return err
	}
	var reader specs.Reader
	reader.Read("request", bytes.NewReader(data))
	var differences []Difference[specs.Object]
	err = s.Store.DryRun(func(tx *store.Tx) error {
		keys, before := affected(tx, reader.Manifests)
		problems := reader.Problems
		for manifest := range drain(reader.Manifests) {
			_, more := s.Apply(tx, manifest)
			problems = append(problems, more...)
			if len(problems) > specs.MaxProblems {
				break
			}
		}
		for _, key := range keys {
			if after, ok := tx.Get(key); ok && (before[key] == nil || !specs.Equal(before[key], after.Object)) {
				d := Difference[specs.Object]{After: specs.AsApplied(after.Object)}
				if before[key] != nil {
					d.Before = specs.Convert(before[key], specs.VersionOf(d.After))
				}
				differences = append(differences, d)
			}
		}
		return refusal(problems)
	})
	if err == nil {
		sendItems(c, []Difference[specs.Object]{}, differences, false)
	}
	return err
}

// affected returns what an apply may change: the objects that it names, and then the workloads
// that follow their config.
func affected(tx *store.Tx, manifests []specs.Manifest) (keys []specs.Key, stored map[specs.Key]specs.Object) {
	stored = map[specs.Key]specs.Object{}
	add := func(key specs.Key) {
		if _, known := stored[key]; !known {
			record, _ := tx.Get(key)
			keys = append(keys, key)
			stored[key] = record.Object
		}
	}
	for _, manifest := range manifests {
		add(specs.KeyOf(manifest.Object))
	}
	for _, record := range rollout.ConfigFollowers(tx, "") {
		add(specs.KeyOf(record.Object))
	}
	return keys, stored
}
