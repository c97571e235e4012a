package rollout

import (
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/specs"
)

// A workload with specs.RollOnConfigAnnotation has a digest of its ConfigMaps and Secrets in its template, so that a
// change to them is an ordinary change of template. These rules run in the same commit as the write of the ConfigMap or
// Secret, so "rollout status" right after that write already waits for the rollout.

func configUsedBy(obj specs.Object) (keys []specs.Key, follows bool) {
	if obj == nil || !specs.KindOf(obj).HasRollouts() || !specs.RollsOnConfig(obj) {
		return nil, false
	}
	template, _ := specs.PodTemplateOf(obj)
	return specs.ConfigOf(obj.GetNamespace(), &template.Spec), true
}

func configHash(workload specs.Object) string {
	template, _ := specs.PodTemplateOf(workload)
	return template.Annotations[specs.ConfigHashAnnotation]
}

func setConfigHash(workload specs.Object, hash string) {
	template, _ := specs.PodTemplateOf(workload)
	metav1.SetMetaDataAnnotation(&template.ObjectMeta, specs.ConfigHashAnnotation, hash)
}

func digestOf(view View, keys []specs.Key) string {
	var content []byte
	for _, key := range keys {
		if record, ok := view.Get(key); ok {
			content = fmt.Appendf(content, "%s %x\n", key, specs.DataOf(record.Object)) // maps print in order
		}
	}
	return specs.Digest(string(content), 13)
}

// lacksConfig reports whether a required ConfigMap or Secret of a workload is missing. The rollout waits for it, so
// that deleting several objects and creating them again one by one, unchanged, rolls nothing.
func lacksConfig(view View, workload specs.Object) bool {
	template, _ := specs.PodTemplateOf(workload)
	required := specs.RequiredConfigOf(workload.GetNamespace(), &template.Spec)
	return slices.ContainsFunc(required, func(key specs.Key) bool {
		_, exists := view.Get(key)
		return !exists
	})
}

// StampConfig puts the digest into a workload that is about to replace old, which may be nil. A workload that uses the
// same objects as before keeps its digest, so that deleting one of them never rolls it.
func StampConfig(view View, next, old specs.Object) {
	keys, follows := configUsedBy(next)
	switch before, followed := configUsedBy(old); {
	case follows && followed && slices.Equal(keys, before):
		setConfigHash(next, configHash(old))
	case follows:
		setConfigHash(next, digestOf(view, keys))
	}
}

// ConfigFollowers lists the workloads that roll out when their ConfigMaps or Secrets change. An empty
// namespace means all of them.
func ConfigFollowers(view View, namespace string) (followers []specs.Record) {
	for _, kind := range specs.KindsWith((*specs.Kind).HasRollouts) {
		followers = append(followers, view.List(kind, namespace)...)
	}
	return slices.DeleteFunc(followers, func(r specs.Record) bool { return !specs.RollsOnConfig(r.Object) })
}

// FollowConfig plans a new digest for the workloads that use an object which has just been written.
func FollowConfig(view View, written specs.Key) []Step {
	var plan Plan
	if written.Kind != specs.ConfigMaps && written.Kind != specs.Secrets {
		return nil
	}
	for _, record := range ConfigFollowers(view, written.Namespace) {
		keys, _ := configUsedBy(record.Object)
		if !slices.Contains(keys, written) || lacksConfig(view, record.Object) {
			continue
		}
		if hash := digestOf(view, keys); hash != configHash(record.Object) {
			record.Object = specs.Copy(record.Object)
			record.Object.SetGeneration(record.Object.GetGeneration() + 1)
			setConfigHash(record.Object, hash)
			plan.add(Update, record, Event{})
		}
	}
	return plan.Steps
}
