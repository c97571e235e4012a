package rollout_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth/rollout"
	"berth/specs"
)

// put writes an object as the API does. name may be followed by more of its metadata.
func (w *world) put(kind *specs.Kind, name, members string) specs.Key {
	w.t.Helper()
	manifest := w.read(fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: %s}, %s}", kind.APIVersion(), kind.Kind, name, members))
	key := specs.KeyOf(manifest.Object)
	next, err := specs.Merge(w.records[key].Object, manifest)
	if err != nil {
		w.t.Fatalf("%v", err)
	}
	rollout.StampConfig(w, next, w.records[key].Object)
	rollout.Perform(w, rollout.EnsureNamespace(w, key.Namespace))
	w.write(next)
	rollout.Perform(w, rollout.FollowConfig(w, key))
	w.settle()
	return key
}

func (w *world) drop(key specs.Key) {
	rollout.Perform(w, rollout.Delete(w, w.records[key], rollout.Deletion{}, w.now))
	w.settle()
}

// dispose does the agent's last step for a pod or a claim.
func (w *world) dispose(key specs.Key) {
	w.Remove(key)
	w.settle()
}

func (w *world) claim(name, more string) specs.Key {
	return w.put(specs.Claims, name, "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 2Gi}}, "+more+"}")
}

func (w *world) volume(name, size, more string) specs.Key {
	return w.put(specs.Volumes, name, "spec: {accessModes: [ReadWriteOnce], capacity: {storage: "+size+"}, hostPath: {path: /v}, "+more+"}")
}

func (w *world) user(name string) specs.Key {
	return w.put(specs.Pods, name, "spec: {containers: [{name: a, image: a}], volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]}")
}

func (w *world) admitted(claim, pod specs.Key) bool {
	return w.records[pod].Sequence <= w.records[claim].Admitted
}

// binding is a claim's phase, volume and capacity.
func (w *world) binding(claim specs.Key) string {
	return strings.Join(specs.Row(w.records[claim].Object, time.Time{})[1:4], " ")
}

func (w *world) phase(volume specs.Key) corev1.PersistentVolumePhase {
	return w.records[volume].Object.(*corev1.PersistentVolume).Status.Phase
}

func TestWhichVolumeAClaimGets(t *testing.T) {
	for spec, want := range map[string]string{
		"":                                    "Bound fits 2Gi",
		"storageClassName: manual":            "Bound manual 5Gi",
		"storageClassName: longhorn":          "Bound <none> 2Gi",
		"volumeName: large":                   "Bound large 9Gi",
		"volumeName: reserved":                "Pending reserved 0",
		"selector: {matchLabels: {big: a}}":   "Bound large 9Gi",
		"selector: {matchLabels: {other: a}}": "Pending <none> 0",
	} {
		w := newWorld(t)
		w.volume("large, labels: {big: a}", "9Gi", "")
		w.volume("small", "1Gi", "")
		w.volume("reserved", "2Gi", "claimRef: {name: data, namespace: other}")
		w.volume("fits", "2Gi", "")
		w.volume("manual", "5Gi", "storageClassName: manual")
		equal(w, spec, w.binding(w.claim("data", spec)), want)
		equal(w, spec+", applied again", w.binding(w.claim("data", spec)), want)
	}
}

func TestAVolumeIsKeptForTheClaimThatNamesIt(t *testing.T) {
	w := newWorld(t)
	first, naming, last := w.claim("a", ""), w.claim("m", "volumeName: v"), w.claim("z", "")
	w.volume("v", "3Gi", "")
	got := []string{w.binding(first), w.binding(naming), w.binding(last)}
	equal(w, "claims", got, []string{"Bound <none> 2Gi", "Bound v 3Gi", "Bound <none> 2Gi"})
}

func TestAVolumeReplacesOnlyAnUnusedFolder(t *testing.T) {
	w := newWorld(t)
	used, unused := w.claim("data", ""), w.claim("unused", "")
	w.dispose(w.user("p"))
	w.volume("one", "3Gi", "")
	equal(w, "the spare volume", w.phase(w.volume("two", "3Gi", "")), corev1.VolumeAvailable)
	equal(w, "claims", []string{w.binding(used), w.binding(unused)}, []string{"Bound <none> 2Gi", "Bound one 3Gi"})
}

func TestAClaimOutlastsItsLastPod(t *testing.T) {
	w := newWorld(t)
	pod := w.user("early")
	claim := w.claim("data", "")
	w.drop(claim)
	late := w.user("late")
	equal(w, "admitted", []bool{w.admitted(claim, pod), w.admitted(claim, late)}, []bool{true, false})
	w.drop(pod)
	w.claim("data", "")
	equal(w, "disposable while its pod stops", rollout.IsDisposable(w.records[claim].Object), false)
	w.dispose(pod)
	equal(w, "disposable afterwards", rollout.IsDisposable(w.records[claim].Object), true)
}

func TestAClaimForOnePodAdmitsThemInTurn(t *testing.T) {
	w := newWorld(t)
	claim := w.put(specs.Claims, "data", "spec: {accessModes: [ReadWriteOncePod], resources: {requests: {storage: 1Gi}}}")
	first, second := w.user("first"), w.user("second")
	equal(w, "admitted", []bool{w.admitted(claim, first), w.admitted(claim, second)}, []bool{true, false})
	w.dispose(first)
	equal(w, "admitted next", w.admitted(claim, second), true)
}

func TestAReleasedVolumeWaitsForAClaimOfTheSameName(t *testing.T) {
	w := newWorld(t)
	volume, claim := w.volume("v", "2Gi", ""), w.claim("data", "")
	w.drop(claim)
	w.dispose(claim)
	equal(w, "phase", w.phase(volume), corev1.VolumeReleased)
	equal(w, "another claim", w.binding(w.claim("other", "")), "Bound <none> 2Gi")
	equal(w, "the same claim", w.binding(w.claim("data", "")), "Bound v 2Gi")

	w.drop(volume)
	equal(w, "volumes while it is bound", w.Count(specs.Volumes), 1)
	w.drop(claim)
	w.dispose(claim)
	equal(w, "volumes afterwards", w.Count(specs.Volumes), 0)
}

func TestDeletingANamespace(t *testing.T) {
	w := newWorld(t)
	kept := w.put(specs.ConfigMaps, "c", "")
	w.put(specs.ConfigMaps, "c, namespace: shop", "")
	w.put(specs.Deployments, "web, namespace: shop", template(""))
	claim, shop := w.claim("data, namespace: shop", ""), specs.Namespaces.Key("", "shop")
	refusal := func(name string) string {
		return fmt.Sprint(rollout.CheckDelete(w, w.records[specs.Namespaces.Key("", name)].Object))
	}
	equal(w, "default", refusal("default"), "this namespace may not be deleted")
	equal(w, "with a claim", strings.Contains(refusal("shop"), "'berth delete pvc data -n shop"), true)
	w.drop(claim)
	equal(w, "once that is deleted", refusal("shop"), "<nil>")

	w.drop(shop)
	w.finish()
	equal(w, "terminating while the claim is left", rollout.IsNamespaceTerminating(w, "shop"), true)
	w.dispose(claim)
	var left []string
	for _, record := range w.where(func(specs.Object) bool { return true }) {
		left = append(left, specs.KeyOf(record.Object).String())
	}
	equal(w, "what is left", left, []string{"namespaces//default", kept.String(), "serviceaccounts/default/default"})
}
