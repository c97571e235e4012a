package rollout

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"

	"berth/specs"
)

func volumeController() controller {
	return controller{
		kind:      specs.Volumes,
		pass:      nextForVolume,
		wakes:     wokenByVolume,
		finalizer: "kubernetes.io/pv-protection",
	}
}

func wokenByVolume(view View, _, _ specs.Object) (keys []specs.Key) {
	for _, claim := range view.List(specs.Claims, "") {
		keys = append(keys, specs.KeyOf(claim.Object))
	}
	return keys
}

// nextForVolume keeps a volume's phase true, and lets one that was deleted go once no claim has it.
func nextForVolume(view View, record specs.Record, _ int, _ specs.Now) Plan {
	var plan Plan
	volume, phase := *record.Object.(*corev1.PersistentVolume), corev1.VolumeAvailable
	switch {
	case isBound(view, &volume):
		phase = corev1.VolumeBound
	case volume.DeletionTimestamp != nil:
		plan.add(Remove, record, Event{})
		return plan
	case volume.Spec.ClaimRef != nil && volume.Spec.ClaimRef.UID != "":
		phase = corev1.VolumeReleased
	}
	if volume.Status.Phase != phase {
		record.Accepted = record.Accepted || isHandedOver(&volume)
		volume.Status.Phase = phase
		plan.add(Update, specs.Record{Object: &volume, Marks: record.Marks}, Event{})
	}
	return plan
}

func isBound(view View, volume *corev1.PersistentVolume) bool {
	ref := cmp.Or(volume.Spec.ClaimRef, &corev1.ObjectReference{})
	claim, ok := view.Get(specs.Claims.Key(ref.Namespace, ref.Name))
	return ok && claim.Object.GetUID() == ref.UID &&
		claim.Object.(*corev1.PersistentVolumeClaim).Spec.VolumeName == volume.Name
}

// isHandedOver reports whether somebody has just freed a released volume from its claim, so that another gets its data.
func isHandedOver(volume *corev1.PersistentVolume) bool {
	ref := volume.Spec.ClaimRef
	return volume.Status.Phase == corev1.VolumeReleased && (ref == nil || ref.UID == "")
}
