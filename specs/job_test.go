package specs_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	batchv1 "k8s.io/api/batch/v1"

	"berth/specs"
)

func jobSpecWith(members string) string {
	return "{template: {spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}, " + members + "}"
}

func jobWith(members string) string {
	return "{apiVersion: batch/v1, kind: Job, metadata: {name: x}, spec: " + jobSpecWith(members) + "}"
}

func cronJobWith(jobMembers string) string {
	return "{apiVersion: batch/v1, kind: CronJob, metadata: {name: x}, spec: {schedule: '@daily', jobTemplate: {spec: " + jobSpecWith(jobMembers) + "}}}"
}

func TestJobValidation(t *testing.T) {
	indexed := func(members string) string { return jobWith("completionMode: Indexed, completions: 5, " + members) }
	success := func(rule string) string { return indexed("successPolicy: {rules: [{" + rule + "}]}") }
	failure := func(rule string) string { return jobWith("podFailurePolicy: {rules: [{" + rule + "}]}") }
	codes := func(members string) string {
		return failure("action: Ignore, onExitCodes: {operator: In, " + members + "}")
	}
	wantFindings(t, map[string]string{
		jobWith("completionMode: Indexed"):                                                  "",
		jobWith("completionMode: Indexed, parallelism: 2"):                                  "completions: Required",
		jobWith("activeDeadlineSeconds: 0"):                                                 "",
		jobWith("backoffLimit: -1"):                                                         "must be 0 or more",
		jobWith("backoffLimitPerIndex: 1"):                                                  "needs the completionMode Indexed",
		jobWith("managedBy: example.com/other"):                                             "no other controller",
		jobWith("manualSelector: true"):                                                     "spec.selector: Required",
		indexed("maxFailedIndexes: 1"):                                                      "backoffLimitPerIndex: Required",
		success(`succeededIndexes: "0,2-4"`):                                                "",
		success(`succeededIndexes: "2-2"`):                                                  "ascending range",
		success(`succeededIndexes: "2,1"`):                                                  "not above",
		success(`succeededIndexes: "5"`):                                                    "less than completions",
		success(`succeededIndexes: "1", succeededCount: 2`):                                 "must be 1 or less",
		codes("values: [2, 1]"):                                                             "more than the value before",
		codes("values: [0]"):                                                                "is no failure",
		codes("values: [1], containerName: d"):                                              "containerName: Unsupported",
		failure("action: Ignore"):                                                           "either onExitCodes or onPodConditions",
		failure("action: FailIndex, onPodConditions: [{type: A}]"):                          "needs backoffLimitPerIndex",
		strings.Replace(jobWith(""), "restartPolicy: Never, ", "", 1):                       "restartPolicy: Unsupported",
		strings.Replace(jobWith(""), "Never", "Never, activeDeadlineSeconds: 0", 1):         "must be between 1 and",
		strings.Replace(jobWith(""), "name: x", "name: "+strings.Repeat("x", 64), 1):        "at most 63",
		strings.Replace(indexed(""), "name: x", "name: a.b", 1):                             "host name a.b-4",
		strings.Replace(cronJobWith(""), "name: x", "name: "+strings.Repeat("x", 53), 1):    "at most 52",
		strings.Replace(cronJobWith(""), "@daily", strings.Repeat("1,", 500)+" * * * *", 1): "at most 1000",
		cronJobWith("selector: {}"):                                                         "spec.jobTemplate.spec.selector",
		cronJobWith("parallelism: -1"):                                                      "spec.jobTemplate.spec.parallelism",
	})
}

func TestAJobsSelectorIsGeneratedAndNotExported(t *testing.T) {
	job := read(jobWith("parallelism: 2")).Manifests[0].Object.(*batchv1.Job)
	manifest := job.DeepCopy()
	if errs, _ := specs.Admit(job, nil, 10); len(errs) > 0 {
		t.Fatal(errs)
	}
	want := []string{"x", "Running", "0/1 of 2", "", "<unknown>", "c", "i", batchv1.ControllerUidLabel + "=" + string(job.UID)}
	if diff := cmp.Diff(want, specs.Row(job, time.Now())); diff != "" {
		t.Errorf("row (-want +got):\n%s", diff)
	}
	specs.Export(job, manifest)
	if job.Spec.Selector != nil || len(job.Labels)+len(job.Spec.Template.Labels) > 0 {
		t.Errorf("exported with %v, %v and %v", job.Spec.Selector, job.Labels, job.Spec.Template.Labels)
	}

	errs, _ := specs.Admit(read(jobWith("selector: {matchLabels: {a: b}}")).Manifests[0].Object, nil, 10)
	wantText(t, "a selector of the user's", fmt.Sprint(errs), "set spec.manualSelector")
}

func TestTheMetricsOfAFailedJob(t *testing.T) {
	job := read(jobWith("")).Manifests[0].Object.(*batchv1.Job)
	job.Status.Failed = 7
	job.Status.Conditions = []batchv1.JobCondition{{Type: batchv1.JobFailed, Status: "True", Reason: "BackoffLimitExceeded"}}
	samples := fmt.Sprint(specs.MetricsOf(job).Samples)
	wantText(t, "samples", samples, "{status_failed map[reason:BackoffLimitExceeded] 7}")
	wantText(t, "samples", samples, "{failed map[condition:true] 1}")
}

func TestACronJobKeepsItsImagesAndHasANextTime(t *testing.T) {
	cron := read(cronJobWith("")).Manifests[0].Object.(*batchv1.CronJob)
	if spec, ok := specs.KeptPodSpecOf(cron); !ok || spec.Containers[0].Image != "i" {
		t.Errorf("the kept spec is %v", spec)
	}
	cron.Spec.TimeZone, cron.CreationTimestamp = new("Asia/Tokyo"), specs.Timestamp(time.Unix(0, 0))
	if next := specs.MetricsOf(cron).Gauges["next_schedule_time"]; next != 15*3600 {
		t.Errorf("the next time is %d, want midnight in Tokyo", next)
	}
}
