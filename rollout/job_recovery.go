package rollout

import (
	"maps"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/utils/ptr"

	"berth/specs"
)

// adoptRecovered takes in the pods that a lost store had for a Job of this name and template. The selector cannot find
// them, because it has the Job's new UID. They get the new labels here, and are then adopted like any others.
func (p *jobPass) adoptRecovered() {
	if *p.job.Spec.ManualSelector || p.job.DeletionTimestamp != nil {
		return
	}
	for _, pod := range recoveredJobPods(p.view, p.job.Namespace) {
		isRelabelled := pod.Labels[batchv1.ControllerUidLabel] == string(p.job.UID)
		if isRelabelled || !couldHaveMade(p.job, pod) {
			continue
		}
		relabelled := pod.DeepCopy()
		maps.Copy(relabelled.Labels, p.job.Spec.Template.Labels)
		pod.Recovered = false
		p.add(Update, specs.Record{Object: relabelled, Marks: pod.Marks}, Event{})
	}
}

// recoveredJobPods lists the pods of any Job that were rebuilt without the store, and have no owner yet.
func recoveredJobPods(view View, namespace string) []Pod {
	return podsWhere(podsIn(view.Ownerless(specs.Pods, namespace)), func(pod Pod) bool {
		return pod.Recovered && pod.DeletionTimestamp == nil && pod.Labels[batchv1.JobNameLabel] != ""
	})
}

// couldHaveMade reports whether a pod has a Job's name and runs what its template says.
func couldHaveMade(job *batchv1.Job, pod Pod) bool {
	if pod.Labels[batchv1.JobNameLabel] != job.Name {
		return false
	}
	made := newPod(job, &job.Spec.Template)
	if ptr.Deref(job.Spec.CompletionMode, "") == batchv1.IndexedCompletion {
		made = newIndexedPod(job, pod.completionIndex())
	}
	made.Spec.NodeName = pod.Spec.NodeName
	return equality.Semantic.DeepEqual(made.Spec, pod.Spec)
}

// wokenByJobPod lists the Job that a pod without an owner names, and the CronJob that may have made that Job.
func wokenByJobPod(pod *corev1.Pod) []specs.Key {
	name := pod.Labels[batchv1.JobNameLabel]
	if name == "" || len(pod.OwnerReferences) > 0 {
		return nil
	}
	return []specs.Key{specs.Jobs.Key(pod.Namespace, name)}
}
