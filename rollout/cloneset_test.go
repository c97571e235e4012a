package rollout_test

import (
	"encoding/csv"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"berth/rollout"
	"berth/specs"
	"berth/specs/kruise"
)

func TestPartitionsAsKruiseComputesThem(t *testing.T) {
	file, err := os.ReadFile("testdata/partitions.csv")
	if err != nil {
		t.Fatal(err)
	}
	rows, err := csv.NewReader(strings.NewReader(string(file))).ReadAll()
	if err != nil || len(rows) != 1+465 {
		t.Fatalf("read %d rows: %v", len(rows), err)
	}
	for _, row := range append(rows[1:], []string{"8", "12.5%", "1"}, []string{"5", "100.0%", "4"}, []string{"5", "99999999999999999999%", "5"}) {
		replicas, _ := strconv.Atoi(row[0])
		if got := rollout.KeptOld(intstr.Parse(row[1]), int32(replicas)); fmt.Sprint(got) != row[2] {
			t.Errorf("%v: got %d", row, got)
		}
	}
}

// clone applies a CloneSet in v1beta1. params is the members of its rollingUpdate.
func (w *world) clone(version string, replicas int, params string, more ...string) {
	w.t.Helper()
	w.apply(specs.CloneSets, "web", version, replicas, append(more, "updateStrategy: {rollingUpdate: {"+params+"}}")...)
}

func (w *world) cloneSet() *kruise.CloneSet { return objects[*kruise.CloneSet](w, specs.CloneSets)[0] }

func (w *world) counted() []*corev1.Pod {
	return slices.DeleteFunc(w.pods(), func(p *corev1.Pod) bool { return p.DeletionTimestamp != nil })
}

// clones lists the active pods, oldest first. A pod that is not ready has a question mark.
func (w *world) clones() string {
	var all []string
	for _, pod := range w.counted() {
		all = append(all, versionOf(pod.Spec)+map[bool]string{false: "?"}[specs.IsReady(pod)])
	}
	return strings.Join(all, " ")
}

func (w *world) has(pod *corev1.Pod) bool {
	return slices.ContainsFunc(w.counted(), func(p *corev1.Pod) bool { return p.UID == pod.UID })
}

func (w *world) progressing() string { return w.cloneSet().Status.Condition(kruise.Progressing).Reason }

func (w *world) revisions() (all []string) {
	for _, release := range rollout.History(w.cloneSet(), objects[specs.Object](w, specs.ControllerRevisions)) {
		all = append(all, fmt.Sprint(release.Revision, ":", versionOf(release.Template.Spec)))
	}
	return all
}

func toDelete(pods ...*corev1.Pod) string {
	var names []string
	for _, pod := range pods {
		names = append(names, pod.Name)
	}
	return "scaleStrategy: {podsToDelete: [" + strings.Join(names, ",") + "]}"
}

func TestAClonesNameAndLabels(t *testing.T) {
	w := newWorld(t)
	w.clone("v1", 1, "")
	pod, status := w.pods()[0], w.cloneSet().Status
	equal(w, "labels", pod.Labels, map[string]string{
		"app": "web", "controller-revision-hash": status.UpdateRevision, "pod-template-hash": strings.TrimPrefix(status.UpdateRevision, "web-"),
		"apps.kruise.io/cloneset-instance-id": strings.TrimPrefix(pod.Name, "web-"), "lifecycle.apps.kruise.io/state": "Normal",
	})
	equal(w, "length of the name", len(pod.Name), len("web-")+5)
	equal(w, "gates", pod.Spec.ReadinessGates, []corev1.PodReadinessGate{{ConditionType: "InPlaceUpdateReady"}})
	equal(w, "selector and collisions", fmt.Sprint(status.LabelSelector, " ", *status.CollisionCount), "app=web 0")
}

func TestOnDeleteUpdatesOnlyThePodsThatAreDeleted(t *testing.T) {
	w := newWorld(t)
	const onDelete = "updateStrategy: {type: OnDelete}"
	w.apply(specs.CloneSets, "web", "v1", 3, onDelete)
	w.finish()
	w.apply(specs.CloneSets, "web", "v2", 3, onDelete)
	equal(w, "pods", w.clones(), "v1 v1 v1")
	w.Remove(specs.KeyOf(w.pods()[0]))
	w.settle()
	w.finish()
	equal(w, "pods", w.clones(), "v1 v1 v2")
	message, done, err := rollout.Progress(w.cloneSet(), 0)
	equal(w, "progress", fmt.Sprintln(message, done, err), `cloneset "web" has 1 of 3 pods updated, 2 held back until deleted true <nil>`+"\n")

	// A fifth of 3 rounds down to no pod, so a ready one that is listed has to wait.
	w.apply(specs.CloneSets, "web", "v2", 3, onDelete, toDelete(w.pods()[0]))
	equal(w, "pods", w.clones(), "v1 v1 v2")
	_, err = rollout.SetPaused(w.cloneSet(), true)
	equal(w, "pause refused", err != nil, true)
}

