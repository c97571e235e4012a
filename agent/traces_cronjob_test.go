package agent_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/specs"
)

// recordedCronJob has minutes in place of Jobs and times.
type recordedCronJob struct {
	Active                               []int64
	LastScheduleTime, LastSuccessfulTime *int64
}

type cronReplay struct {
	patchReplay[recordedCronJob]
	// minute0 is the minute of the first apply, counted from 1970 as in the Jobs' names.
	minute0 int64
}

func replayCronJob(h *host, rec recording) {
	r := &cronReplay{minute0: time.Now().Unix()/60 + 1}
	r.patchReplay = patchReplay[recordedCronJob]{
		replay: newReplay(h, specs.CronJobs),
		placeTemplate: func(template string) string {
			return `{"jobTemplate": {"spec": {"template": ` + template + `}}}`
		},
		status: r.cronJobStatus,
		describePod: func(p *corev1.Pod) recordedPod {
			return recordedPod{Minute: json.Number(fmt.Sprint(r.minuteOfJob(p.Labels[batchv1.JobNameLabel])))}
		},
		observeOthers: r.observeJobs,
		doOwn:         r.doCronStep,
	}
	r.passUntil(1) // the first step takes another second
	r.run(rec)
}

func (r *cronReplay) doCronStep(s patchStep) bool {
	switch s.Op {
	case "at":
		r.passUntil(s.Seconds)
	case "delete-job":
		r.pass(time.Second)
		r.delete(r.get(specs.Jobs, fmt.Sprint("w-", r.minute0+s.Minute)))
	default:
		return false
	}
	return true
}

func (r *cronReplay) passUntil(seconds int64) {
	if seconds < 0 || seconds > maxWait {
		r.t.Fatalf("a time must be from 0 to %d seconds, not %d", maxWait, seconds)
	}
	r.pass(time.Until(time.Unix(r.minute0*60+seconds, 0)))
}

func (r *cronReplay) minuteOfJob(name string) int64 { return r.suffixOf(name) - r.minute0 }

func (r *cronReplay) minuteOf(at *metav1.Time) *int64 {
	if at == nil {
		return nil
	}
	return new(at.Unix()/60 - r.minute0)
}

func (r *cronReplay) cronJobStatus(obj specs.Object) recordedCronJob {
	s := obj.(*batchv1.CronJob).Status
	active := []int64{}
	for _, job := range s.Active {
		active = append(active, r.minuteOfJob(job.Name))
	}
	slices.Sort(active)
	return recordedCronJob{active, r.minuteOf(s.LastScheduleTime), r.minuteOf(s.LastSuccessfulTime)}
}

func (r *cronReplay) observeJobs(got *patchOutcome[recordedCronJob]) {
	for _, job := range all[*batchv1.Job](r.host, specs.Jobs) {
		state := "running"
		for _, c := range job.Status.Conditions {
			if c.Type == batchv1.JobComplete || c.Type == batchv1.JobFailed {
				state = string(c.Type)
			}
		}
		got.Jobs[fmt.Sprint(r.minuteOfJob(job.Name))] = state
	}
}
