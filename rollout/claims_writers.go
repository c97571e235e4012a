package rollout

import (
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"berth/specs"
)

// ClaimWriter is a pod that can write to a claim, with the release that it belongs to.
type ClaimWriter struct {
	Pod *corev1.Pod
	// Workload is the pod's Deployment or StatefulSet, and Revision its revision. Any other pod has neither.
	Workload specs.Record
	Revision string
	// RestoreFrom is the revision whose data the pod must start on, if it is part of a rollback.
	RestoreFrom string
}

// Of reports whether the pod belongs to a workload.
func (w ClaimWriter) Of(workload specs.Key) bool {
	return w.Revision != "" && specs.KeyOf(w.Workload.Object) == workload
}

// WriterFor finds a pod's release.
func WriterFor(get func(specs.Key) (specs.Record, bool), pod *corev1.Pod) ClaimWriter {
	ownerOf := func(obj specs.Object) specs.Record {
		key, uid, owned := specs.OwnerOf(obj)
		if owner, _ := get(key); owned && owner.Object != nil && owner.Object.GetUID() == uid {
			return owner
		}
		return specs.Record{}
	}
	owner := ownerOf(pod)
	if _, isSet := owner.Object.(*appsv1.ReplicaSet); isSet {
		owner = ownerOf(owner.Object)
	}
	writer := ClaimWriter{Pod: pod}
	switch owner.Object.(type) {
	case *appsv1.Deployment, *appsv1.StatefulSet:
		writer.Workload = owner
		writer.Revision, _ = ReleaseOf(pod, owner.Object)
	default:
		return writer
	}
	revision, kept := get(HistoryKind(owner.Object).Key(pod.Namespace, writer.Revision))
	if kept && wantsRestore(owner.Object, owner.Restore) {
		_, template := controllerFor(revision.Object).readRevision(revision.Object)
		if wanted, _ := specs.PodTemplateOf(owner.Object); SameTemplate(template, *wanted) {
			writer.RestoreFrom = owner.Restore.From
		}
	}
	return writer
}

// WritersByClaim sorts out some pods by the claims that they write to.
func WritersByClaim(get func(specs.Key) (specs.Record, bool), pods []specs.Record) map[specs.Key][]ClaimWriter {
	writers := map[specs.Key][]ClaimWriter{}
	for _, pod := range podsIn(pods) {
		if specs.IsTerminal(pod.Pod) {
			continue
		}
		for _, claim := range specs.WrittenClaimsOf(pod.Pod) {
			writers[claim] = append(writers[claim], WriterFor(get, pod.Pod))
		}
	}
	return writers
}

// WritersOf lists a workload's pods that have not ended.
func WritersOf(get func(specs.Key) (specs.Record, bool), pods []specs.Record, workload specs.Key) (own []ClaimWriter) {
	for _, pod := range podsIn(pods) {
		if writer := WriterFor(get, pod.Pod); writer.Of(workload) && !specs.IsTerminal(pod.Pod) {
			own = append(own, writer)
		}
	}
	return own
}

// NextClaims returns the claims that a workload's pods will write to once they have its template. It fails if
// a rollout would leave one of those claims with a writer all the time.
func NextClaims(
	get func(specs.Key) (specs.Record, bool), pods []specs.Record, workload specs.Object,
) (claims []specs.Key, err error) {
	key, byClaim := specs.KeyOf(workload), WritersByClaim(get, pods)
	for _, writer := range WritersOf(get, pods, key) {
		for _, claim := range specs.WrittenClaimsOf(successorOf(writer.Pod, workload)) {
			other := slices.IndexFunc(byClaim[claim], func(w ClaimWriter) bool { return !w.Of(key) })
			switch {
			case other >= 0:
				const format = "pod %s, of another workload, writes to the claim %s too"
				return nil, fmt.Errorf(format, byClaim[claim][other].Pod.Name, claim.Name)
			case !slices.Contains(claims, claim):
				claims = append(claims, claim)
			case key.Kind == specs.StatefulSets:
				const format = "its pods share the claim %s, so two releases would write to it at once"
				return nil, fmt.Errorf(format, claim.Name)
			}
		}
	}
	return claims, nil
}

// successorOf returns the pod that would replace one of a workload's, as far as its claims go.
func successorOf(pod *corev1.Pod, workload specs.Object) *corev1.Pod {
	template, _ := specs.PodTemplateOf(workload)
	next := &corev1.Pod{ObjectMeta: pod.ObjectMeta, Spec: template.Spec}
	set, isSet := workload.(*appsv1.StatefulSet)
	if !isSet {
		return next
	}
	isOrdinals := func(v corev1.Volume) bool {
		isItsTemplate := func(c corev1.PersistentVolumeClaim) bool { return c.Name == v.Name }
		return slices.ContainsFunc(set.Spec.VolumeClaimTemplates, isItsTemplate)
	}
	next.Spec.Volumes = slices.DeleteFunc(slices.Clone(next.Spec.Volumes), isOrdinals)
	for _, volume := range pod.Spec.Volumes {
		if isOrdinals(volume) {
			next.Spec.Volumes = append(next.Spec.Volumes, volume)
		}
	}
	return next
}

// ReplaceReaders plans to delete the pods that only read a claim whose folder has been exchanged, since
// their mounts keep the displaced one. It leaves, and names, those whose deletion would lose or fail their work.
func ReplaceReaders(view View, claim specs.Key, now specs.Now) (steps []Step, left []string) {
	for _, pod := range podsIn(view.List(specs.Pods, claim.Namespace)) {
		has := slices.Contains(specs.ClaimsOf(pod.Pod), claim)
		writes := slices.Contains(specs.WrittenClaimsOf(pod.Pod), claim)
		switch owner, _, owned := specs.OwnerOf(pod.Pod); {
		case !has || writes || !isActive(pod.Pod):
		case owned && owner.Kind != specs.Jobs:
			steps = append(steps, terminate(pod, nil, now)...)
		default:
			left = append(left, pod.Name)
		}
	}
	return steps, left
}
