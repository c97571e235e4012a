package rollout

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"berth/specs"
)

// The rules of "rollout history", "undo", "pause", "resume", "restart" and "promote",
// which run in the client. They take any workload whose kind HasRollouts.

const changeCauseAnnotation = "kubernetes.io/change-cause"

// ErrAlreadyAtRevision is returned by Undo when the revision asked for has the template that is in force.
var ErrAlreadyAtRevision = errors.New("current template already matches")

// HistoryKind returns the kind of object in which a workload keeps its revisions, or nil.
func HistoryKind(obj specs.Object) *specs.Kind { return controllerFor(obj).history }

// Release is one revision in a workload's history.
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
		read := controllerFor(obj).readRevision
		if read == nil || !metav1.IsControlledBy(obj, workload) {
			continue
		}
		release := Release{Name: obj.GetName(), Annotations: obj.GetAnnotations()}
		release.Revision, release.Template = read(obj)
		if release.Revision > 0 {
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
	workload, template, err := editable(workload, "roll back")
	if err != nil {
		return nil, err
	}
	present := *template
	*template = withoutHash(*to.Template.DeepCopy())
	if hash := present.Annotations[specs.ConfigHashAnnotation]; hash != "" && specs.RollsOnConfig(workload) {
		setConfigHash(workload, hash) // an undo brings back no ConfigMap
	}
	if SameTemplate(present, *template) {
		return nil, fmt.Errorf("%w revision %d", ErrAlreadyAtRevision, to.Revision)
	}
	annotations := cloneForEdit(workload.GetAnnotations())
	maps.DeleteFunc(annotations, func(key, _ string) bool { return !isUncopiedAnnotation(key) })
	copyAnnotations(annotations, to.Annotations)
	keepRollbackData(annotations, workload)
	workload.SetAnnotations(annotations)
	return workload, nil
}

// Restart returns a workload whose template differs only in the restartedAt annotation.
func Restart(workload specs.Object, now time.Time) (specs.Object, error) {
	workload, template, err := editable(workload, "restart")
	if err != nil {
		return nil, err
	}
	stamp := now.Format(time.RFC3339)
	last, err := time.Parse(time.RFC3339, template.Annotations[specs.RestartedAtAnnotation])
	if err == nil && last.Unix() == now.Unix() {
		stamp = now.Format("2006-01-02T15:04:05.000000000Z07:00") // a second restart within the second counts too
	}
	metav1.SetMetaDataAnnotation(&template.ObjectMeta, specs.RestartedAtAnnotation, stamp)
	return workload, nil
}

// editable returns a copy of a workload, and its template, if that may be changed.
func editable(workload specs.Object, verb string) (specs.Object, *corev1.PodTemplateSpec, error) {
	if specs.IsPaused(workload) {
		kind := specs.KindOf(workload).Singular()
		return nil, nil, fmt.Errorf("cannot %s a paused %s; resume it first with 'berth rollout resume %s/%s'",
			verb, kind, kind, workload.GetName())
	}
	workload = specs.Copy(workload)
	template, _ := specs.PodTemplateOf(workload)
	return workload, template, nil
}

// SetPaused returns a workload paused or resumed. It fails if that would change nothing.
func SetPaused(workload specs.Object, paused bool) (specs.Object, error) {
	workload = specs.Copy(workload)
	field, ok := specs.PausedOf(workload)
	if !ok {
		const format = "%s has nothing to pause or resume: its update strategy has no such field"
		return nil, fmt.Errorf(format, specs.Ref(workload))
	}
	if *field == paused {
		state := "not paused"
		if paused {
			state = "already paused"
		}
		return nil, fmt.Errorf("%s %q is %s", specs.KindOf(workload).GroupResource(), workload.GetName(), state)
	}
	*field = paused
	return workload, nil
}

// Promote returns a workload with a lower partition, so that more of its pods are updated.
func Promote(workload specs.Object, partition intstr.IntOrString) (specs.Object, error) {
	promote := controllerFor(workload).promote
	if promote == nil {
		return nil, fmt.Errorf("%s has no partition to lower; only a %s has", specs.Ref(workload), kindsWithPartition())
	}
	return promote(workload, partition)
}

func errNoPartition(workload specs.Object) error {
	return fmt.Errorf("%s has no partition to lower; it updates pods when they are deleted", specs.Ref(workload))
}

func errRaisesPartition(workload specs.Object, partition intstr.IntOrString, kept, wanted int32) error {
	return fmt.Errorf("the partition of %s holds back %d pods, and %s would raise that to %d, "+
		"which turns no pod back; use 'berth rollout undo' for that", specs.Ref(workload), kept, &partition, wanted)
}

// kindsWithPartition names the kinds that Promote takes, joined by "or a".
func kindsWithPartition() string {
	var names []string
	for _, c := range controllers {
		if c.promote != nil {
			names = append(names, c.kind.Kind)
		}
	}
	return strings.Join(names, " or a ")
}

func heldBack(workload specs.Object) (kept, old, updated int32) {
	if count := controllerFor(workload).heldBack; count != nil {
		return count(workload)
	}
	return 0, 0, 0
}

// PodsLeftByUndo returns how many pods a workload's partition may leave on its present revision after an undo. The undo
// makes those pods the old ones, and a partition keeps old pods.
func PodsLeftByUndo(workload specs.Object) int32 {
	kept, _, updated := heldBack(workload)
	return min(kept, updated)
}

// ReleasesPods reports whether a change to a workload lowers its partition so that more of its pods are updated.
func ReleasesPods(before, after specs.Object) bool {
	keptBefore, old, _ := heldBack(before)
	keptAfter, _, _ := heldBack(after)
	return keptAfter < min(keptBefore, old)
}

// UpdatesEveryPod reports whether a change to a workload's template, such as Restart makes, gives
// all its pods new containers.
func UpdatesEveryPod(workload specs.Object) bool {
	if updatesEveryPod := controllerFor(workload).updatesEveryPod; updatesEveryPod != nil {
		return updatesEveryPod(workload)
	}
	return specs.KindOf(workload).HasRollouts()
}

// DescribeUpdate says how a workload moves its pods from an old template to its own, to follow "its pods will be".
func DescribeUpdate(workload specs.Object, old *corev1.PodTemplateSpec) string {
	if describe := controllerFor(workload).describeUpdate; describe != nil {
		return describe(workload, old)
	}
	return "replaced"
}

// ReleaseOf returns the name of the Release that a pod was created from, and whether the pod belongs to the workload.
// For a kind without rollouts the name is "".
func ReleaseOf(pod *corev1.Pod, workload specs.Object) (string, bool) {
	if releaseOf := controllerFor(workload).releaseOf; releaseOf != nil {
		return releaseOf(pod, workload)
	}
	return "", metav1.IsControlledBy(pod, workload)
}

// UpdateRevision names the Release that a workload is rolling out, for the kinds whose status does not have its number.
// Progress cannot check a revision for those, so its caller does.
func UpdateRevision(workload specs.Object) (name string, known bool) {
	if updateRevision := controllerFor(workload).updateRevision; updateRevision != nil {
		return updateRevision(workload)
	}
	return "", false
}
