// Package folder makes the node follow a folder of manifests.
//
// A manifest is applied when it differs from the one that the folder last had for
// its object, and only then. So what has happened to the object since, a rollback above all, stays.
package folder

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"

	"berth/rollout"
	"berth/specs"
	"berth/store"
)

const (
	// pollPeriod is also how long the folder must stand still before it is read.
	pollPeriod = 500 * time.Millisecond
	// absence is how long an object must be missing before it is removed: a checkout may be under way.
	absence     = 10 * time.Second
	retryPeriod = 10 * time.Second
)

// Follower follows one folder.
type Follower struct {
	Path  string
	Store *store.Store
	// Apply is what "berth apply" does with one manifest.
	Apply func(*store.Tx, specs.Manifest) (warnings, problems specs.Problems)
	// Warn records an event about the node.
	Warn func(reason, message string)
	// Event records an event about an object, or for nil about the node.
	Event func(about specs.Object, eventType, reason, message string)
	// SetProblem says all that is wrong with the node for one reason.
	SetProblem func(reason string, messages ...string)
	// SkipUnsupported skips the kinds that berth does not run.
	SkipUnsupported bool
	Log             *zap.Logger

	polled, read string // the folder's stamps at the last poll, and when it was last read
	wanted       map[specs.Key]bool
	// While there are troubles, nothing is removed: it may be in the file that cannot be read.
	troubles []string
	retryAt  time.Time
	missing  map[specs.Key]time.Time
}

// Run works until ctx ends.
func (f *Follower) Run(ctx context.Context) {
	f.polled, f.read = "unknown", "never"
	for {
		f.poll()
		select {
		case <-ctx.Done():
			return
		case <-time.After(pollPeriod):
		}
	}
}

func (f *Follower) poll() {
	var now listing
	now.scan(f.Path, 0)
	if now.stamps != f.polled {
		f.polled = now.stamps
		return
	}
	// Another look brings back what was deleted by hand, and tries again what was refused.
	if now.stamps != f.read || time.Now().After(f.retryAt) && (len(f.troubles) > 0 || f.lacksAny()) {
		f.read, f.retryAt = now.stamps, time.Now().Add(retryPeriod)
		f.report(append(now.problems, f.applyAll(now.paths)...))
		f.noteMissing()
	}
	f.removeMissing()
}

func (f *Follower) lacksAny() bool {
	for key := range f.wanted {
		if _, ok := f.Store.Get(key); !ok {
			return true
		}
	}
	return false
}

var errRefused = errors.New("a file is refused")

// applyAll applies in one commit every file that has no problem.
func (f *Follower) applyAll(paths []string) (problems specs.Problems) {
	var files []scanned
	for _, path := range paths {
		files = append(files, read(path))
	}
	var notes specs.Problems
	err := errRefused
	for errors.Is(err, errRefused) { // each time with one file fewer
		err = f.Store.Update(func(tx *store.Tx) (err error) {
			notes, err = f.applyFiles(tx, files)
			return err
		})
	}
	if err != nil {
		return specs.Problems{{Source: f.Path, Message: err.Error()}}
	}
	for _, note := range notes {
		f.Log.Info("manifest folder: " + note.String())
	}
	for _, file := range files {
		problems = append(problems, file.problems...)
	}
	return problems
}

func (f *Follower) applyFiles(tx *store.Tx, files []scanned) (notes specs.Problems, err error) {
	last := map[specs.Key]*specs.Manifest{} // of an object that is given twice
	for _, file := range files {
		for i := range file.manifests {
			if len(file.problems) == 0 {
				last[specs.KeyOf(file.manifests[i].Object)] = &file.manifests[i]
			}
		}
	}
	f.wanted = map[specs.Key]bool{}
	for i, file := range files {
		before := len(notes)
		for j, manifest := range file.manifests {
			key, digest := specs.KeyOf(manifest.Object), specs.Digest(string(manifest.JSON), 26)
			if last[key] != &file.manifests[j] {
				continue
			}
			f.wanted[key] = true
			record, _ := tx.Get(key)
			if slices.ContainsFunc(files[i:], func(other scanned) bool { return other.path == record.FiledIn && len(other.problems) > 0 }) {
				continue // that file may still have the last word
			}
			// A workload that is held is applied again, but not the release that it was rolled back from.
			due := record.Filed != digest || record.Held && record.RolledBack != record.Object.GetGeneration()
			var warnings specs.Problems
			if due {
				if warnings, files[i].problems = f.Apply(tx, manifest); len(files[i].problems) > 0 {
					return nil, errRefused
				}
				record, _ = tx.Get(key)
			}
			if due || record.Held || record.FiledIn != file.path {
				record.Object, record.Filed, record.FiledIn = specs.Copy(record.Object), digest, file.path
				record.Followed, record.Held = record.Followed || due, false
				tx.Put(record)
			}
			if !due {
				continue
			}
			notes = append(append(notes, manifest.Place.Says("", "applied")), warnings...)
		}
		if len(notes) > before {
			notes = append(notes, file.warnings...)
		}
	}
	return notes, nil
}

func (f *Follower) report(problems specs.Problems) {
	var troubles []string
	for _, problem := range problems {
		troubles = append(troubles, problem.String())
		f.Warn("BadManifest", problem.String()) // at each retry, so that the event's time shows that it still holds
	}
	if len(troubles) == 0 && len(f.troubles) > 0 {
		f.Log.Info("manifest folder: every file is sound again")
	}
	f.troubles = troubles
}

func (f *Follower) noteMissing() {
	since := f.missing
	if f.missing = nil; len(f.troubles) > 0 {
		return
	}
	f.missing = map[specs.Key]time.Time{}
	for _, kind := range specs.Kinds() {
		records, _ := f.Store.List(kind, "")
		for _, record := range records {
			if key := specs.KeyOf(record.Object); record.Followed && !f.wanted[key] && kind != specs.Claims {
				if f.missing[key] = since[key]; since[key].IsZero() {
					f.missing[key] = time.Now()
				}
			}
		}
	}
}

func (f *Follower) removeMissing() {
	for _, key := range slices.SortedFunc(maps.Keys(f.missing), specs.Key.Compare) {
		if time.Since(f.missing[key]) < absence {
			continue
		}
		kept, removed := false, false
		err := f.Store.Update(func(tx *store.Tx) error {
			record, _ := tx.Get(key)
			if kept = key.Kind == specs.Namespaces && isInUse(tx, key.Name); !kept && record.Followed && rollout.CheckDelete(tx, record.Object) == nil {
				tx.UseReserve()
				rollout.Perform(tx, rollout.Delete(tx, record, rollout.Deletion{}, tx.Now))
				removed = true
			}
			return nil
		})
		if err != nil || kept {
			f.missing[key] = time.Now()
			continue
		}
		if delete(f.missing, key); removed {
			f.Log.Info("manifest folder: removed " + key.String())
		}
	}
}

func isInUse(tx *store.Tx, namespace string) bool {
	return slices.ContainsFunc(specs.Kinds(), func(kind *specs.Kind) bool { return !kind.Diagnostic && len(tx.List(kind, namespace)) > 0 })
}
