package rollout_test

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"berth/rollout"
	"berth/specs"
)

// cronWorld has one CronJob, whose Jobs succeed at once.
type cronWorld struct {
	*world
	runs []string // the times that Jobs were created for
}

func (w *world) cronJob(members string) *batchv1.CronJob {
	const text = "{apiVersion: batch/v1, kind: CronJob, metadata: {name: tick}, spec: {jobTemplate: {spec: {%s}}, %s}}"
	return w.read(fmt.Sprintf(text, jobTemplate, members)).Object.(*batchv1.CronJob)
}

func instant(text string) time.Time {
	at, _ := time.Parse(time.RFC3339, text) // "none" is the zero time
	return at
}

func newCronWorld(t tester, schedule, now string) *cronWorld {
	w := &cronWorld{world: newWorld(t)}
	w.now.Wall = instant(now)
	w.afterPass = func(_ specs.Key, plan rollout.Plan) {
		for _, step := range plan.Steps {
			if job, ok := step.Record.Object.(*batchv1.Job); ok && step.Verb == rollout.Create {
				w.runs = append(w.runs, job.Annotations[batchv1.CronJobScheduledTimestampAnnotation])
			}
		}
	}
	w.write(w.cronJob(fmt.Sprintf("schedule: %q", schedule)))
	change(w.world, objects[*batchv1.CronJob](w.world, specs.CronJobs)[0], func(cron *batchv1.CronJob, _ *specs.Marks) {
		cron.CreationTimestamp = w.now.Timestamp()
	})
	w.settle()
	return w
}

// live lets time pass, and returns the runs of that time. Only the rules' own rechecks cause passes.
func (w *cronWorld) live(d time.Duration) []string {
	before := len(w.runs)
	for range d / (30 * time.Second) {
		w.wait(30 * time.Second)
		for _, pod := range w.pods() {
			if pod.DeletionTimestamp != nil {
				w.Remove(specs.KeyOf(pod))
			} else if !specs.IsTerminal(pod) {
				w.exitPod(pod, 0)
			}
		}
	}
	return slices.Clone(w.runs[before:])
}

func (w *cronWorld) jump(to string, then time.Duration, want ...string) {
	w.t.Helper()
	w.now.Wall = instant(to)
	equal(w.world, "runs after the jump to "+to, strings.Join(w.live(then), " "), strings.Join(want, " "))
}

func TestACronJobOnAClockThatJumps(t *testing.T) {
	const hourly, start = "0 * * * *", "2026-03-01T09:30:00Z"
	t.Run("from 1970", func(t *testing.T) {
		w := newCronWorld(t, hourly, "1970-01-01T00:00:10Z")
		w.jump(start, time.Minute, "2026-03-01T09:00:00Z")
		equal(w.world, "later runs", w.live(time.Hour), []string{"2026-03-01T10:00:00Z"})
	})
	t.Run("a boot in 1970", func(t *testing.T) {
		w := newCronWorld(t, hourly, start)
		w.jump("1970-01-01T00:00:10Z", time.Hour, "1970-01-01T01:00:00Z")
		w.jump("2026-03-01T09:40:00Z", time.Hour, "2026-03-01T10:00:00Z") // 9:00 was before it existed
		w.jump("1970-01-01T00:00:10Z", time.Minute)
		w.jump("2026-03-01T10:45:00Z", time.Hour, "2026-03-01T11:00:00Z")
	})
	t.Run("back", func(t *testing.T) {
		w := newCronWorld(t, hourly, start)
		w.live(3 * time.Hour)
		w.jump(start, 4*time.Hour, "2026-03-01T13:00:00Z")
	})
	t.Run("far forward and back", func(t *testing.T) {
		w := newCronWorld(t, hourly, start)
		w.live(time.Hour)
		w.jump("2500-01-01T00:30:00Z", time.Minute, "2500-01-01T00:00:00Z")
		w.jump("2026-03-01T09:55:00Z", 2*time.Hour, "2026-03-01T11:00:00Z")
		cron := objects[*batchv1.CronJob](w.world, specs.CronJobs)[0]
		equal(w.world, "the year of the last success", cron.Status.LastSuccessfulTime.Year(), 2026)
	})
	t.Run("never set", func(t *testing.T) {
		w := newCronWorld(t, hourly, start)
		for range 3 {
			w.now.Elapsed += time.Second
			w.now.Awake = w.now.Elapsed
			w.jump("1970-01-01T00:00:10Z", time.Hour, "1970-01-01T01:00:00Z")
		}
	})
}

