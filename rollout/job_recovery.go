package rollout

import (
	"maps"
	"strconv"
	"strings"
	"time"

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
	made.Spec.NodeName, made.Spec.EphemeralContainers = pod.Spec.NodeName, pod.Spec.EphemeralContainers
	if len(made.Spec.ImagePullSecrets) == 0 { // admission then gives it those of its ServiceAccount
		made.Spec.ImagePullSecrets = pod.Spec.ImagePullSecrets
	}
	return equality.Semantic.DeepEqual(made.Spec, pod.Spec)
}

// wokenByJobPod lists the Job that a pod without an owner names, and the CronJob that may have made that Job.
func wokenByJobPod(pod *corev1.Pod) []specs.Key {
	name := pod.Labels[batchv1.JobNameLabel]
	if name == "" || len(pod.OwnerReferences) > 0 {
		return nil
	}
	keys := []specs.Key{specs.Jobs.Key(pod.Namespace, name)}
	if cronJob, _, ok := splitJobName(name); ok {
		keys = append(keys, specs.CronJobs.Key(pod.Namespace, cronJob))
	}
	return keys
}

// splitJobName reads the name of a Job that a CronJob has made.
func splitJobName(name string) (cronJob string, due time.Time, ok bool) {
	dash := strings.LastIndexByte(name, '-')
	minutes, err := strconv.ParseUint(name[dash+1:], 10, 32)
	return name[:max(dash, 0)], time.Unix(int64(minutes)*60, 0), dash > 0 && err == nil
}

// rebuildJobs makes the Jobs that the store has lost and whose pods were recovered. Their times are then not run again,
// and the concurrency policy and the history limits take them into account.
func (p *cronPass) rebuildJobs() {
	rebuilt := map[string]bool{}
	for _, pod := range recoveredJobPods(p.view, p.cron.Namespace) {
		name := pod.Labels[batchv1.JobNameLabel]
		cronJob, due, ok := splitJobName(name)
		_, exists := p.view.Get(specs.Jobs.Key(pod.Namespace, name))
		if !ok || cronJob != p.cron.Name || exists || rebuilt[name] {
			continue
		}
		if last := p.cron.Status.LastScheduleTime; last == nil || due.After(last.Time) {
			p.recordRun(due)
		}
		if job := p.newJob(name, due); couldHaveMade(job, pod) {
			p.createJob(job, Event{Reason: "Recovered", Message: "Rebuilt from its pods: job ", Named: true})
			rebuilt[name] = true
		}
	}
}