func TestPodsToDeleteAreReplacedWithinTheBudget(t *testing.T) {
	w := newWorld(t)
	w.clone("v1", 3, "maxUnavailable: 1")
	w.finish()
	listed := w.pods()[:2]
	w.clone("v1", 3, "maxUnavailable: 1", toDelete(listed...))
	equal(w, "pods", w.clones(), "v1 v1 v1?")
	equal(w, "still listed", len(w.cloneSet().Spec.ScaleStrategy.PodsToDelete), 1)
	w.finish()
	equal(w, "listed pods left", []bool{w.has(listed[0]), w.has(listed[1])}, []bool{false, false})
	set := w.cloneSet()
	equal(w, "list and generation", fmt.Sprint(set.Spec.ScaleStrategy.PodsToDelete, set.Generation-set.Status.ObservedGeneration), "[] 0")
}

func TestPodsToDeleteAreTheOnesThatAScaleDownTakes(t *testing.T) {
	w := newWorld(t)
	w.clone("v1", 3, "")
	w.finish()
	pods := w.pods()
	w.clone("v1", 2, "", toDelete(pods[1]))
	equal(w, "pods left", []bool{w.has(pods[0]), w.has(pods[1]), w.has(pods[2])}, []bool{true, false, true})
	equal(w, "pods", w.clones(), "v1 v1")
}

func TestAListedPodFirstGetsAReplacementOfItsOwnRevision(t *testing.T) {
	for listed, replacement := range map[int]string{0: "v1?", 2: "v2?"} {
		w := newWorld(t)
		const params = "partition: 2, maxSurge: 1, maxUnavailable: 0"
		w.clone("v1", 3, params)
		w.finish()
		w.clone("v2", 3, params)
		w.finish()
		victim := w.pods()[listed]
		w.clone("v2", 3, params, toDelete(victim))
		equal(w, "pods", w.clones(), "v1 v1 v2 "+replacement)
		w.finish()
		equal(w, "victim left, pods, updated", fmt.Sprint(w.has(victim), len(w.pods()), w.cloneSet().Status.UpdatedReplicas), "false 3 1")
	}
}

func TestOnlyAPodThatCanBeDeletedMayBeListed(t *testing.T) {
	w := newWorld(t)
	w.apply(specs.ReplicaSets, "other", "v1", 1)
	w.clone("v1", 2, "")
	pods := w.pods()
	change(w, pods[1], func(pod *corev1.Pod, _ *specs.Marks) { pod.DeletionTimestamp = &metav1.Time{} })
	old := w.cloneSet().DeepCopy()
	old.Spec.ScaleStrategy.PodsToDelete = []string{"listed-before"}
	next := old.DeepCopy()
	next.Spec.ScaleStrategy.PodsToDelete = []string{"listed-before", "missing", pods[0].Name, pods[1].Name, pods[2].Name}
	var got []string
	for _, err := range rollout.CheckUpdate(w, next, old) {
		got = append(got, strings.TrimPrefix(err.Field, "spec.scaleStrategy.podsToDelete")+" "+err.Detail[:21])
	}
	equal(w, "errors", got, []string{"[1] there is no such pod;", "[2] this pod does not bel", "[3] this pod is being del"})
}

func TestAMarkOutlastsARollback(t *testing.T) {
	w := newWorld(t)
	w.clone("v1", 2, "maxSurge: 1, maxUnavailable: 0")
	w.finish()
	marked := w.pods()[0]
	change(w, marked, func(pod *corev1.Pod, _ *specs.Marks) { pod.Labels[kruise.DeleteLabel] = "" })
	w.clone("v2", 2, "maxSurge: 1, maxUnavailable: 0")
	w.clone("v1", 2, "maxSurge: 1, maxUnavailable: 0")
	w.finish()
	equal(w, "pods", fmt.Sprint(w.clones(), " ", w.has(marked)), "v1 v1 false")
}

