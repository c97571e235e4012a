package rollout_test

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	gocmp "github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"berth/rollout"
	"berth/specs"
)

type tester interface {
	Helper()
	Fatalf(string, ...any)
}

// world is the least that the rules need around them: a map for a store, and a queue.
type world struct {
	t        tester
	now      specs.Now
	maxPods  int
	records  map[specs.Key]specs.Record
	objects  []specs.Object // those of the records, oldest first
	sequence uint64
	queue    rollout.Queue
	rechecks map[specs.Key]time.Duration
	// afterPass is called after the steps of each pass have been taken.
	afterPass func(specs.Key, rollout.Plan)
}

func newWorld(t tester) *world {
	return &world{
		t: t, maxPods: 1000, now: specs.Now{Wall: time.Unix(1e9, 0), Elapsed: time.Hour},
		records: map[specs.Key]specs.Record{}, rechecks: map[specs.Key]time.Duration{}, afterPass: func(specs.Key, rollout.Plan) {},
	}
}

func (w *world) where(holds func(specs.Object) bool) []specs.Record {
	var found []int
	for i, obj := range w.objects {
		if holds(obj) {
			found = append(found, i)
		}
	}
	records := make([]specs.Record, len(found))
	for i, at := range found {
		records[i] = w.records[specs.KeyOf(w.objects[at])]
	}
	return records
}

func (w *world) Get(key specs.Key) (specs.Record, bool) {
	record, ok := w.records[key]
	return record, ok
}

func (w *world) List(kind *specs.Kind, namespace string) []specs.Record {
	return w.where(func(obj specs.Object) bool {
		return specs.KindOf(obj) == kind && (namespace == "" || obj.GetNamespace() == namespace)
	})
}

func (w *world) Owned(owner types.UID) []specs.Record {
	return w.where(func(obj specs.Object) bool {
		ref := metav1.GetControllerOfNoCopy(obj)
		return ref != nil && ref.UID == owner
	})
}

func (w *world) Ownerless(kind *specs.Kind, _ string) []specs.Record {
	return w.where(func(obj specs.Object) bool {
		return specs.KindOf(obj) == kind && metav1.GetControllerOfNoCopy(obj) == nil
	})
}

func (w *world) Count(kind *specs.Kind) int { return len(w.List(kind, "")) }

func (w *world) Create(record specs.Record) {
	if obj := record.Object; specs.KindOf(obj) == specs.Jobs && obj.GetGeneration() == 0 { // a CronJob's needs its defaults
		errs, _ := specs.Admit(obj, nil, w.maxPods)
		equal(w, "errors", len(errs), 0)
	}
	w.sequence++
	record.Sequence, record.Created = w.sequence, w.now.Elapsed
	record.Object.SetUID(cmp.Or(record.Object.GetUID(), types.UID(fmt.Sprintf("%04d", w.sequence))))
	record.Object.SetName(cmp.Or(record.Object.GetName(), fmt.Sprint(record.Object.GetGenerateName(), w.sequence)))
	if pod, ok := record.Object.(*corev1.Pod); ok {
		pod.Status.Phase, pod.Spec.NodeName = corev1.PodRunning, "node"
	}
	w.Put(record)
}

func (w *world) Put(record specs.Record) {
	key := specs.KeyOf(record.Object)
	before := w.records[key].Object
	w.records[key] = record
	if i := slices.Index(w.objects, before); i >= 0 {
		w.objects[i] = record.Object
	} else {
		w.objects = append(w.objects, record.Object)
	}
	w.queue.Add(rollout.Woken(w, before, record.Object)...)
}

func (w *world) Remove(key specs.Key) {
	before := w.records[key].Object
	delete(w.records, key)
	w.objects = slices.DeleteFunc(w.objects, func(obj specs.Object) bool { return obj == before })
	w.queue.Add(rollout.Woken(w, before, nil)...)
}

func (w *world) settle() {
	w.t.Helper()
	for range 10_000 {
		key, ok := w.queue.Pop()
		if !ok {
			return
		}
		plan := rollout.Next(w, key, w.maxPods, w.now)
		delete(w.rechecks, key)
		if plan.Recheck != 0 {
			w.rechecks[key] = plan.Recheck
		}
		rollout.Perform(w, plan.Steps)
		w.afterPass(key, plan)
	}
	w.t.Fatalf("the rules do not settle")
}

func (w *world) wait(d time.Duration) {
	w.now.Wall, w.now.Elapsed = w.now.Wall.Add(d), w.now.Elapsed+d
	for _, key := range slices.SortedFunc(maps.Keys(w.rechecks), specs.Key.Compare) {
		if w.rechecks[key] <= w.now.Elapsed {
			w.queue.Add(key)
		}
	}
	w.settle()
}

