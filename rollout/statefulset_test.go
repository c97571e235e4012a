package rollout_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"berth/rollout"
	"berth/specs"
)

const (
	dataTemplate = `{metadata: {name: data, labels: {app: other, tier: disk}},
		spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`
	withData = "volumeClaimTemplates: [" + dataTemplate + "]"
)

func (w *world) database(version string, replicas int, more ...string) {
	w.t.Helper()
	w.apply(specs.StatefulSets, "db", version, replicas, more...)
}

func (w *world) statefulSet() *appsv1.StatefulSet {
	return objects[*appsv1.StatefulSet](w, specs.StatefulSets)[0]
}

// ordinals lists the pods by name, as in "db-0=v1".
func (w *world) ordinals() (pods []string) {
	for _, pod := range w.pods() {
		pods = append(pods, pod.Name+"="+versionOf(pod.Spec))
	}
	slices.Sort(pods)
	return pods
}

func TestAStatefulSetsPodHasAnIdentityAndItsClaims(t *testing.T) {
	w := newWorld(t)
	logs := "{metadata: {name: logs}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}"
	w.database("v1", 1, "serviceName: peers", "ordinals: {start: 7}",
		"volumeClaimTemplates: ["+dataTemplate+", "+logs+"]")

	pod := w.pods()[0]
	equal(w, "names", []string{pod.Name, pod.Spec.Hostname, pod.Spec.Subdomain}, []string{"db-7", "db-7", "peers"})
	equal(w, "labels", pod.Labels, map[string]string{
		"app": "db", "statefulset.kubernetes.io/pod-name": "db-7", "apps.kubernetes.io/pod-index": "7",
		"controller-revision-hash": w.statefulSet().Status.UpdateRevision,
	})
	claims := objects[*corev1.PersistentVolumeClaim](w, specs.Claims)
	equal(w, "claims", []string{claims[0].Name, claims[1].Name}, []string{"data-db-7", "logs-db-7"})
	equal(w, "the pod's claims", fmt.Sprint(specs.ClaimsOf(pod)),
		fmt.Sprint([]specs.Key{specs.KeyOf(claims[0]), specs.KeyOf(claims[1])}))
	equal(w, "a claim's labels", claims[0].Labels, map[string]string{"app": "db", "tier": "disk"})
}

func TestAStatefulSetAdoptsItsPodsAfterItWasDeletedWithoutThem(t *testing.T) {
	w := newWorld(t)
	const policy = "persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}"
	w.database("v1", 2, withData, policy)
	w.finish()
	created := w.sequence

	record, _ := w.Get(specs.KeyOf(w.statefulSet()))
	rollout.Perform(w, rollout.Delete(w, record, rollout.Deletion{Propagation: "Orphan"}, w.now))
	w.settle()
	w.database("v1", 2, withData, policy)

	equal(w, "objects made since", w.sequence-created, 1)
	equal(w, "pods, claims and revisions that it owns", len(w.Owned(w.statefulSet().UID)), 5)
}

func TestAStatefulSetWaitsForRoom(t *testing.T) {
	w := newWorld(t)
	w.maxPods = 2
	w.database("v1", 3, "podManagementPolicy: Parallel", withData)
	equal(w, "pods and claims", []int{w.Count(specs.Pods), w.Count(specs.Claims)}, []int{2, 2})
	w.maxPods = 3
	w.wait(time.Second)
	equal(w, "pods", w.ordinals(), []string{"db-0=v1", "db-1=v1", "db-2=v1"})
}

func TestStatefulSetProgress(t *testing.T) {
	w := newWorld(t)
	wantProgress := func(message string, done bool) {
		t.Helper()
		gotMessage, gotDone, err := rollout.Progress(w.statefulSet(), 0)
		equal(w, "progress", fmt.Sprint(gotMessage, gotDone, err), fmt.Sprint(message, done, nil))
	}
	w.database("v1", 3)
	wantProgress("Waiting for 3 pods to be ready...", false)
	w.finish()
	w.database("v2", 3, "updateStrategy: {rollingUpdate: {partition: 2}}")
	wantProgress("Waiting for partitioned roll out to finish: 0 out of 1 new pods have been updated...", false)
	w.finish()
	wantProgress("partitioned roll out complete: 1 new pods have been updated...", true)
	equal(w, "pods that an undo would leave", rollout.PodsLeftByUndo(w.statefulSet()), 0)

	promoted, err := rollout.Promote(w.statefulSet(), intstr.FromInt32(1))
	equal(w, "error", err, nil)
	w.write(promoted)
	w.settle()
	w.finish()
	equal(w, "pods", w.ordinals(), []string{"db-0=v1", "db-1=v2", "db-2=v2"})

	w.database("v2", 3, "updateStrategy: {type: OnDelete}")
	wantProgress(`statefulset "db" has 2 of 3 pods updated; the others are updated when they are deleted`, true)
	w.database("v2", 3, "updateStrategy: {type: RollingUpdate}")
	revision := w.statefulSet().Status.UpdateRevision
	wantProgress("waiting for statefulset rolling update to complete 2 pods at revision "+revision+"...", false)
	w.finish()
	wantProgress("statefulset rolling update complete 3 pods at revision "+revision+"...", true)
}