func TestTheScaleStrategyLimitsCreation(t *testing.T) {
	w := newWorld(t)
	w.clone("v1", 5, "", "scaleStrategy: {maxUnavailable: 30%}")
	equal(w, "pods", w.clones(), "v1? v1?")
	w.setReady(true, w.pods()[0])
	equal(w, "pods", w.clones(), "v1 v1? v1?")
	w.finish()
	equal(w, "pods", w.clones(), "v1 v1 v1 v1 v1")
}

func TestDeletionCostOrdersDeletionsButNotUpdates(t *testing.T) {
	for _, next := range []struct {
		version        string
		replicas, goes int
	}{{"v1", 1, 0}, {"v2", 2, 1}} {
		w := newWorld(t)
		w.clone("v1", 2, "")
		pods := w.pods()
		w.setReady(true, pods[0])
		w.wait(time.Minute)
		w.setReady(true, pods[1])
		change(w, pods[0], func(pod *corev1.Pod, _ *specs.Marks) {
			pod.Annotations = map[string]string{corev1.PodDeletionCost: "-1"}
		})
		w.clone(next.version, next.replicas, "partition: 1")
		equal(w, "pods left", []bool{w.has(pods[next.goes]), w.has(pods[1-next.goes])}, []bool{false, true})
	}
}

func TestACloneIsAvailableStrictlyAfterMinReadySeconds(t *testing.T) {
	w := newWorld(t)
	w.clone("v1", 1, "", "minReadySeconds: 10")
	w.finish()
	w.wait(10 * time.Second)
	equal(w, "available", w.cloneSet().Status.AvailableReplicas, 0)
	w.wait(1)
	equal(w, "available", w.cloneSet().Status.AvailableReplicas, 1)
	w.clone("v1", 1, "", "minReadySeconds: 20")
	equal(w, "available after raising it", w.cloneSet().Status.AvailableReplicas, 0)
}

func TestACloneSetsProgress(t *testing.T) {
	w := newWorld(t)
	const deadline = "progressDeadlineSeconds: 60"
	w.clone("v1", 2, "")
	equal(w, "conditions without a deadline", len(w.cloneSet().Status.Conditions), 0)
	w.finish()
	w.clone("v1", 2, "", deadline)
	equal(w, "at rest", w.progressing(), "CloneSetAvailable")

	w.wait(time.Hour)
	w.clone("v2", 2, "partition: 1", deadline)
	w.wait(time.Minute)
	equal(w, "a minute into an update that began after a long rest", w.progressing(), "CloneSetUpdated")
	w.wait(time.Second)
	equal(w, "past the deadline", w.progressing(), "ProgressDeadlineExceeded")
	_, _, err := rollout.Progress(w.cloneSet(), 0)
	equal(w, "rollout status", fmt.Sprint(err), `cloneset "web" exceeded its progress deadline`)

	w.clone("v3", 2, "partition: 1", deadline)
	equal(w, "with a new revision", w.progressing(), "CloneSetUpdated")
	w.finish()
	equal(w, "at the partition", w.progressing(), "ProgressPartitionAvailable")
	w.clone("v3", 2, "paused: true", deadline)
	w.wait(time.Hour)
	equal(w, "paused", w.progressing(), "CloneSetPaused")
	w.clone("v3", 2, "", deadline)
	equal(w, "resumed", w.progressing(), "CloneSetUpdated")
	w.finish()
	equal(w, "done", w.progressing(), "CloneSetAvailable")
}

func TestFailureConditionsGoWithTheirCause(t *testing.T) {
	w := newWorld(t)
	w.maxPods = 1
	w.clone("v1", 2, "")
	equal(w, "FailedScale", w.cloneSet().Status.Condition(kruise.FailedScale).Status, "True")
	w.maxPods = 10
	w.wait(time.Second)
	w.finish()
	equal(w, "conditions", len(w.cloneSet().Status.Conditions), 0)

	unknown := w.pods()[0]
	w.clone("v1", 2, "podUpdatePolicy: InPlaceOnly")
	change(w, unknown, func(pod *corev1.Pod, _ *specs.Marks) { pod.Labels[kruise.RevisionLabel] = "unknown" })
	w.settle()
	_, _, err := rollout.Progress(w.cloneSet(), 0)
	equal(w, "the pod stays, and is named", w.has(unknown) && strings.Contains(fmt.Sprint(err), unknown.Name), true)
	w.clone("v1", 2, "podUpdatePolicy: InPlaceIfPossible")
	equal(w, "pod left, conditions", fmt.Sprint(w.has(unknown), len(w.cloneSet().Status.Conditions)), "false 0")
}

