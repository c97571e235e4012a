package rollout

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"berth/specs"
)

// controllers is the table of controllers. Each is defined in the file of its kind; a kind that needs none has no row.
// Where two could adopt the same object, the earlier is woken first.
var controllers []controller

func init() { // not an initializer, since the passes use the table
	controllers = []controller{
		replicaSetController(),
		replicationControllerController(),
		cloneSetController(),
		statefulSetController(),
		daemonSetController(),
		jobController(),
		cronJobController(),
		deploymentController(),
		controllerRevisionController(),
		podController(),
		namespaceController(),
		serviceAccountController(),
		claimController(),
		volumeController(),
		snapshotController(),
	}
}

// controller is the rules for one kind. It leaves out what it does not have.
type controller struct {
	kind *specs.Kind
	// pass plans what is due for one object, on a node that may run maxPods pods.
	pass func(view View, record specs.Record, maxPods int, now specs.Now) Plan
	// owns is the kind that it creates. It adopts ownerless objects of that kind, and of its history's kind, if
	// its selector matches them.
	owns *specs.Kind
	// wakes lists the objects that need a pass after a change to an object of this kind. Woken adds the object itself,
	// its owner and the workloads that could adopt it.
	wakes func(view View, before, after specs.Object) []specs.Key
	// watchesPod reports whether a change to a pod concerns a workload of this kind that owns the pod's owner.
	watchesPod func(before, after specs.Object) bool
	// runsLast makes its passes wait until no other kind's are due. See Queue.
	runsLast bool
	// batchesReadiness delays its pass after a pod's readiness changes. See BatchesReadiness.
	batchesReadiness bool
	// countsPods keeps the record of a deleted pod until the pass has seen its end. See AwaitsCount.
	countsPods bool
	// finalizer keeps a deleted object until its own pass removes it.
	finalizer string
	// progress is Progress for this kind.
	progress func(obj specs.Object, revision int64) (message string, done bool, err error)
	// checkUpdate is validation that needs the node's other objects. old is nil for a new object.
	checkUpdate func(view View, next, old specs.Object) field.ErrorList
	// podRefused is RecordRefusedPod for this kind.
	podRefused func(record specs.Record, cause string, now specs.Now) []Step
	// showHold records in an object's status that it is held. See IsHeld.
	showHold func(specs.Object)
	// markRestored marks a workload whose record is from an earlier state of the store. See HoldAll.
	markRestored func(*specs.Marks)
	// readRevision is for a kind that keeps other workloads' history.
	readRevision func(specs.Object) (revision int64, template corev1.PodTemplateSpec)

	rollouts
	partition
}

// rollouts is for the kinds that have specs.Kind.HasRollouts.
type rollouts struct {
	// history is the kind that keeps its revisions: ReplicaSets or ControllerRevisions.
	history *specs.Kind
	// releaseOf is ReleaseOf for this kind.
	releaseOf func(pod *corev1.Pod, workload specs.Object) (string, bool)
	// isUpdated reports whether a pod, which may have no owner, is of the workload's present revision.
	isUpdated func(pod *corev1.Pod, workload specs.Object) bool

	// The rest are optional.

	// revisionHashLabel is the label in which each of its ControllerRevisions has its hash.
	revisionHashLabel string
	// updatesEveryPod reports whether a change of the template reaches all pods by itself. The default is true.
	updatesEveryPod func(workload specs.Object) bool
	// describeUpdate is DescribeUpdate for this kind. The default is "replaced".
	describeUpdate func(workload specs.Object, old *corev1.PodTemplateSpec) string
	// updateRevision is UpdateRevision, for a kind whose progress cannot check a revision's number.
	updateRevision func(workload specs.Object) (name string, known bool)
	// restartDeadline counts a finished pull as progress. The default is for the kinds that use revisionRollout.
	restartDeadline func(unattended)
}

// partition is for the kinds that can hold pods back from a rollout.
type partition struct {
	// heldBack returns how many pods the partition keeps on old revisions, how many pods are old,
	// and how many are updated.
	heldBack func(workload specs.Object) (kept, old, updated int32)
	promote  func(workload specs.Object, to intstr.IntOrString) (specs.Object, error)
}

// controllerOf returns a kind's row, or an empty one.
func controllerOf(kind *specs.Kind) *controller {
	if i := slices.IndexFunc(controllers, func(c controller) bool { return c.kind == kind }); i >= 0 {
		return &controllers[i]
	}
	return &noController
}

var noController controller

func controllerFor(obj specs.Object) *controller { return controllerOf(specs.KindOf(obj)) }

// OwnedKind returns the kind of object that a workload makes directly, such as pods or ReplicaSets, or nil.
func OwnedKind(obj specs.Object) *specs.Kind { return controllerFor(obj).owns }

// BatchesReadiness reports whether a kind's pass should wait a moment after one pod's readiness has changed, so that it
// sees other pods' changes too. Its rollout would take smaller steps if it saw them one by one.
func BatchesReadiness(kind *specs.Kind) bool { return controllerOf(kind).batchesReadiness }

// CheckUpdate does the validation of an object that needs the node's other objects. old is nil for a new object.
func CheckUpdate(view View, next, old specs.Object) field.ErrorList {
	if check := controllerFor(next).checkUpdate; check != nil {
		return check(view, next, old)
	}
	return nil
}

// RecordRefusedPod plans to show in a workload's status why a pod that it planned was not admitted,
// if its kind has a condition for that.
func RecordRefusedPod(view View, workload specs.Key, cause string, now specs.Now) []Step {
	record, exists := view.Get(workload)
	if podRefused := controllerOf(workload.Kind).podRefused; exists && podRefused != nil {
		return podRefused(record, cause, now)
	}
	return nil
}

// Progress says how far an object has come towards its desired state, in kubectl's words where kubectl has some.
// It fails if the object will not get there. For a kind whose status has a revision number, it also fails if
// revision is neither 0 nor that number. See UpdateRevision for the other kinds.
func Progress(obj specs.Object, revision int64) (message string, done bool, err error) {
	if progress := controllerFor(obj).progress; progress != nil {
		return progress(obj, revision)
	}
	return "", true, nil
}
