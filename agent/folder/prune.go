package folder

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth/rollout"
	"berth/specs"
	"berth/store"
)

const reasonPruned = "Pruned"

// isPrunable reports whether an object goes when its manifest does.
func isPrunable(record specs.Record) bool {
	return record.Followed && specs.KindOf(record.Object) != specs.Claims && record.Object.GetDeletionTimestamp() == nil
}

// followed lists the objects that the folder has applied, and nobody else since.
func (f *Follower) followed() (followed []specs.Record) {
	for _, kind := range specs.Kinds() {
		records, _ := f.Store.List(kind, "")
		followed = append(followed, slices.DeleteFunc(records, func(r specs.Record) bool { return !r.Followed })...)
	}
	return followed
}

// findMissing records since when each object that is not held has had no manifest.
// While some routes are refused, no route counts as missing: it may have moved among those.
func (f *Follower) findMissing(held []string, routesRefused bool) {
	since := f.missing
	f.missing = map[specs.Key]time.Time{}
	for _, record := range f.followed() {
		key := specs.KeyOf(record.Object)
		if !isPrunable(record) || f.wanted[key] || slices.Contains(held, key.String()) ||
			routesRefused && key.Kind.IsRouting() {
			continue
		}
		if f.awaitsVersion(record) {
			continue
		}
		f.missing[key] = since[key]
		if since[key].IsZero() {
			f.missing[key] = time.Now()
		}
	}
}

// prune removes the objects that have been missing for long enough. Those that are in use get another period.
func (f *Follower) prune() {
	var due []specs.Key
	for key, since := range f.missing {
		if time.Since(since) >= pruneDelay {
			due = append(due, key)
			f.missing[key] = time.Now()
		}
	}
	if len(due) == 0 {
		return
	}
	slices.SortFunc(due, specs.Key.Compare)
	var removed []specs.Record
	err := f.Store.Update(func(tx *store.Tx) error {
		tx.UseReserve()
		config := configInUse(tx)
		for _, key := range due {
			switch record, _ := tx.Get(key); {
			case !isPrunable(record):
				delete(f.missing, key)
			case !config[key] && !isInUse(tx, record.Object):
				rollout.Perform(tx, rollout.ReleaseClaims(tx, record.Object))
				rollout.Perform(tx, rollout.Delete(tx, record, rollout.Deletion{}, tx.Now))
				removed = append(removed, record)
			}
		}
		return nil
	})
	if err != nil {
		f.Log.Warn("manifest folder: cannot remove what is missing from it: " + err.Error())
		return
	}
	for _, record := range removed {
		delete(f.missing, specs.KeyOf(record.Object))
		f.announceRemoval(record)
	}
}

// announceRemoval makes its event about the node, because an object's own events go with its namespace.
func (f *Follower) announceRemoval(record specs.Record) {
	what := specs.Ref(record.Object)
	if namespace := record.Object.GetNamespace(); namespace != "" {
		what += " from the namespace " + namespace
	}
	message := specs.Printable(fmt.Sprintf("Removed %s, because its manifest in %s is gone", what, record.FiledIn))
	if f.Event == nil {
		f.Warn(reasonPruned, message)
		return
	}
	f.Event(nil, corev1.EventTypeNormal, reasonPruned, message)
}

// isInUse reports whether a volume is bound, or a namespace has to stay.
func isInUse(tx *store.Tx, obj specs.Object) bool {
	if specs.KindOf(obj) != specs.Namespaces {
		return isBound(obj)
	}
	return rollout.CheckDelete(tx, obj) != nil || slices.ContainsFunc(specs.Kinds(), func(kind *specs.Kind) bool {
		return !kind.Diagnostic && slices.ContainsFunc(tx.List(kind, obj.GetName()), func(content specs.Record) bool {
			return kind != specs.ServiceAccounts || !specs.IsBuiltIn(content.Object)
		})
	})
}

// configInUse is the set of ConfigMaps and Secrets that a pod, a workload or a kept revision refers to.
func configInUse(tx *store.Tx) map[specs.Key]bool {
	used := map[specs.Key]bool{}
	for _, kind := range specs.Kinds() {
		for _, record := range tx.List(kind, "") {
			spec, ok := specs.KeptPodSpecOf(record.Object)
			if !ok {
				continue
			}
			namespace := record.Object.GetNamespace()
			for _, key := range specs.ConfigOf(namespace, spec) {
				used[key] = true
			}
			pod := &corev1.Pod{Spec: *spec}
			pod.Namespace = namespace
			for _, key := range specs.PullSecretsOf(specs.WithAccountPullSecrets(pod, tx.Get)) {
				used[key] = true
			}
		}
	}
	return used
}
