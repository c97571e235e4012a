package folder

import (
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/agent/internal/expired"
	"berth/internal/kustomize"
	"berth/rollout"
	"berth/specs"
	"berth/store"
)

var errRefused = errors.New("a source is refused")

// applyAll applies every source that has no problem in one commit, which ends with finish.
func (f *Follower) applyAll(sources []source, finish func(*store.Tx)) (problems specs.Problems) {
	var messages specs.Problems
	err := errRefused
	for errors.Is(err, errRefused) { // each time with one source fewer
		err = f.Store.Update(func(tx *store.Tx) (err error) {
			messages, err = f.applySources(tx, sources)
			if err == nil {
				finish(tx)
			}
			return err
		})
	}
	if err != nil {
		return specs.Problems{{Source: f.Path, Message: err.Error()}}
	}
	warned := map[specs.Problem]bool{}
	for _, s := range sources {
		problems = append(problems, s.problems...)
		for _, warning := range s.warnings {
			warned[warning] = true
			if !f.warned[warning] {
				messages = append(messages, warning)
			}
		}
	}
	f.warned = warned
	for _, message := range messages {
		f.Log.Info("manifest folder: " + message.String())
	}
	return problems
}

func (f *Follower) applySources(tx *store.Tx, sources []source) (messages specs.Problems, err error) {
	last := map[specs.Key]*specs.Manifest{} // of an object that is given twice
	for _, s := range sources {
		for i := range s.manifests {
			if !s.failed() {
				last[specs.KeyOf(s.manifests[i].Object)] = &s.manifests[i]
			}
		}
	}
	f.wanted, f.expired = map[specs.Key]bool{}, map[specs.Key]bool{}
	for i, s := range sources {
		for _, key := range s.skippedHooks {
			f.wanted[key] = true // what an earlier release made of a hook stays for as long as its manifest
		}
		for j, manifest := range s.manifests {
			key := specs.KeyOf(manifest.Object)
			if last[key] != &s.manifests[j] {
				continue
			}
			f.wanted[key] = true
			record, _ := tx.Get(key)
			hadIt := func(later source) bool { return later.failed() && kustomize.Within(later.path, record.FiledIn) }
			if record.FiledIn != "" && slices.ContainsFunc(sources[i:], hadIt) {
				continue // that source may still have the last word
			}
			applied, problems := f.applyManifest(tx, manifest, s.path)
			if len(problems) > 0 {
				sources[i].problems = problems
				return nil, errRefused
			}
			messages = append(messages, applied...)
		}
	}
	expired.Trim(tx, f.wanted)
	return messages, nil
}

// applyManifest applies a manifest if that is due, and returns what there is to log.
func (f *Follower) applyManifest(
	tx *store.Tx, manifest specs.Manifest, path string,
) (messages, problems specs.Problems) {
	key, digest := specs.KeyOf(manifest.Object), specs.Digest(string(manifest.JSON), 26)
	record, exists := tx.Get(key)
	switch {
	case isDeletedWhileBound(record.Object):
		record.Object = specs.Copy(record.Object)
		record.Object.SetDeletionTimestamp(nil)
		record.Object.SetFinalizers(manifest.Object.GetFinalizers())
		tx.Put(record)
		messages = append(messages, manifest.Place.WithMessage("", "no longer being deleted"))
	case exists && record.Object.GetDeletionTimestamp() != nil, rollout.IsNamespaceTerminating(tx, key.Namespace):
		return nil, nil // it is created again once it has gone
	case !exists && key.Kind.RunsOnce() && expired.Has(tx, key, digest):
		f.expired[key] = true
		return nil, nil
	case record.Filed != "" && record.Filed != digest && specs.MustBeReplaced(record.Object, manifest):
		return f.endRun(tx, record, manifest)
	}
	if record.Filed != digest && key.Kind.RunsOnce() {
		expired.Forget(tx, key)
	}
	// A workload that is held is applied again, but not the release that it was rolled back from.
	due := record.Filed != digest || record.Held && record.RolledBack != record.Object.GetGeneration()
	if due {
		warnings, problems := f.Apply(tx, manifest)
		if len(problems) > 0 {
			return nil, problems
		}
		messages = append(append(messages, manifest.Place.WithMessage("", "applied")), warnings...)
		record, _ = tx.Get(key)
	}
	if due || record.Held || record.AwaitsFolder || record.FiledIn != path {
		record.AwaitsFolder = false
		record.Object, record.Filed, record.FiledIn = specs.Copy(record.Object), digest, path
		record.Followed, record.Held = record.Followed || due, false
		tx.Put(record)
	}
	return messages, nil
}

// endRun deletes an object that runs once to make way for its changed manifest, unless that would be refused.
func (f *Follower) endRun(tx *store.Tx, run specs.Record, next specs.Manifest) (messages, problems specs.Problems) {
	tx.DryRun(func(tx *store.Tx) {
		tx.Remove(specs.KeyOf(run.Object))
		_, problems = f.Apply(tx, next)
	})
	if len(problems) > 0 {
		return nil, problems
	}
	// In the foreground, so that the new run begins only when the old one's pods are gone.
	how := rollout.Deletion{Propagation: metav1.DeletePropagationForeground}
	rollout.Perform(tx, rollout.Delete(tx, run, how, tx.Now))
	return specs.Problems{next.Place.WithMessage("", "deleted, to be run again from its changed manifest")}, nil
}

func isBound(obj specs.Object) bool {
	volume, ok := obj.(*corev1.PersistentVolume)
	return ok && volume.Status.Phase == corev1.VolumeBound
}

// isDeletedWhileBound finds the one deletion that can be undone, and that need never end:
// a volume is untouched for as long as its claim lasts.
func isDeletedWhileBound(obj specs.Object) bool {
	return isBound(obj) && obj.GetDeletionTimestamp() != nil
}
