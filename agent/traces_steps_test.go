package agent_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"berth/specs"
)

// What the recordings of StatefulSets, DaemonSets, Jobs and CronJobs have in common. See testdata/README.md.

// patchStep is one action of such a recording.
type patchStep struct {
	Op, Template                string
	Spec                        json.RawMessage
	RestartPolicy               corev1.RestartPolicy
	Pod                         recordedPod
	ToRevision, Seconds, Minute int64
	Code                        int32
}

// recordedPod has only the fields that its workload's kind uses.
type recordedPod struct {
	Ordinal, Index, Minute json.Number
	Template, Class        string
}

// patchOutcome is the state after a step. Generation and Status are nil once the workload is gone.
type patchOutcome[Status any] struct {
	Generation *int64
	Status     *Status
	Pods       []recordedPod
	Revisions  map[string]int64
	Claims     []int64
	Jobs       map[string]string
	Refused    bool
}

// patchReplay replays one recording. Each kind fills in its functions.
type patchReplay[Status any] struct {
	replay
	// placeTemplate returns the part of a spec that holds a pod template.
	placeTemplate func(template string) string
	describePod   func(*corev1.Pod) recordedPod
	status        func(specs.Object) Status
	// observeOthers, if set, adds the other objects that the kind makes.
	observeOthers func(*patchOutcome[Status])
	// doOwn, if set, gets each step first, and reports whether it has done it.
	doOwn func(patchStep) bool

	refused bool
}

func newReplay(h *host, kind *specs.Kind) replay {
	stubborn(h.Node)
	return replay{h, key(kind, "w")}
}

func withSelector(template string) string {
	return `{"selector": {"matchLabels": {"app": "w"}}, "template": ` + template + `}`
}

func (r *patchReplay[Status]) run(rec recording) {
	for i, raw := range rec.Steps {
		var action patchStep
		if err := unmarshalStrictly(raw.Do, &action); err != nil {
			r.t.Fatalf("malformed step %d: %v", i+1, err)
		}
		r.refused = false
		if r.doOwn == nil || !r.doOwn(action) {
			r.do(action)
		}
		got := r.observe()
		want, err := expected(raw.Expect, got.Status)
		if err != nil {
			r.t.Fatalf("malformed step %d: %v", i+1, err)
		}
		equal(r.host, fmt.Sprintf("step %d, %s", i+1, raw.Do), got.normalized(), want.normalized())
	}
}

// unmarshalStrictly fails on an unknown field, which would otherwise go unchecked.
func unmarshalStrictly[T any](data []byte, into *T) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	return decoder.Decode(into)
}

// expected reads a step's outcome. The fields that its status leaves out are not to be compared, so they are
// taken from the status that was seen.
func expected[Status any](data []byte, seen *Status) (patchOutcome[Status], error) {
	var want patchOutcome[Status]
	if err := unmarshalStrictly(data, &want); err != nil || want.Status == nil || seen == nil {
		return want, err
	}
	var recorded patchOutcome[map[string]json.RawMessage]
	var fields map[string]json.RawMessage
	status, err := json.Marshal(seen)
	if err := errors.Join(err, json.Unmarshal(status, &fields), json.Unmarshal(data, &recorded)); err != nil {
		return want, err
	}
	maps.DeleteFunc(fields, func(name string, _ json.RawMessage) bool {
		_, isRecorded := (*recorded.Status)[strings.ToLower(name[:1])+name[1:]]
		return isRecorded
	})
	status, err = json.Marshal(fields)
	return want, errors.Join(err, json.Unmarshal(status, want.Status))
}

// normalized sorts the lists, and makes no difference between empty and absent.
func (o patchOutcome[Status]) normalized() patchOutcome[Status] {
	o.Pods = slices.SortedFunc(slices.Values(o.Pods), func(a, b recordedPod) int {
		return cmp.Compare(fmt.Sprint(a), fmt.Sprint(b))
	})
	o.Claims = slices.Sorted(slices.Values(o.Claims))
	o.Revisions = maps.Collect(maps.All(o.Revisions))
	o.Jobs = maps.Collect(maps.All(o.Jobs))
	return o
}

// do lets a second pass before each step, which the recordings allow. Probes notice a change within that second.
func (r *patchReplay[Status]) do(s patchStep) {
	switch s.Op {
	case "wait":
		r.replay.do(step{Op: s.Op, Seconds: s.Seconds})
		return
	case "ready", "unready":
		r.setReady(s.Op == "ready", r.find(s.Pod))
		return
	}
	r.pass(time.Second)
	switch s.Op {
	case "apply":
		r.create(s)
	case "patch":
		r.patch(s)
	case "undo":
		r.replay.do(step{Op: s.Op, ToRevision: s.ToRevision})
	case "delete":
		r.delete(r.get(r.workload.Kind, r.workload.Name))
	case "delete-pod":
		r.delete(r.find(s.Pod))
	case "finish", "exit":
		r.touch(r.find(s.Pod), exit(s.Code))
	case "crash":
		r.crash(r.find(s.Pod))
	case "fail":
		r.evict(r.find(s.Pod))
	default:
		r.t.Fatalf("unknown step %q", s.Op)
	}
}

