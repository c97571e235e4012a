package admission_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/agent/internal/admission"
	"berth/rollout"
	"berth/specs"
	"berth/store"
)

const (
	setYAML = `{apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: web}, spec: {replicas: %d, selector: {matchLabels: {app: web}},
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: app, image: "example.com/app:v1", env: [{name: A, value: b}],
  ports: [{containerPort: 80}], readinessProbe: {httpGet: {port: 80}}, resources: {limits: {memory: 64Mi}}}]}}}}`
	claimYAML = `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data, namespace: %s},
  spec: {accessModes: [%s], resources: {requests: {storage: 1Gi}}}}`
)

// fixture is an open transaction with one ReplicaSet in it.
type fixture struct {
	testing.TB
	admission.Admitter
	tx  *store.Tx
	set *appsv1.ReplicaSet
}

func withSet(t testing.TB, replicas int, test func(*fixture)) {
	objects, err := store.Open(filepath.Join(t.TempDir(), "berth.db"), store.Boot{})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = objects.Close() }()
	_ = objects.DryRun(func(tx *store.Tx) error {
		f := &fixture{TB: t, Admitter: admission.Admitter{Store: objects, MaxPods: specs.DefaultMaxPods}, tx: tx}
		result, err := f.Write(tx, f.parse(setYAML, replicas))
		if err != nil {
			t.Fatal(err)
		}
		f.set = result.Object.(*appsv1.ReplicaSet)
		test(f)
		return nil
	})
}

func (f *fixture) parse(format string, args ...any) specs.Object {
	f.Helper()
	var reader specs.Reader
	reader.Read("test", strings.NewReader(fmt.Sprintf("---\n"+format, args...)))
	if err := reader.Err(); err != nil {
		f.Fatal(err)
	}
	obj, err := specs.Merge(nil, reader.Manifests[0])
	if err != nil {
		f.Fatal(err)
	}
	return obj
}

func (f *fixture) plan() []rollout.Step {
	return rollout.Next(f.tx, specs.KeyOf(f.set), f.MaxPods, f.tx.Now).Steps
}

// perform checks what was performed, as in "create Pod", and that the refusal has some text. "" means no refusal.
func (f *fixture) perform(steps []rollout.Step, wantRefusal string, want ...string) {
	f.Helper()
	before := len(f.tx.Changes())
	performed, refusal := f.Perform(f.tx, f.set, steps)
	var got []string
	for _, step := range performed {
		got = append(got, step.Verb.String()+" "+specs.KindOf(step.Record.Object).Kind)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		f.Fatalf("refusal %v; steps (-want +got):\n%s", refusal, diff)
	}
	if len(want) == 0 && len(f.tx.Changes()) > before {
		f.Fatal("something was written")
	}
	if (refusal == nil) != (wantRefusal == "") || !strings.Contains(fmt.Sprint(refusal), wantRefusal) {
		f.Fatalf("the refusal is %v, want %q", refusal, wantRefusal)
	}
}

func step(verb rollout.Verb, obj specs.Object) rollout.Step {
	return rollout.Step{Verb: verb, Record: specs.Record{Object: obj}}
}

func (f *fixture) edited(change func(*appsv1.ReplicaSet)) rollout.Step {
	set := f.set.DeepCopy()
	change(set)
	return step(rollout.Update, set)
}

func TestAControllersClaimIsAdmittedLikeAUsers(t *testing.T) {
	withSet(t, 1, func(f *fixture) {
		claim := f.parse(claimYAML, "new", "ReadWriteOnce").(*corev1.PersistentVolumeClaim)
		claim.Spec.VolumeMode = nil
		claim.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(f.set, specs.ReplicaSets.GroupVersionKind)}
		f.perform([]rollout.Step{step(rollout.Create, claim)}, "", "create PersistentVolumeClaim")

		record, _ := f.tx.Get(specs.KeyOf(claim))
		stored := record.Object.(*corev1.PersistentVolumeClaim)
		if !record.Uninspected || stored.Spec.VolumeMode == nil || stored.Status.Phase != corev1.ClaimPending || len(stored.OwnerReferences) > 0 {
			t.Errorf("stored as %+v", record)
		}
		if _, exists := f.tx.Get(specs.Namespaces.Key("", "new")); !exists {
			t.Error("its namespace was not created")
		}
		f.perform([]rollout.Step{step(rollout.Create, claim)}, "already exists")
	})
}

