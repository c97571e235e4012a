package rollout

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"berth/specs"
)

const claimFinalizer = "kubernetes.io/pvc-protection"

func claimController() controller {
	return controller{kind: specs.Claims, pass: nextForClaim, wakes: wokenByClaim, finalizer: claimFinalizer}
}

func wokenByClaim(view View, before, after specs.Object) []specs.Key {
	claim := cmp.Or(after, before).(*corev1.PersistentVolumeClaim)
	keys := []specs.Key{specs.Volumes.Key("", claim.Spec.VolumeName)}
	if before == nil || after == nil {
		keys = append(keys, statefulSetsOfClaim(view, claim)...)
	}
	return keys
}

// IsDisposable reports whether a claim has been deleted and its last pod has gone.
// What is left to do is for the agent: first the folder, and then the record.
func IsDisposable(claim specs.Object) bool {
	return claim.GetDeletionTimestamp() != nil && len(claim.GetFinalizers()) == 0
}

// nextForClaim binds a claim and admits pods to it. A worker mounts a claim only
// once its pod's admission is stored, so a claim never goes from under a pod that is just starting.
func nextForClaim(view View, record specs.Record, _ int, now specs.Now) Plan {
	var plan Plan
	stored, marks := record.Object.(*corev1.PersistentVolumeClaim), record.Marks
	claim := stored.DeepCopy()
	users := slices.DeleteFunc(podsIn(view.List(specs.Pods, claim.Namespace)), func(pod Pod) bool {
		return specs.IsTerminal(pod.Pod) || !slices.Contains(specs.ClaimsOf(pod.Pod), specs.KeyOf(claim))
	})
	switch {
	case claim.DeletionTimestamp != nil:
		claim.Finalizers = nil
		// A pod that was rebuilt from its containers has the claim mounted, whatever this store has admitted.
		if slices.ContainsFunc(users, func(pod Pod) bool { return pod.Sequence <= marks.Admitted || pod.Recovered }) {
			claim.Finalizers = []string{claimFinalizer}
		}
	case !plan.bind(view, claim, &marks, now) || len(users) == 0:
	case slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteOncePod):
		marks.Admitted = max(marks.Admitted, users[0].Sequence)
	default:
		marks.Admitted = max(marks.Admitted, users[len(users)-1].Sequence)
	}
	if record.Admitted == 0 && marks.Admitted > 0 {
		marks.Unused = marks.DataIn == ""
	}
	if marks != record.Marks || !specs.Equal(claim, stored) {
		plan.add(Update, specs.Record{Object: claim, Marks: marks}, Event{})
	}
	return plan
}

// bind gives a claim the smallest volume that suits it, or else a folder of its own, and reports whether it
// has either. Until a pod has used that folder, a volume may still take its place. A claim that has had data
// is given only what holds that data, unless it names a volume.
func (p *Plan) bind(view View, claim *corev1.PersistentVolumeClaim, marks *specs.Marks, now specs.Now) bool {
	if claim.Status.Phase == corev1.ClaimBound && claim.Spec.VolumeName != "" {
		return true
	}
	if AwaitsCopy(claim, *marks) {
		return false
	}
	SetCopyFailure(claim, nil, now)
	volumes := slices.DeleteFunc(view.List(specs.Volumes, ""), func(r specs.Record) bool {
		return marks.Admitted > 0 || !suits(view, r.Object.(*corev1.PersistentVolume), claim, marks.DataIn)
	})
	isUninspected := func(r specs.Record) bool { return r.Uninspected }
	if marks.Admitted == 0 && marks.Uninspected || slices.ContainsFunc(volumes, isUninspected) {
		return false
	}
	if len(volumes) == 0 {
		return bindOwnFolder(claim, *marks, now)
	}
	best := slices.MinFunc(volumes, func(x, y specs.Record) int {
		a, b := x.Object.(*corev1.PersistentVolume).Spec, y.Object.(*corev1.PersistentVolume).Spec
		return cmp.Or(falseFirst(a.ClaimRef == nil, b.ClaimRef == nil), a.Capacity.Storage().Cmp(*b.Capacity.Storage()))
	})
	volume := best.Object.(*corev1.PersistentVolume).DeepCopy()
	marks.Accepted = marks.Accepted || best.Accepted || isHandedOver(volume)
	best.Accepted = false
	volume.Spec.ClaimRef = specs.ClaimRef(specs.KeyOf(claim), claim.UID)
	volume.Status.Phase = corev1.VolumeBound
	event := Event{Reason: "Bound", Message: "Bound to the volume ", Named: true}
	p.add(Update, specs.Record{Object: volume, Marks: best.Marks}, event)
	claim.Spec.VolumeName = volume.Name
	claim.Status = corev1.PersistentVolumeClaimStatus{
		Phase:       corev1.ClaimBound,
		AccessModes: volume.Spec.AccessModes,
		Capacity:    volume.Spec.Capacity,
	}
	return true
}

