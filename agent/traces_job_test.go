package agent_test

import (
	"encoding/json"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"berth/specs"
)

type recordedJob struct {
	Active, Ready, Terminating, Succeeded, Failed int32
	CompletedIndexes, FailedIndexes               string
	StartTime, CompletionTime                     bool
	Conditions                                    recordedConditions
}

func replayJob(h *host, rec recording) {
	r := patchReplay[recordedJob]{
		replay:        newReplay(h, specs.Jobs),
		placeTemplate: func(template string) string { return `{"template": ` + template + `}` },
		status:        jobStatus,
		describePod: func(p *corev1.Pod) recordedPod {
			return recordedPod{Index: json.Number(p.Annotations[batchv1.JobCompletionIndexAnnotation])}
		},
	}
	r.run(rec)
}

func jobStatus(obj specs.Object) recordedJob {
	s := obj.(*batchv1.Job).Status
	return recordedJob{
		Active:           s.Active,
		Ready:            ptr.Deref(s.Ready, 0),
		Terminating:      ptr.Deref(s.Terminating, 0),
		Succeeded:        s.Succeeded,
		Failed:           s.Failed,
		CompletedIndexes: s.CompletedIndexes,
		FailedIndexes:    ptr.Deref(s.FailedIndexes, ""),
		StartTime:        s.StartTime != nil,
		CompletionTime:   s.CompletionTime != nil,
		Conditions:       conditionsOf(obj),
	}
}