// specPatch returns a step's spec and template as one merge patch of a workload.
func (r *patchReplay[Status]) specPatch(s patchStep) []byte {
	patch := []byte(cmp.Or(string(s.Spec), "{}"))
	if s.Template != "" {
		policy := ""
		if s.RestartPolicy != "" {
			policy = fmt.Sprintf(`"restartPolicy": %q,`, s.RestartPolicy)
		}
		template := fmt.Sprintf(`{"metadata": {"labels": {"app": "w"}}, "spec": {%s
			"terminationGracePeriodSeconds": 1000000, "containers": [{"name": "app", "image": "example.com/app:%s",
			"readinessProbe": {"exec": {"command": ["ready"]}, "periodSeconds": 1, "failureThreshold": 1}}]}}`,
			policy, s.Template)
		var err error
		patch, err = jsonpatch.MergeMergePatches([]byte(r.placeTemplate(template)), patch)
		r.must(err)
	}
	return fmt.Appendf(nil, `{"spec": %s}`, patch)
}

func (r *patchReplay[Status]) create(s patchStep) {
	kind := r.workload.Kind
	header := fmt.Appendf(nil, `{"apiVersion": %q, "kind": %q, "metadata": {"name": "w"}}`,
		kind.APIVersion(), kind.Kind)
	manifest, err := jsonpatch.MergePatch(header, r.specPatch(s))
	r.must(err)
	r.apply(string(manifest))
}

func (r *patchReplay[Status]) patch(s patchStep) {
	patch := r.specPatch(s)
	_, _, err := r.api.Edit(r.t.Context(), r.workload, func(obj specs.Object) (specs.Object, error) {
		data, err := json.Marshal(obj)
		r.must(err)
		data, err = jsonpatch.MergePatch(data, patch)
		r.must(err)
		next := r.workload.Kind.New()
		return next, json.Unmarshal(data, next)
	})
	r.refused = apierrors.IsInvalid(err)
	if !r.refused {
		r.must(err)
	}
}

// crash fails a pod's container, and waits out the back-off before its restart.
func (r *patchReplay[Status]) crash(p *corev1.Pod) {
	r.touch(p, exit(1))
	for range 5 * 60 {
		now := r.pod(p.Name)
		if now.DeletionTimestamp != nil || specs.IsTerminal(now) || idOf(now) != idOf(p) {
			return
		}
		r.pass(time.Second)
	}
}

// evict fails a pod, and ends its container.
func (r *patchReplay[Status]) evict(p *corev1.Pod) {
	id := idOf(p)
	if p.DeletionTimestamp == nil {
		r.setPhase(p, corev1.PodFailed)
	}
	if slices.Contains(r.running(), id) {
		r.Runtime.Change(id, exit(137))
	}
	r.pass(0)
}

// recordedClass is "" for a pod that counts as gone.
func recordedClass(p *corev1.Pod) string {
	deleted := p.DeletionTimestamp != nil
	switch {
	case specs.IsTerminal(p) && deleted:
		return ""
	case specs.IsTerminal(p):
		return string(p.Status.Phase)
	case p.Status.Phase != corev1.PodRunning:
		return "not started" // no recording has this
	case deleted && specs.IsReady(p):
		return "terminatingReady"
	case deleted:
		return "terminating"
	case specs.IsReady(p):
		return "ready"
	}
	return "notReady"
}

func (r *patchReplay[Status]) recorded(p *corev1.Pod) recordedPod {
	described := r.describePod(p)
	described.Class = recordedClass(p)
	return described
}

func (r *patchReplay[Status]) find(want recordedPod) *corev1.Pod {
	pods := r.pods()
	i := slices.IndexFunc(pods, func(p *corev1.Pod) bool { return r.recorded(p) == want })
	if i < 0 {
		r.t.Fatalf("there is no pod like %+v", want)
	}
	return pods[i]
}

func (r *patchReplay[Status]) observe() patchOutcome[Status] {
	got := patchOutcome[Status]{Refused: r.refused, Revisions: map[string]int64{}, Jobs: map[string]string{}}
	if _, exists := r.Store.Get(r.workload); exists {
		obj := r.get(r.workload.Kind, r.workload.Name)
		got.Generation, got.Status = new(obj.GetGeneration()), new(r.status(obj))
	}
	for _, p := range r.pods() {
		if described := r.recorded(p); described.Class != "" {
			got.Pods = append(got.Pods, described)
		}
	}
	for _, revision := range all[*appsv1.ControllerRevision](r.host, specs.ControllerRevisions) {
		version := versionOf(specs.TemplateOf(revision).Spec)
		if _, twice := got.Revisions[version]; twice {
			r.t.Fatalf("two revisions have the template %s", version)
		}
		got.Revisions[version] = revision.Revision
	}
	if r.observeOthers != nil {
		r.observeOthers(&got)
	}
	return got
}

// recordedConditions maps each type to its status and reason.
type recordedConditions map[string][2]string

func conditionsOf(obj specs.Object) recordedConditions {
	found := recordedConditions{}
	for _, c := range specs.ConditionsOf(obj) {
		found[c.Type] = [2]string{string(c.Status), c.Reason}
	}
	return found
}

// suffixOf returns the number that ends a name.
func (r replay) suffixOf(name string) int64 {
	number, err := json.Number(name[strings.LastIndex(name, "-")+1:]).Int64()
	r.must(err)
	return number
}