// bindOwnFolder is bind for a claim that no volume suits.
func bindOwnFolder(claim *corev1.PersistentVolumeClaim, marks specs.Marks, now specs.Now) bool {
	status := &claim.Status
	wait := func(cause, remedy string) bool {
		*status = corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimPending, Conditions: status.Conditions}
		SetDataMissing(claim, "VolumeMissing", cause, remedy, now)
		return false
	}
	switch {
	case claim.Spec.VolumeName != "":
		return false
	case marks.Admitted == 0 && marks.DataIn != "" && marks.DataIn != specs.OwnFolder:
		return wait("that is in "+marks.DataIn+", and no free PersistentVolume has that folder", "apply its volume")
	case claim.Spec.Selector != nil && marks.DataIn == specs.OwnFolder:
		return wait("that is in a folder of its own, but its selector asks for a volume", "remove the selector")
	case claim.Spec.Selector != nil:
		return false
	}
	status.Phase = corev1.ClaimBound
	status.AccessModes = claim.Spec.AccessModes
	status.Capacity = claim.Spec.Resources.Requests
	return true
}

// suits reports whether a volume can serve a claim. One that served a claim of the
// same name before does again, lest that claim be given an empty folder in its place.
func suits(view View, volume *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim, dataIn string) bool {
	spec, wanted := volume.Spec, claim.Spec
	switch {
	case volume.DeletionTimestamp != nil || isBound(view, volume):
		return false
	case wanted.VolumeName != "" && wanted.VolumeName != volume.Name:
		return false
	case dataIn != "" && dataIn != specs.FolderOf(volume) && wanted.VolumeName == "":
		return false
	case spec.ClaimRef != nil:
		return cmp.Or(spec.ClaimRef.Namespace, metav1.NamespaceDefault) == claim.Namespace && spec.ClaimRef.Name == claim.Name
	case wanted.VolumeName != "" || dataIn != "":
		return true
	case volume.Annotations[specs.StandInAnnotation] == "true" || isNamedByClaim(view, volume):
		return false
	}
	// The selector has been validated.
	selector, _ := metav1.LabelSelectorAsSelector(cmp.Or(wanted.Selector, &metav1.LabelSelector{}))
	lacksMode := func(mode corev1.PersistentVolumeAccessMode) bool { return !slices.Contains(spec.AccessModes, mode) }
	return spec.StorageClassName == ptr.Deref(wanted.StorageClassName, "") &&
		selector.Matches(labels.Set(volume.Labels)) &&
		spec.Capacity.Storage().Cmp(*wanted.Resources.Requests.Storage()) >= 0 &&
		!slices.ContainsFunc(wanted.AccessModes, lacksMode)
}

// isNamedByClaim keeps a volume's data for the claim that asks for it, whichever claim of an apply is bound first.
func isNamedByClaim(view View, volume *corev1.PersistentVolume) bool {
	return slices.ContainsFunc(view.List(specs.Claims, ""), func(r specs.Record) bool {
		return r.Object.(*corev1.PersistentVolumeClaim).Spec.VolumeName == volume.Name
	})
}
