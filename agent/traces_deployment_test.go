package agent_test

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"berth/agent/agenttest"
	"berth/rollout"
	"berth/specs"
	"berth/specs/kruise"
	"berth/store"
)

// step is one action of a recording of a Deployment, ReplicaSet, ReplicationController or CloneSet.
type step struct {
	Op, Template                         string
	Spec                                 map[string]json.RawMessage
	Replicas, ToRevision, Count, Seconds int64
	Ready                                bool
	Phase                                corev1.PodPhase
}

type outcome struct {
	Generation int64
	Status     struct {
		ObservedGeneration                                          int64
		Replicas, UpdatedReplicas, ReadyReplicas                    int32
		AvailableReplicas, UnavailableReplicas, TerminatingReplicas int32
		Conditions                                                  conditions
	}
	Sets map[string]setCounts
	Pods map[string]map[string]int
}

type setCounts struct {
	Revision                            int64
	Desired, Replicas, Ready, Available int32
}

// conditions reads both the recordings' form and the API's.
type conditions map[string][2]string

func (c *conditions) UnmarshalJSON(data []byte) error {
	var listed []struct{ Type, Status, Reason string }
	if json.Unmarshal(data, &listed) != nil {
		return json.Unmarshal(data, (*map[string][2]string)(c))
	}
	for _, condition := range listed {
		(*c)[condition.Type] = [2]string{condition.Status, condition.Reason}
	}
	return nil
}

// replayDeployment also replays ReplicaSets and ReplicationControllers, whose recordings have the same form.
func replayDeployment(h *host, rec recording) {
	stubborn(h.Node)
	kind, _ := specs.KindNamed(rec.Kind)
	r := replay{h, key(kind, "web")}
	replaySteps(h, rec, r.do, r.observe)
}

// maxWait keeps a wrong number from stalling a whole file: probes run in every second that passes.
const maxWait = 24 * 60 * 60

type replay struct {
	*host
	workload specs.Key
}

func (r replay) do(s step) {
	switch s.Op {
	case "apply":
		r.replaceSpec(s)
	case "scale":
		r.must(r.api.Scale(r.t.Context(), r.workload, s.Replicas))
	case "pause", "resume":
		r.command(func(obj specs.Object) (specs.Object, error) { return rollout.SetPaused(obj, s.Op == "pause") })
	case "undo":
		r.command(func(obj specs.Object) (specs.Object, error) {
			history := rollout.History(obj, all[specs.Object](r.host, rollout.HistoryKind(obj)))
			release, err := rollout.FindRelease(history, s.ToRevision)
			if err != nil {
				return nil, err
			}
			return rollout.Undo(obj, release)
		})
	case "wait":
		if s.Seconds < 0 || s.Seconds > maxWait {
			r.t.Fatalf("a wait must be from 0 to %d seconds, not %d", maxWait, s.Seconds)
		}
		r.pass(time.Duration(s.Seconds) * time.Second)
	case "ready":
		r.setReady(true, r.choose(s, "notReady")...)
	case "unready":
		r.setReady(false, r.choose(s, "ready")...)
	case "finish":
		for _, p := range r.choose(s, "terminating") {
			r.touch(p, func(c *agenttest.Container) { c.Hung = false; c.Exit(0) })
		}
	case "delete-pod":
		r.delete(r.chooseOne(s))
	case "release":
		r.label(r.chooseOne(s), "app", "released")
	case "readopt":
		r.label(r.choose(s, "relabelled")[0], "app", "web")
	case "phase":
		r.setPhase(r.chooseOne(s), s.Phase)
	default:
		r.t.Fatalf("unknown step %q", s.Op)
	}
}

// command makes an edit that the recording may have seen refused. Only the agent's refusal is a failure.
func (r replay) command(change func(specs.Object) (specs.Object, error)) {
	_, _, err := r.api.Edit(r.t.Context(), r.workload, func(obj specs.Object) (specs.Object, error) {
		next, err := change(obj)
		if err != nil {
			return obj, nil //nolint:nilerr // a refused command changes nothing
		}
		return next, nil
	})
	r.must(err)
}