func TestAPodIsStoredAsItWasPlanned(t *testing.T) {
	withSet(t, 1, func(f *fixture) {
		steps := f.plan()
		want := specs.Copy(steps[0].Record.Object).(*corev1.Pod)
		f.perform(steps[:1], "", "create Pod")
		got := f.tx.List(specs.Pods, "")[0].Object.(*corev1.Pod)
		want.Name, want.UID, want.ResourceVersion, want.CreationTimestamp = got.Name, got.UID, got.ResourceVersion, got.CreationTimestamp
		if diff := cmp.Diff(want, got); diff != "" || strings.HasSuffix(got.Name, "xxxxx") {
			t.Error(got.Name, diff)
		}
	})
}

func TestARefusedPodHoldsUpOnlyLaterCreations(t *testing.T) {
	withSet(t, 3, func(f *fixture) {
		steps := f.plan()
		steps[1].Record.Object.(*corev1.Pod).Spec.Hostname = "Not Valid"
		f.perform(steps, `FailedCreate Error creating: Pod "web-" is invalid: spec.hostname`, "create Pod", "update ReplicaSet", "update ReplicaSet")
	})
}

func TestARefusedPodShowsAsReplicaFailureUntilThePodsExist(t *testing.T) {
	withSet(t, 2, func(f *fixture) {
		failure := func() metav1.Condition {
			record, _ := f.tx.Get(specs.KeyOf(f.set))
			return specs.ConditionOf(record.Object, string(appsv1.ReplicaSetReplicaFailure))
		}
		const cause = "a third of the agent's memory"
		f.MaxStoreBytes = 1
		f.perform(f.plan(), cause, "update ReplicaSet", "update ReplicaSet")
		if c := failure(); c.Status != metav1.ConditionTrue || c.Reason != "FailedCreate" || !strings.Contains(c.Message, cause) {
			t.Errorf("the condition is %+v", c)
		}
		f.perform(f.plan(), cause) // a retry writes nothing

		f.MaxStoreBytes = 0
		f.perform(f.plan(), "", "create Pod", "create Pod")
		f.perform(f.plan(), "", "update ReplicaSet")
		if c := failure(); c.Type != "" {
			t.Errorf("the condition %+v is left", c)
		}
	})
}

func TestASetIsRebuiltFromAPodThatWasChangedWhileItRan(t *testing.T) {
	for name, change := range map[string]func(*corev1.PodSpec){
		"debugged": func(spec *corev1.PodSpec) {
			debug := corev1.EphemeralContainerCommon{Name: "debug", Image: "example.com/debug:v1"}
			spec.EphemeralContainers = []corev1.EphemeralContainer{{EphemeralContainerCommon: debug}}
		},
		"with a deadline": func(spec *corev1.PodSpec) { spec.ActiveDeadlineSeconds = new(int64(3600)) },
	} {
		withSet(t, 1, func(f *fixture) {
			pod := f.plan()[0].Record.Object.(*corev1.Pod)
			pod.GenerateName, pod.OwnerReferences = "web-old-", nil
			pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey] = "old"
			change(&pod.Spec)
			specs.Default(pod)
			f.tx.Create(specs.Record{Object: pod, Marks: specs.Marks{Recovered: true}})

			written, err := f.Write(f.tx, f.parse(strings.Replace(setYAML, "ReplicaSet", "Deployment", 1), 1))
			if err != nil {
				t.Fatal(err)
			}
			plan := rollout.Next(f.tx, specs.KeyOf(written.Object), f.MaxPods, f.tx.Now)
			_, refusal := f.Perform(f.tx, written.Object, plan.Steps)
			if _, rebuilt := f.tx.Get(specs.ReplicaSets.Key("default", "web-old")); !rebuilt {
				t.Errorf("%s: no set was rebuilt, and the refusal is %v", name, refusal)
			}
		})
	}
}

