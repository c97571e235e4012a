package rollout

import (
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"berth/specs"
)

// ImagesPulled is the condition that says whether a workload's new images are on disk. See specs.PullFirstAnnotation.
const ImagesPulled appsv1.DeploymentConditionType = "ImagesPulled"

var (
	pullBegun  = conditionState{corev1.ConditionFalse, "Pulling"}
	pullFailed = conditionState{corev1.ConditionFalse, "ErrImagePull"}
	pullDone   = conditionState{corev1.ConditionTrue, "Pulled"}
)

// pullsFirst reports whether the workload has old pods to keep until its new images are on disk.
// If not, it removes the condition ImagesPulled.
func (u unattended) pullsFirst(hasOldPods bool) bool {
	if hasOldPods && u.workload.GetAnnotations()[specs.PullFirstAnnotation] == "true" {
		return true
	}
	specs.RemoveCondition(u.workload, string(ImagesPulled))
	return false
}

// requestPull asks for the images of the workload's present revision, unless it has, and reports whether it did.
// The agent pulls while the condition ImagesPulled is false, and answers with RecordPull.
func (u unattended) requestPull(revision string) bool {
	if pull, _ := conditionOf(u.workload, ImagesPulled); u.marks.Pulling == revision && pull.reason != "" {
		return false
	}
	var images []string
	spec, _, _ := specs.PodSpecOf(u.workload)
	for c := range specs.AllContainers(spec) {
		images = append(images, c.Image)
	}
	u.marks.Pulling = revision
	specs.RemoveCondition(u.workload, string(ImagesPulled))
	setCondition(u.workload, ImagesPulled, pullBegun, "Pulling "+strings.Join(slices.Compact(images), ", "), u.now)
	return true
}

func awaitsImages(workload specs.Object) bool {
	pull, _ := conditionOf(workload, ImagesPulled)
	return pull.status == corev1.ConditionFalse
}

// AwaitedImages returns the revision whose images a workload waits for before it rolls, if there is one.
func AwaitedImages(record specs.Record) (revision specs.Key, waiting bool) {
	history := HistoryKind(record.Object)
	if history == nil {
		return specs.Key{}, false
	}
	return history.Key(record.Object.GetNamespace(), record.Pulling), awaitsImages(record.Object)
}

// RecordPull plans to record the result of pulling a revision's images. Only a success counts as progress.
// Of several failures in a row, only the first is written.
func RecordPull(record specs.Record, revision specs.Key, failure error, now specs.Now) []Step {
	awaited, waiting := AwaitedImages(record)
	pull, _ := conditionOf(record.Object, ImagesPulled)
	if !waiting || awaited != revision || failure != nil && pull == pullFailed {
		return nil
	}
	record.Object = specs.Copy(record.Object)
	if failure != nil {
		setCondition(record.Object, ImagesPulled, pullFailed, failure.Error(), now)
		return []Step{{Verb: Update, Record: record}}
	}
	setCondition(record.Object, ImagesPulled, pullDone, "The new images are on disk.", now)
	restart := controllerFor(record.Object).restartDeadline
	if restart == nil {
		restart = restartRevisionDeadline
	}
	restart(unattended{record.Object, &record.Marks, now})
	return []Step{{Verb: Update, Record: record}}
}