func (r replay) replaceSpec(s step) {
	kind := r.workload.Kind
	apiVersion := strings.Replace(kind.APIVersion(), kruise.V1Beta1, kruise.V1Alpha1, 1)
	s.Spec["selector"] = []byte(`{"matchLabels": {"app": "web"}}`)
	if kind == specs.ReplicationControllers {
		s.Spec["selector"] = []byte(`{"app": "web"}`)
	}
	s.Spec["template"] = fmt.Appendf(nil, `{"metadata": {"labels": {"app": "web"}}, "spec": {"terminationGracePeriodSeconds": 1000000,
		"containers": [{"name": "app", "image": "example.com/app:%s",
			"readinessProbe": {"exec": {"command": ["ready"]}, "periodSeconds": 1, "failureThreshold": 1}}]}}`, s.Template)
	spec, err := json.Marshal(s.Spec)
	r.must(err)
	manifest := fmt.Sprintf(`{"apiVersion": %q, "kind": %q, "metadata": {"name": "web"}, "spec": %s}`, apiVersion, kind.Kind, spec)
	if _, exists := r.Store.Get(r.workload); !exists {
		r.apply(manifest)
		return
	}
	r.command(func(current specs.Object) (specs.Object, error) {
		next, errs := kind.Decode([]byte(manifest))
		r.must(errs.ToAggregate())
		next.SetNamespace("default")
		next.SetLabels(current.GetLabels())
		next.SetAnnotations(current.GetAnnotations())
		return specs.Convert(next, kind.Version), nil
	})
}

func (r replay) setPhase(p *corev1.Pod, phase corev1.PodPhase) {
	switch {
	case phase == corev1.PodUnknown:
		r.touch(p, func(c *agenttest.Container) { c.Hung = true })
	case p.DeletionTimestamp != nil: // it ends, and stays because its clean-up fails
		r.touch(p, func(c *agenttest.Container) {
			c.Hung, c.Stuck = false, true
			c.Exit(map[corev1.PodPhase]int32{corev1.PodFailed: 1}[phase])
		})
	default: // a pod that always restarts cannot end by itself, so its status is written, as it was in the recording
		r.must(r.Store.Update(func(tx *store.Tx) error {
			record, _ := tx.Get(specs.KeyOf(p))
			ended := record.Object.(*corev1.Pod).DeepCopy()
			ended.Status.Phase, ended.Status.Conditions = phase, nil
			record.Object = ended
			tx.Put(record)
			return nil
		}))
	}
}

func classOf(p *corev1.Pod) string {
	switch {
	case p.Labels["app"] != "web" || len(p.OwnerReferences) == 0:
		return "released"
	case specs.IsTerminal(p):
		return "terminal"
	case p.DeletionTimestamp != nil:
		return "terminating"
	case specs.IsReady(p):
		return "ready"
	}
	return "notReady"
}

func (r replay) candidates(s step, class string) []*corev1.Pod {
	return slices.DeleteFunc(r.pods(), func(p *corev1.Pod) bool {
		fits := classOf(p) == class && (class == "terminating" || p.Status.Phase == corev1.PodRunning)
		return versionOf(p.Spec) != s.Template || !fits && (class != "relabelled" || p.Labels["app"] == "web")
	})
}

func (r replay) choose(s step, class string) []*corev1.Pod {
	pods, count := r.candidates(s, class), int(cmp.Or(s.Count, 1))
	if len(pods) < count {
		r.t.Fatalf("%+v: only %d such pods are %s", s, len(pods), class)
	}
	return pods[:count]
}

func (r replay) chooseOne(s step) *corev1.Pod {
	switch {
	case s.Ready:
		return r.choose(s, "ready")[0]
	case len(r.candidates(s, "notReady")) > 0:
		return r.choose(s, "notReady")[0]
	}
	return r.choose(s, "terminating")[0]
}

func (r replay) observe() outcome {
	got := outcome{Sets: map[string]setCounts{}, Pods: map[string]map[string]int{}}
	got.Status.Conditions = conditions{}
	obj := r.get(r.workload.Kind, r.workload.Name)
	data, err := json.Marshal(obj)
	r.must(errors.Join(err, json.Unmarshal(data, &got)))
	got.Generation = obj.GetGeneration()
	if r.workload.Kind == specs.Deployments {
		for _, s := range all[*appsv1.ReplicaSet](r.host, specs.ReplicaSets) {
			got.Sets[versionOf(s.Spec.Template.Spec)] = setCounts{
				rollout.Revision(s), *s.Spec.Replicas, s.Status.Replicas, s.Status.ReadyReplicas, s.Status.AvailableReplicas,
			}
		}
	}
	for _, p := range r.pods() {
		version := versionOf(p.Spec)
		if got.Pods[version] == nil {
			got.Pods[version] = map[string]int{"ready": 0, "notReady": 0, "terminating": 0, "terminal": 0, "released": 0}
		}
		got.Pods[version][classOf(p)]++
	}
	return got
}