func TestAReplicasOwnNameAndLabelsAreValidated(t *testing.T) {
	for field, change := range map[string]func(specs.Object){
		"metadata.name":   func(pod specs.Object) { pod.SetName("Not Valid") },
		"metadata.labels": func(pod specs.Object) { pod.GetLabels()["app"] = "Not Valid" },
	} {
		withSet(t, 2, func(f *fixture) {
			steps := f.plan()[:2]
			change(steps[1].Record.Object)
			f.perform(steps, field, "create Pod", "update ReplicaSet")
		})
	}
}

func TestARefusedClaimLeavesOnlyTheStepsThatAreAlwaysAllowed(t *testing.T) {
	withSet(t, 3, func(f *fixture) {
		f.perform(f.plan()[:3], "", "create Pod", "create Pod", "create Pod")
		pods := f.tx.List(specs.Pods, "")
		deleted, released := specs.Copy(pods[0].Object), specs.Copy(pods[1].Object)
		deleted.SetDeletionTimestamp(new(f.tx.Now.Timestamp()))
		released.SetOwnerReferences(nil)
		newPod := specs.Copy(pods[0].Object)
		newPod.SetName("new")
		claim := f.parse(claimYAML, "default", "ReadWriteOnce").(*corev1.PersistentVolumeClaim)
		claim.Spec.AccessModes = nil

		f.perform([]rollout.Step{
			step(rollout.Create, newPod),
			step(rollout.Create, claim),
			f.edited(func(s *appsv1.ReplicaSet) { s.Status.Replicas = 4 }),
			f.edited(func(s *appsv1.ReplicaSet) { s.Spec.Replicas = new(int32(2)) }),
			step(rollout.Update, deleted),
			step(rollout.Update, released),
			step(rollout.Remove, pods[2].Object),
		}, "spec.accessModes", "update Pod", "update Pod", "remove Pod")
	})
}

func TestAChangeOfSpecIsValidated(t *testing.T) {
	withSet(t, 1, func(f *fixture) {
		invalid := f.edited(func(s *appsv1.ReplicaSet) { s.Spec.MinReadySeconds = -1 })
		f.perform([]rollout.Step{invalid}, "FailedUpdate")
	})
}

func TestOnlyErrorsThatTheOwnerLacksAreRefused(t *testing.T) {
	withSet(t, 2, func(f *fixture) {
		f.set = f.set.DeepCopy()
		f.set.Spec.Template.Spec.Hostname = "Not Valid"
		f.tx.Put(specs.Record{Object: f.set})
		steps := f.plan()[:2]
		steps[1].Record.Object.(*corev1.Pod).Spec.Subdomain = "Not Valid"
		f.perform(steps, "invalid: spec.subdomain", "create Pod", "update ReplicaSet")
	})
}

func TestLimitsHoldForControllers(t *testing.T) {
	withSet(t, 3, func(f *fixture) {
		steps := f.plan()
		f.MaxStoreBytes = 1
		f.perform(steps, "a third of the agent's memory", "update ReplicaSet", "update ReplicaSet")

		f.MaxStoreBytes, f.MaxPods = 0, 2
		f.perform(steps[:3], "at most 2 pods", "create Pod", "create Pod")

		f.MaxPods = 3
		namespace, _ := f.tx.Get(specs.Namespaces.Key("", "default"))
		rollout.Perform(f.tx, rollout.Delete(f.tx, namespace, rollout.Deletion{}, f.tx.Now))
		f.perform(steps[:1], "being terminated")
	})
}

// BenchmarkPassOf500Pods compares a pass and its writes with and without admission, short of the commit.
func BenchmarkPassOf500Pods(b *testing.B) {
	for _, admit := range []bool{false, true} {
		b.Run(fmt.Sprint("admit=", admit), func(b *testing.B) {
			b.ReportAllocs()
			for range b.N {
				b.StopTimer()
				withSet(b, 500, func(f *fixture) {
					b.StartTimer()
					defer b.StopTimer()
					if admit {
						f.Perform(f.tx, f.set, f.plan())
					} else {
						rollout.Perform(f.tx, f.plan())
					}
				})
			}
		})
	}
}