func (w *world) read(text string) specs.Manifest {
	w.t.Helper()
	var r specs.Reader
	r.Read("in", strings.NewReader(text))
	if r.Err() != nil {
		w.t.Fatalf("%v", r.Err())
	}
	return r.Manifests[0]
}

// write stores a user's object, without running a pass.
func (w *world) write(next specs.Object) {
	w.t.Helper()
	record, exists := w.Get(specs.KeyOf(next))
	if errs, _ := specs.Admit(next, record.Object, 1000); len(errs) > 0 {
		w.t.Fatalf("%v", errs)
	}
	record.Object = next
	if exists {
		w.Put(record)
	} else {
		w.Create(record)
	}
}

// apply gives a workload a whole new spec. more is further members of it, in YAML.
func (w *world) apply(kind *specs.Kind, name, version string, replicas int, more ...string) {
	w.t.Helper()
	obj, app := kind.New(), name[:min(len(name), 3)]
	text := fmt.Sprintf(`{metadata: {name: %s, namespace: default}, spec: {replicas: %d, selector: {matchLabels: {app: %s}},
		template: {metadata: {labels: {app: %[3]s}}, spec: {containers: [{name: app, image: %q}]}}, %s}}`,
		name, replicas, app, version, strings.Join(more, ", "))
	if err := yaml.UnmarshalStrict([]byte(text), obj); err != nil {
		w.t.Fatalf("%v", err)
	}
	if current, ok := w.Get(specs.KeyOf(obj)); ok {
		obj.SetAnnotations(maps.Clone(current.Object.GetAnnotations()))
	}
	w.write(obj)
	w.settle()
}

func (w *world) deploy(version string, replicas int, more ...string) {
	w.t.Helper()
	w.apply(specs.Deployments, "web", version, replicas, more...)
}

const recreate = "strategy: {type: Recreate}"

func rolling(surge, unavailable string) string {
	return fmt.Sprintf("strategy: {rollingUpdate: {maxSurge: %s, maxUnavailable: %s}}", surge, unavailable)
}

func objects[T specs.Object](w *world, kind *specs.Kind) (all []T) {
	for _, record := range w.List(kind, "") {
		all = append(all, record.Object.(T))
	}
	return all
}

func (w *world) pods() []*corev1.Pod        { return objects[*corev1.Pod](w, specs.Pods) }
func (w *world) sets() []*appsv1.ReplicaSet { return objects[*appsv1.ReplicaSet](w, specs.ReplicaSets) }
func (w *world) web() *appsv1.Deployment    { return objects[*appsv1.Deployment](w, specs.Deployments)[0] }

func versionOf(spec corev1.PodSpec) string { return spec.Containers[0].Image }

// change edits an object from outside, without running a pass.
func change[T specs.Object](w *world, obj T, edit func(T, *specs.Marks)) {
	record := w.records[specs.KeyOf(obj)]
	record.Object = specs.Copy(record.Object)
	edit(record.Object.(T), &record.Marks)
	w.Put(record)
}

func (w *world) setReady(ready bool, pods ...*corev1.Pod) {
	for _, pod := range pods {
		change(w, pod, func(pod *corev1.Pod, marks *specs.Marks) {
			pod.Status.Conditions = nil
			if ready {
				pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
				marks.Ready = w.now.Elapsed
			}
		})
	}
	w.settle()
}

// finish lets every rollout run to its end.
func (w *world) finish() {
	for busy := true; busy; {
		busy = false
		for _, pod := range w.pods() {
			if pod.DeletionTimestamp != nil {
				w.Remove(specs.KeyOf(pod))
			} else if specs.IsReady(pod) {
				continue
			} else {
				w.setReady(true, pod)
			}
			busy = true
			w.settle()
		}
	}
}

// sizes lists the sets oldest first, as in "v1=3 v2=1".
func (w *world) sizes() string {
	var sizes []string
	for _, s := range w.sets() {
		sizes = append(sizes, fmt.Sprint(versionOf(s.Spec.Template.Spec), "=", *s.Spec.Replicas))
	}
	return strings.Join(sizes, " ")
}

func (w *world) conditions() (lines []string) {
	for _, c := range w.web().Status.Conditions {
		lines = append(lines, fmt.Sprintf("%s %s %s: %s", c.Type, c.Status, c.Reason, c.Message))
	}
	return lines
}

func equal[T any](w *world, what string, got, want T) {
	w.t.Helper()
	if diff := gocmp.Diff(want, got); diff != "" {
		w.t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}