func TestStatefulSetProperties(t *testing.T) {
	for seed := range uint64(100) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			w, random := newWorld(t), rand.New(rand.NewPCG(seed, 0))
			pick := func(among ...string) string { return among[random.IntN(len(among))] }
			management := "podManagementPolicy: " + pick("OrderedReady", "Parallel")
			retention := "persistentVolumeClaimRetentionPolicy: {whenScaled: " + pick("Retain", "Delete") + "}"
			apply := func() {
				w.database(pick("v1", "v2", "v3"), random.IntN(5), management, retention, withData,
					"ordinals: {start: "+pick("0", "0", "2")+"}", "revisionHistoryLimit: "+pick("0", "10"),
					"updateStrategy: "+pick("{}", "{type: RollingUpdate}",
						"{type: OnDelete}", "{rollingUpdate: {partition: 2}}"))
			}
			w.afterPass = func(_ specs.Key, plan rollout.Plan) { checkStatefulPass(w, plan) }
			apply()
			for range 40 {
				pods := w.pods()
				if len(pods) == 0 || random.IntN(5) == 0 {
					apply()
					continue
				}
				switch pod := pods[random.IntN(len(pods))]; {
				case pod.DeletionTimestamp != nil:
					w.Remove(specs.KeyOf(pod))
				case random.IntN(6) == 0:
					rollout.Perform(w, rollout.Delete(w, w.records[specs.KeyOf(pod)], rollout.Deletion{}, w.now))
				default:
					w.setReady(random.IntN(4) > 0, pod)
				}
				w.settle()
				w.disposeOfClaims()
			}

			w.database("v4", 3, management, retention, withData)
			w.finish()
			for w.disposeOfClaims() {
				w.finish()
			}
			equal(w, "pods at the end", w.ordinals(), []string{"db-0=v4", "db-1=v4", "db-2=v4"})
			plan := rollout.Next(w, specs.KeyOf(w.statefulSet()), w.maxPods, w.now)
			equal(w, "a settled set's steps", len(plan.Steps), 0)
		})
	}
}

// disposeOfClaims does the agent's part of deleting claims, and reports whether there was one.
func (w *world) disposeOfClaims() (disposed bool) {
	for _, claim := range w.List(specs.Claims, "") {
		if rollout.IsDisposable(claim.Object) {
			w.Remove(specs.KeyOf(claim.Object))
			disposed = true
		}
	}
	w.settle()
	return disposed
}

func checkStatefulPass(w *world, plan rollout.Plan) {
	set := w.statefulSet()
	ordered := set.Spec.PodManagementPolicy == appsv1.OrderedReadyPodManagement
	podSteps := 0
	for _, step := range plan.Steps {
		switch obj := step.Record.Object.(type) {
		case *corev1.PersistentVolumeClaim:
			if obj.DeletionTimestamp != nil && set.Spec.PersistentVolumeClaimRetentionPolicy.WhenScaled != "Delete" {
				w.t.Fatalf("%s is deleted, although it is to be retained", obj.Name)
			}
		case *appsv1.ControllerRevision:
			usesIt := func(pod *corev1.Pod) bool { return pod.Labels["controller-revision-hash"] == obj.Name }
			if step.Verb == rollout.Remove && slices.ContainsFunc(w.pods(), usesIt) {
				w.t.Fatalf("%s is removed while a pod is of it", obj.Name)
			}
		case *corev1.Pod:
			podSteps++
			if step.Verb != rollout.Create {
				continue
			}
			claim, exists := w.Get(specs.Claims.Key("default", "data-"+obj.Name))
			if !exists || claim.Object.GetDeletionTimestamp() != nil {
				w.t.Fatalf("%s is created without a claim that will last", obj.Name)
			}
			first := int32(0)
			if set.Spec.Ordinals != nil {
				first = set.Spec.Ordinals.Start
			}
			for n := first; ordered && fmt.Sprint("db-", n) != obj.Name; n++ {
				name := fmt.Sprint("db-", n)
				lower, exists := w.records[specs.Pods.Key("default", name)].Object.(*corev1.Pod)
				if !exists || !specs.IsReady(lower) || lower.DeletionTimestamp != nil {
					w.t.Fatalf("%s is created before %s is ready", obj.Name, name)
				}
			}
		}
	}
	if ordered && podSteps > 1 {
		w.t.Fatalf("an ordered set changes %d pods at once", podSteps)
	}
}