func TestWhatQualifiesAsInPlace(t *testing.T) {
	for name, c := range map[string]struct {
		edit    func(*corev1.PodTemplateSpec)
		inPlace bool
	}{
		"image":    {func(t *corev1.PodTemplateSpec) { t.Spec.Containers[0].Image = "v2" }, true},
		"metadata": {func(t *corev1.PodTemplateSpec) { t.Annotations = map[string]string{"a": "b"} }, true},
		"args":     {func(t *corev1.PodTemplateSpec) { t.Spec.Containers[0].Args = []string{"-v"} }, false},
		"container": {func(t *corev1.PodTemplateSpec) {
			t.Spec.Containers = append(t.Spec.Containers, corev1.Container{Name: "b", Image: "b"})
		}, false},
	} {
		w := newWorld(t)
		w.clone("v1", 1, "podUpdatePolicy: InPlaceIfPossible")
		w.finish()
		pod, next := w.pods()[0], w.cloneSet().DeepCopy()
		c.edit(&next.Spec.Template)
		w.write(next)
		w.settle()
		equal(w, name, w.has(pod), c.inPlace)
	}
}

func TestInPlaceMetadataFollowsTheTemplateAndNothingElse(t *testing.T) {
	w := newWorld(t)
	const params = "podUpdatePolicy: InPlaceIfPossible, inPlaceUpdateStrategy: {gracePeriodSeconds: 5}"
	annotate := func(annotations map[string]string) {
		next := w.cloneSet().DeepCopy()
		next.Spec.Template.Annotations, next.Spec.RevisionHistoryLimit = annotations, new(int32(0))
		w.write(next)
		w.settle()
	}
	w.clone("v1", 0, params)
	annotate(map[string]string{"dropped": "1", "changed": "1"})
	change(w, w.cloneSet(), func(set *kruise.CloneSet, _ *specs.Marks) { *set.Spec.Replicas = 1 })
	w.settle()
	w.finish()
	change(w, w.pods()[0], func(pod *corev1.Pod, _ *specs.Marks) { pod.Annotations["mine"] = "1" })
	annotate(map[string]string{"changed": "2", "added": "2"})
	equal(w, "during the grace period", w.pods()[0].Annotations["changed"], "1")
	w.wait(5 * time.Second)
	equal(w, "annotations", w.pods()[0].Annotations, map[string]string{"changed": "2", "added": "2", "mine": "1"})
}

func TestHistoryKeepsWhatIsInUseAndTheNewest(t *testing.T) {
	w := newWorld(t)
	const limit = "revisionHistoryLimit: 1"
	w.clone("v1", 2, "partition: 1", limit)
	w.finish()
	for _, version := range []string{"v2", "v3", "v4", "v5"} {
		w.clone(version, 2, "partition: 2", limit)
	}
	equal(w, "revisions", w.revisions(), []string{"1:v1", "4:v4", "5:v5"})
	name := objects[*appsv1.ControllerRevision](w, specs.ControllerRevisions)[0].Name
	w.clone("v1", 2, "partition: 2", limit)
	equal(w, "revisions after going back", w.revisions(), []string{"5:v5", "6:v1"})
	equal(w, "name", w.cloneSet().Status.UpdateRevision, name)
}

func TestARevisionWhoseNameIsTakenCountsACollision(t *testing.T) {
	w := newWorld(t)
	w.clone("v1", 0, "")
	holder := objects[*appsv1.ControllerRevision](w, specs.ControllerRevisions)[0]
	change(w, holder, func(r *appsv1.ControllerRevision, _ *specs.Marks) { r.Labels["app"] = "other" })
	w.settle()
	status := w.cloneSet().Status
	equal(w, "collisions, same name", fmt.Sprint(*status.CollisionCount, status.UpdateRevision == holder.Name), "1 false")
}

func TestDeletingACloneSetDeletesItsRevisions(t *testing.T) {
	for _, how := range []metav1.DeletionPropagation{metav1.DeletePropagationBackground, metav1.DeletePropagationForeground} {
		w := newWorld(t)
		w.clone("v1", 2, "")
		w.clone("v2", 2, "")
		rollout.Perform(w, rollout.Delete(w, w.List(specs.CloneSets, "")[0], rollout.Deletion{Propagation: how}, w.now))
		w.settle()
		w.finish()
		equal(w, "objects left", len(w.records), 0)
	}
}
