package rollout

import (
	"fmt"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"berth/specs"
)

// The rules of specs.RollbackDataAnnotation. They hold a rollout until the agent has found that a snapshot can be
// taken, and record that a rollback wants its data. The agent does the rest before it starts each new pod.

// SnapshotPossible is the condition that says whether a workload's claims can be copied before its rollout.
const SnapshotPossible appsv1.DeploymentConditionType = "SnapshotPossible"

// SnapshotRefused is the reason of SnapshotPossible once the agent has found an obstacle.
const SnapshotRefused = "SnapshotRefused"

var (
	snapshotUnchecked = conditionState{corev1.ConditionFalse, "Checking"}
	snapshotRefused   = conditionState{corev1.ConditionFalse, SnapshotRefused}
	snapshotChecked   = conditionState{corev1.ConditionTrue, "Checked"}
)

// awaitSnapshotCheck reports whether a workload's old pods must stay until the agent answers with
// RecordSnapshotCheck. A rollback with its data takes no room, and does not wait.
func (u unattended) awaitSnapshotCheck(revision string, hasOldPods bool) bool {
	if !hasOldPods || !specs.RollsBackData(u.workload) || u.marks.Restore.From != "" {
		specs.RemoveCondition(u.workload, string(SnapshotPossible))
		u.marks.Checking = ""
		return false
	}
	if check, _ := conditionOf(u.workload, SnapshotPossible); u.marks.Checking != revision || check.reason == "" {
		u.marks.Checking = revision
		specs.RemoveCondition(u.workload, string(SnapshotPossible))
		setCondition(u.workload, SnapshotPossible, snapshotUnchecked, "Measuring the claims.", u.now)
	}
	return AwaitsSnapshotCheck(u.workload)
}

// AwaitsSnapshotCheck reports whether a workload's rollout waits for RecordSnapshotCheck.
func AwaitsSnapshotCheck(workload specs.Object) bool {
	check, _ := conditionOf(workload, SnapshotPossible)
	return check.status == corev1.ConditionFalse
}

// RecordSnapshotCheck plans to record whether anything stands in the way of the rollout to a revision.
func RecordSnapshotCheck(record specs.Record, revision string, obstacle error, now specs.Now) []Step {
	if !AwaitsSnapshotCheck(record.Object) || record.Checking != revision {
		return nil
	}
	state, message := snapshotChecked, "The claims can be copied."
	if obstacle != nil {
		state, message = snapshotRefused, "The old pods stay, since no snapshot can be taken: "+obstacle.Error()
	}
	if _, was := conditionOf(record.Object, SnapshotPossible); was == message {
		return nil
	}
	record.Object = specs.Copy(record.Object)
	specs.RemoveCondition(record.Object, string(SnapshotPossible))
	setCondition(record.Object, SnapshotPossible, state, message, now)
	return []Step{{Verb: Update, Record: record}}
}

// syncRestore turns specs.RestoreDataAnnotation into a mark, which lasts as long as the template does.
func (u unattended) syncRestore() {
	if from, asked := u.workload.GetAnnotations()[specs.RestoreDataAnnotation]; asked {
		delete(u.workload.GetAnnotations(), specs.RestoreDataAnnotation)
		u.requestRestore(from)
	}
	if u.marks.Restore.From != "" && !wantsRestore(u.workload, u.marks.Restore) {
		u.marks.Restore = specs.DataRestore{}
	}
}

func (u unattended) requestRestore(from string) {
	if specs.RollsBackData(u.workload) {
		template, _ := specs.PodTemplateOf(u.workload)
		u.marks.Restore = specs.DataRestore{From: from, Template: specs.TemplateHash(template, 0)}
	}
}

func wantsRestore(workload specs.Object, restore specs.DataRestore) bool {
	template, _ := specs.PodTemplateOf(workload)
	return restore.From != "" && specs.RollsBackData(workload) && restore.Template == specs.TemplateHash(template, 0)
}

// CancelRestores plans to drop the requests for data in a store from the past. The data may be newer than they are.
func CancelRestores(view View) (steps []Step) {
	for _, record := range slices.Concat(view.List(specs.Deployments, ""), view.List(specs.StatefulSets, "")) {
		if _, asked := record.Object.GetAnnotations()[specs.RestoreDataAnnotation]; asked || record.Restore.From != "" {
			record.Object, record.Restore = specs.Copy(record.Object), specs.DataRestore{}
			delete(record.Object.GetAnnotations(), specs.RestoreDataAnnotation)
			steps = append(steps, Step{Verb: Update, Record: record})
		}
	}
	return steps
}

// UndoWithData is Undo, with the request for the data that the release left.
func UndoWithData(workload specs.Object, to Release) (specs.Object, error) {
	undone, err := Undo(workload, to)
	if err == nil {
		undone.GetAnnotations()[specs.RestoreDataAnnotation] = to.Name
	}
	return undone, err
}

// checkRestore refuses a request for data that cannot be met.
func checkRestore(view View, next, _ specs.Object) field.ErrorList {
	from, asked := next.GetAnnotations()[specs.RestoreDataAnnotation]
	if !asked {
		return nil
	}
	refuse := func(why string) field.ErrorList {
		path := field.NewPath("metadata", "annotations").Key(specs.RestoreDataAnnotation)
		return field.ErrorList{field.Forbidden(path, "the data cannot be rolled back: "+why)}
	}
	if !specs.RollsBackData(next) {
		return refuse("it needs the annotation " + specs.RollbackDataAnnotation + `: "true"`)
	}
	isWanted := func(r specs.Record) bool {
		return r.Object.GetLabels()[specs.SnapshotReasonLabel] == specs.BeforeRollout &&
			r.Object.GetAnnotations()[specs.SnapshotRevisionAnnotation] == from &&
			r.Object.GetDeletionTimestamp() == nil
	}
	if !slices.ContainsFunc(view.List(specs.VolumeSnapshots, next.GetNamespace()), isWanted) {
		return refuse("there is no snapshot from " + from + "; see 'berth get volumesnapshots -o wide'")
	}
	pods := view.List(specs.Pods, next.GetNamespace())
	if _, err := WritersOfWorkload(view.Get, pods, specs.KeyOf(next)); err != nil {
		return refuse(err.Error())
	}
	return nil
}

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

// WritersOfWorkload returns a pod for each claim that a workload writes to. It fails if a rollout
// would leave one of those claims with a writer all the time.
func WritersOfWorkload(
	get func(specs.Key) (specs.Record, bool), pods []specs.Record, workload specs.Key,
) (map[specs.Key]ClaimWriter, error) {
	own := map[specs.Key]ClaimWriter{}
	byClaim := WritersByClaim(get, pods)
	for _, claim := range slices.SortedFunc(maps.Keys(byClaim), specs.Key.Compare) {
		writers := byClaim[claim]
		ours := slices.IndexFunc(writers, func(w ClaimWriter) bool { return w.Of(workload) })
		other := slices.IndexFunc(writers, func(w ClaimWriter) bool { return !w.Of(workload) })
		switch {
		case ours < 0:
			continue
		case other >= 0:
			const format = "pod %s, of another workload, writes to the claim %s too"
			return nil, fmt.Errorf(format, writers[other].Pod.Name, claim.Name)
		case workload.Kind == specs.StatefulSets && len(writers) > 1:
			return nil, fmt.Errorf("its pods share the claim %s, so two releases would write to it at once", claim.Name)
		}
		own[claim] = writers[ours]
	}
	return own, nil
}
