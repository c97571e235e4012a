package rollout

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"berth/specs"
)

// These rules keep a claim with its data when the store and the disks disagree. Kubernetes has none of them.

// DataMissing is the condition of a claim that has had data and does not have it now. Its pods wait.
const DataMissing corev1.PersistentVolumeClaimConditionType = "DataMissing"

// SetDataMissing gives a claim that condition, with the two ways out, and reports whether that is a change.
//
// The way to start afresh has a token of its own each time. So an annotation
// that is left in a manifest accepts no later loss, not even after a reset.
func SetDataMissing(claim *corev1.PersistentVolumeClaim, reason, cause, remedy string, now specs.Now) (changed bool) {
	message := fmt.Sprintf("The claim lacks its data: %s. To get it back, %s. To go on with what is there, or afresh, "+
		"run: berth annotate pvc %s -n %s --overwrite %s=",
		cause, remedy, claim.Name, claim.Namespace, specs.AcceptFolderAnnotation)
	if strings.HasPrefix(dataMissingMessage(claim), message) {
		return false
	}
	const tokenLength = 6
	token := "once-" + specs.Digest(string(claim.UID)+claim.ResourceVersion, tokenLength)
	ClearDataMissing(claim)
	claim.Status.Conditions = append(claim.Status.Conditions, corev1.PersistentVolumeClaimCondition{
		Type:               DataMissing,
		Status:             corev1.ConditionTrue,
		Reason:             reason,
		Message:            message + token,
		LastTransitionTime: now.Timestamp(),
	})
	return true
}

// IsFolderAccepted reports whether a claim that lacks its data has the annotation that its condition asks for.
func IsFolderAccepted(claim *corev1.PersistentVolumeClaim) bool {
	annotation := specs.AcceptFolderAnnotation + "=" + claim.Annotations[specs.AcceptFolderAnnotation]
	return strings.HasSuffix(dataMissingMessage(claim), annotation)
}

func dataMissingMessage(claim *corev1.PersistentVolumeClaim) string {
	for _, c := range claim.Status.Conditions {
		if c.Type == DataMissing {
			return c.Message
		}
	}
	return ""
}

// ClearDataMissing takes the condition off a claim.
func ClearDataMissing(claim *corev1.PersistentVolumeClaim) {
	isDataMissing := func(c corev1.PersistentVolumeClaimCondition) bool { return c.Type == DataMissing }
	claim.Status.Conditions = slices.DeleteFunc(claim.Status.Conditions, isDataMissing)
}

// InspectAll plans to have the agent look again for the data of every claim and volume.
func InspectAll(view View) (steps []Step) {
	for _, record := range slices.Concat(view.List(specs.Claims, ""), view.List(specs.Volumes, "")) {
		record.Object, record.Uninspected = specs.Copy(record.Object), true
		steps = append(steps, Step{Verb: Update, Record: record})
	}
	return steps
}

// CancelDeletion plans to keep a deleted claim after all, with its volume, and with its namespace,
// which would delete it again.
func CancelDeletion(view View, claim specs.Record) (steps []Step) {
	volume, _ := view.Get(specs.Volumes.Key("", claim.Object.(*corev1.PersistentVolumeClaim).Spec.VolumeName))
	namespace, _ := view.Get(specs.Namespaces.Key("", claim.Object.GetNamespace()))
	for _, record := range []specs.Record{claim, volume, namespace} {
		if record.Object == nil || record.Object.GetDeletionTimestamp() == nil {
			continue
		}
		record.Object = specs.Copy(record.Object)
		record.Object.SetDeletionTimestamp(nil)
		record.Object.SetFinalizers(nil)
		if namespace, ok := record.Object.(*corev1.Namespace); ok {
			namespace.Status.Phase = corev1.NamespaceActive
		}
		steps = append(steps, Step{Verb: Update, Record: record})
	}
	return steps
}
