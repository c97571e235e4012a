package rollout

import (
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"berth/specs"
)

// Pulling the new images before a rollout is for unattended nodes. Kubernetes lacks it, so a Deployment opts in
// with specs.PullFirstAnnotation.

// ImagesPulled is the condition that says whether the new images are on disk.
const ImagesPulled appsv1.DeploymentConditionType = "ImagesPulled"

var (
	pullBegun  = conditionState{corev1.ConditionFalse, "Pulling"}
	pullFailed = conditionState{corev1.ConditionFalse, "ErrImagePull"}
	pullDone   = conditionState{corev1.ConditionTrue, "Pulled"}
)

// awaitImages reports whether the old pods must stay because the new images are not known to be on disk.
// The agent pulls while the condition ImagesPulled is false, and answers with RecordPull.
func (p *deploymentPass) awaitImages() (waiting bool, err error) {
	if p.d.Annotations[specs.PullFirstAnnotation] != "true" || len(activeSets(p.oldSets())) == 0 {
		p.removeCondition(ImagesPulled)
		return false, nil
	}
	if p.newSet == nil {
		if err := p.createNewSet(0); err != nil {
			return true, err
		}
	}
	if p.marks.Pulling != p.newSet.Name || p.condition(ImagesPulled) == nil {
		var images []string
		for c := range specs.AllContainers(&p.d.Spec.Template.Spec) {
			images = append(images, c.Image)
		}
		p.marks.Pulling = p.newSet.Name
		p.removeCondition(ImagesPulled)
		p.setCondition(ImagesPulled, pullBegun, "Pulling "+strings.Join(slices.Compact(images), ", "))
		p.recordProgress(p.newSet.Name)
	}
	return p.condition(ImagesPulled).Status != corev1.ConditionTrue, nil
}

func deploymentAwaitedImages(record specs.Record) (set specs.Key, waiting bool) {
	d := record.Object.(*appsv1.Deployment)
	c := findCondition(d, ImagesPulled)
	return specs.ReplicaSets.Key(d.Namespace, record.Pulling), c != nil && c.Status == corev1.ConditionFalse
}

func recordDeploymentPull(record specs.Record, set specs.Key, failure error, now specs.Now) []Step {
	p := &deploymentPass{now: now, d: record.Object.(*appsv1.Deployment).DeepCopy(), marks: record.Marks}
	if failure == nil {
		p.setCondition(ImagesPulled, pullDone, "The new images are on disk.")
		p.recordProgress(set.Name)
	} else if p.setCondition(ImagesPulled, pullFailed, failure.Error()) == nil {
		return nil
	}
	return []Step{{Verb: Update, Record: specs.Record{Object: p.d, Marks: p.marks}}}
}
