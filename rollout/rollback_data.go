package rollout

import (
	"errors"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"berth/specs"
	"berth/specs/snapshot"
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

// keepRollbackData gives the annotations of an undo the workload's own specs.RollbackDataAnnotation, whatever
// the revision had. Revisions have it only for kubectl, whose undo drops every annotation that they lack.
func keepRollbackData(annotations map[string]string, workload specs.Object) {
	delete(annotations, specs.RollbackDataAnnotation)
	if value, ok := workload.GetAnnotations()[specs.RollbackDataAnnotation]; ok {
		annotations[specs.RollbackDataAnnotation] = value
	}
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
	if err := checkSnapshots(view, next, from); err != nil {
		return refuse(err.Error())
	}
	return nil
}

// checkSnapshots fails unless each of a workload's pods can have all its claims back as a revision left them, or none.
func checkSnapshots(view View, workload specs.Object, from string) error {
	const hint = "; see 'berth get volumesnapshots -o wide'"
	namespace := workload.GetNamespace()
	pods := view.List(specs.Pods, namespace)
	if _, err := NextClaims(view.Get, pods, workload); err != nil {
		return err
	}
	kept := map[specs.Key]bool{} // by claim
	for _, record := range view.List(specs.VolumeSnapshots, namespace) {
		s := record.Object.(*snapshot.VolumeSnapshot)
		if specs.IsRollbackSnapshot(s, from) {
			kept[specs.Claims.Key(namespace, s.Spec.Source.PersistentVolumeClaimName)] = true
		}
	}
	if len(kept) == 0 {
		return errors.New("there is no snapshot from " + from + ", or it is outdated" + hint)
	}
	for _, writer := range WritersOf(view.Get, pods, specs.KeyOf(workload)) {
		claims, changed := specs.WrittenClaimsOf(successorOf(writer.Pod, workload)), specs.WrittenClaimsOf(writer.Pod)
		lacking := slices.IndexFunc(claims, func(c specs.Key) bool { return !kept[c] && slices.Contains(changed, c) })
		if lacking >= 0 && slices.ContainsFunc(claims, func(c specs.Key) bool { return kept[c] }) {
			return errors.New("the claim " + claims[lacking].Name + " has no snapshot from " + from + hint)
		}
	}
	return nil
}