func TestNoHistoryOfJumpsRunsATimeTwiceOrStopsACronJob(t *testing.T) {
	jumps := rapid.SampledFrom([]time.Duration{time.Second, 90 * time.Second, 5 * time.Minute, 3 * time.Hour, 900 * time.Hour})
	rapid.Check(t, func(t *rapid.T) {
		w := newCronWorld(t, "* * * * *", "2026-03-01T09:30:00Z")
		for range rapid.IntRange(1, 7).Draw(t, "jumps") {
			w.now.Wall = w.now.Wall.Add(jumps.Draw(t, "by") * time.Duration(rapid.IntRange(-2, 2).Draw(t, "times")))
			if runs := w.live(30 * time.Second); len(runs) > 1 {
				t.Fatalf("a burst: %v", runs)
			}
			w.live(time.Duration(rapid.IntRange(0, 2).Draw(t, "minutes")) * time.Minute)
		}
		for waited := 0; len(w.live(time.Minute)) == 0; waited++ {
			if waited > 100 { // more than all the runs and the short jumps together
				t.Fatalf("it has stopped at %v", w.now.Wall)
			}
		}
		sorted := slices.Sorted(slices.Values(w.runs))
		equal(w.world, "runs without repeats", slices.Compact(slices.Clone(sorted)), sorted)
	})
}

func TestACronJobKeepsThreeSuccesses(t *testing.T) {
	w := newCronWorld(t, "* * * * *", "2026-03-01T09:30:00Z")
	equal(w.world, "runs", len(w.live(10*time.Minute)), 10)
	equal(w.world, "Jobs", w.Count(specs.Jobs), 3)
}

// TestRecordedSchedules compares with what Kubernetes 1.34.3 did on a host in UTC.
func TestRecordedSchedules(t *testing.T) {
	data, err := os.ReadFile("testdata/cron-schedules.tsv")
	if err != nil {
		t.Fatal(err)
	}
	rows := strings.Split(strings.TrimSuffix(string(data), "\n"), "\n")[1:]
	equal(newWorld(t), "rows", len(rows), 144)
	for _, row := range rows {
		cells := strings.Split(row, "\t")
		t.Run(cells[0]+" "+cells[1], func(t *testing.T) { checkSchedule(newWorld(t), cells) })
	}
}

func checkSchedule(w *world, cells []string) {
	verdict, why, last, now, due, next := cells[2], cells[3], instant(cells[4]), instant(cells[5]), instant(cells[6]), instant(cells[7])
	cron := w.cronJob("schedule: '@daily'")
	if err := json.Unmarshal(fmt.Appendf(nil, `{"schedule": %s, "timeZone": %s}`, cells[0], cells[1]), &cron.Spec); err != nil {
		w.t.Fatalf("%v", err)
	}
	if verdict == "refused" {
		errs, _ := specs.Validate(cron)
		equal(w, "errors", len(errs), 1)
		equal(w, "field", errs[0].Field, strings.Replace(why, "no answer", "spec.schedule", 1))
		return
	}
	w.now.Wall = now
	w.write(cron)
	change(w, cron, func(cron *batchv1.CronJob, _ *specs.Marks) {
		cron.CreationTimestamp, cron.Status.LastScheduleTime = metav1.NewTime(now), new(metav1.NewTime(last))
	})
	w.settle()
	var ran time.Time
	for _, job := range objects[*batchv1.Job](w, specs.Jobs) {
		ran = instant(job.Annotations[batchv1.CronJobScheduledTimestampAnnotation])
		equal(w, "name", job.Name, fmt.Sprint("tick-", due.Unix()/60))
	}
	equal(w, "due", ran, due)

	times, _ := specs.ScheduleOf(cron, time.UTC)
	if strings.HasPrefix(cron.Spec.Schedule, "@every") {
		now = due
	}
	equal(w, "next", times.Next(now), next)
}
