package rollout

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"berth/specs"
	"berth/specs/kruise"
)

// The rules of "rollout history", "undo", "pause", "resume", "restart" and "promote",
// which run in the client. They take any workload for which HasRevisions holds.

const changeCauseAnnotation = "kubernetes.io/change-cause"

// ErrAlreadyThere is returned by Undo when the revision asked for has the template that is in force.
var ErrAlreadyThere = errors.New("current template already matches")

// HasRevisions reports whether an object replaces its pods when its template changes.
func HasRevisions(obj specs.Object) bool { return HistoryKind(obj) != nil }

// HistoryKind returns the kind of object in which a workload keeps its revisions, or nil.
func HistoryKind(obj specs.Object) *specs.Kind {
	switch specs.KindOf(obj) {
	case specs.Deployments:
		return specs.ReplicaSets
	case specs.CloneSets:
		return specs.ControllerRevisions
	}
	return nil
}

// Release is one entry of a workload's history.
type Release struct {
	Revision    int64
	Name        string // of the object that keeps it
	Template    corev1.PodTemplateSpec
	Annotations map[string]string
}

// ChangeCause is what the user said that a release was for, if anything.
func (r Release) ChangeCause() string { return r.Annotations[changeCauseAnnotation] }

// History picks a workload's releases out of objects of its HistoryKind, lowest revision first.
func History(workload specs.Object, kept []specs.Object) []Release {
	var history []Release
	for _, obj := range kept {
		release := Release{Name: obj.GetName(), Annotations: obj.GetAnnotations()}
		switch obj := obj.(type) {
		case *appsv1.ReplicaSet:
			release.Revision, release.Template = Revision(obj), obj.Spec.Template
		case *appsv1.ControllerRevision:
			release.Revision, release.Template = obj.Revision, *specs.TemplateOf(obj)
		}
		if metav1.IsControlledBy(obj, workload) && release.Revision > 0 {
			history = append(history, release)
		}
	}
	slices.SortFunc(history, func(a, b Release) int { return cmp.Compare(a.Revision, b.Revision) })
	return history
}

// FindRelease returns the release with a revision, or for 0 the one before the latest.
func FindRelease(history []Release, revision int64) (Release, error) {
	if revision == 0 {
		if len(history) < 2 {
			return Release{}, errors.New("no rollout history found: there is no earlier revision")
		}
		return history[len(history)-2], nil
	}
	if i := slices.IndexFunc(history, func(r Release) bool { return r.Revision == revision }); i >= 0 {
		return history[i], nil
	}
	return Release{}, fmt.Errorf("unable to find specified revision %d in history", revision)
}

// Undo returns a workload with the template and annotations of a release.
// Its replicas, strategy and the rest stay.
func Undo(workload specs.Object, to Release) (specs.Object, error) {
	workload, w, err := editable(workload, "roll back")
	if err != nil {
		return nil, err
	}
	present := *w.Template
	*w.Template = withoutHash(*to.Template.DeepCopy())
	if hash := present.Annotations[specs.ConfigHashAnnotation]; hash != "" && specs.RollsOnConfig(workload) {
		setConfigHash(workload, hash) // an undo brings back no ConfigMap
	}
	if SameTemplate(present, *w.Template) {
		return nil, fmt.Errorf("%w revision %d", ErrAlreadyThere, to.Revision)
	}
	annotations := cloneForEdit(workload.GetAnnotations())
	maps.DeleteFunc(annotations, func(key, _ string) bool { return !isBookkeeping(key) })
	copyAnnotations(annotations, to.Annotations)
	workload.SetAnnotations(annotations)
	return workload, nil
}

// Restart returns a workload with a template that differs only in a note of the time.
func Restart(workload specs.Object, now time.Time) (specs.Object, error) {
	workload, w, err := editable(workload, "restart")
	if err != nil {
		return nil, err
	}
	stamp := now.Format(time.RFC3339)
	if last, err := time.Parse(time.RFC3339, w.Template.Annotations[specs.RestartedAtAnnotation]); err == nil && last.Unix() == now.Unix() {
		stamp = now.Format("2006-01-02T15:04:05.000000000Z07:00") // a second restart within the second counts too
	}
	metav1.SetMetaDataAnnotation(&w.Template.ObjectMeta, specs.RestartedAtAnnotation, stamp)
	return workload, nil
}

// editable returns a copy of a workload whose template may be changed.
func editable(workload specs.Object, verb string) (specs.Object, specs.Workload, error) {
	workload = specs.Copy(workload)
	w, _ := specs.WorkloadOf(workload)
	if w.Paused != nil && *w.Paused {
		kind := specs.KindOf(workload).Singular()
		return nil, w, fmt.Errorf("cannot %s a paused %s; resume it first with 'berth rollout resume %s/%s'", verb, kind, kind, workload.GetName())
	}
	return workload, w, nil
}

// SetPaused returns a workload paused or resumed. It fails if that would change nothing.
func SetPaused(workload specs.Object, paused bool) (specs.Object, error) {
	workload = specs.Copy(workload)
	w, _ := specs.WorkloadOf(workload)
	if w.Paused == nil {
		return nil, fmt.Errorf("%s updates pods only when they are deleted, so there is nothing to pause or resume", specs.Ref(workload))
	}
	if *w.Paused == paused {
		state := "not paused"
		if paused {
			state = "already paused"
		}
		return nil, fmt.Errorf("%s %q is %s", specs.KindOf(workload).GroupResource(), workload.GetName(), state)
	}
	*w.Paused = paused
	return workload, nil
}

// Promote returns a CloneSet with a lower partition, so that more of its pods are updated.
func Promote(workload specs.Object, partition intstr.IntOrString) (specs.Object, error) {
	set, ok := specs.Copy(workload).(*kruise.CloneSet)
	if !ok {
		return nil, fmt.Errorf("%s has no partition to lower; only a CloneSet has", specs.Ref(workload))
	}
	_, pace := set.Rolling()
	if pace == nil {
		return nil, fmt.Errorf("%s has no partition to lower; it updates pods when they are deleted", specs.Ref(set))
	}
	if kept, wanted := keptOld(set), KeptOld(partition, *set.Spec.Replicas); wanted > kept {
		return nil, fmt.Errorf("the partition of %s holds back %d pods, and %s would raise that to %d, which turns no pod back; use 'berth rollout undo' for that",
			specs.Ref(set), kept, &partition, wanted)
	}
	pace.Partition = &partition
	return set, nil
}

// Stranded returns how many pods a workload's partition may leave on its present
// revision once it has been undone. They are then the old ones, which a partition keeps.
func Stranded(workload specs.Object) int32 {
	if set, ok := workload.(*kruise.CloneSet); ok {
		return min(keptOld(set), set.Status.UpdatedReplicas)
	}
	return 0
}
