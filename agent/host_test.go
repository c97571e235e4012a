package agent_test

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/agent/agenttest"
	"berth/agent/client"
	"berth/agent/pod"
	"berth/specs"
)

// host is an agent on a fake runtime and a fake clock. Each of its methods that
// changes something returns once the agent has done all that it can without time passing.
type host struct {
	*agenttest.Node
	t    *testing.T
	api  *client.Client
	pipe atomic.Pointer[agenttest.Pipe]
}

// onHost runs a test in a synctest bubble, which also fails it if a goroutine outlives the agent.
func onHost(t *testing.T, test func(*host), prepare ...func(*agenttest.Node)) {
	t.Helper()
	t.Parallel()
	inBubble(t, test, prepare...)
}

func inBubble(t *testing.T, test func(*host), prepare ...func(*agenttest.Node)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		h := &host{Node: agenttest.NewNode(t.TempDir()), t: t}
		h.api = client.New(func(ctx context.Context) (net.Conn, error) { return h.pipe.Load().Dial(ctx) })
		for _, p := range prepare {
			p(h.Node)
		}
		h.start()
		defer h.stop()
		test(h)
		h.Runtime.Do(func(w *agenttest.World) {
			if w.Twins > 0 {
				t.Errorf("%d containers were started beside another run of themselves", w.Twins)
			}
		})
	})
}

// stubborn makes containers ignore their stop signal.
func stubborn(n *agenttest.Node) {
	n.Runtime.Do(func(w *agenttest.World) { w.Prepare = func(c *agenttest.Container) { c.Stubborn = true } })
}

func (h *host) must(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatal(err)
	}
	synctest.Wait()
}

func (h *host) start() {
	h.pipe.Store(agenttest.NewPipe())
	h.must(h.Start(h.pipe.Load()))
}

func (h *host) stop() {
	h.api.Close()
	h.must(h.Stop())
}

func (h *host) restart() {
	h.stop()
	h.start()
}

func (h *host) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (h *host) tryApply(manifests ...string) error {
	h.t.Helper()
	var reader specs.Reader
	reader.Read("test", strings.NewReader(strings.Join(manifests, "\n---\n")))
	h.must(reader.Err())
	_, err := h.api.Apply(h.t.Context(), reader.Manifests)
	return err
}

func (h *host) apply(manifests ...string) {
	h.t.Helper()
	h.must(h.tryApply(manifests...))
}

// deploymentYAML is a Deployment with no probe, so that its pods are ready once they run. more is
// further lines of its spec.
func deploymentYAML(name, version string, replicas int, more ...string) string {
	return fmt.Sprintf(`
apiVersion: apps/v1
kind: Deployment
metadata: {name: %[1]s}
spec:
  replicas: %[3]d
  selector: {matchLabels: {app: %[1]s}}
  template:
    metadata: {labels: {app: %[1]s}}
    spec:
      containers:
      - name: app
        image: example.com/app:%[2]s
  %[4]s`, name, version, replicas, strings.Join(more, "\n  "))
}

const (
	recreate = "strategy: {type: Recreate}"
	// probed, as the first further line, makes the pods wait to be told that they are ready.
	probed = "      readinessProbe: {exec: {command: [ready]}, periodSeconds: 1, failureThreshold: 1}"
)

func podYAML(name, container string, more ...string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {containers: [{name: app, %s}], %s}}",
		name, container, strings.Join(more, ", "))
}

func key(kind *specs.Kind, name string) specs.Key {
	return specs.Key{Kind: kind, Namespace: "default", Name: name}
}

func (h *host) get(kind *specs.Kind, name string) specs.Object {
	h.t.Helper()
	obj, err := h.api.Get(h.t.Context(), key(kind, name))
	h.must(err)
	return obj
}

func (h *host) deployment(name string) *appsv1.Deployment {
	h.t.Helper()
	return h.get(specs.Deployments, name).(*appsv1.Deployment)
}

func (h *host) pod(name string) *corev1.Pod {
	h.t.Helper()
	return h.get(specs.Pods, name).(*corev1.Pod)
}

// all lists from the store, oldest first.
func all[T specs.Object](h *host, kind *specs.Kind) (objects []T) {
	records, _ := h.Store.List(kind, "")
	for _, record := range records {
		objects = append(objects, record.Object.(T))
	}
	return objects
}

func (h *host) pods() []*corev1.Pod { return all[*corev1.Pod](h, specs.Pods) }

func versionOf(spec corev1.PodSpec) string {
	_, version, _ := strings.Cut(spec.Containers[0].Image, ":")
	return version
}

// wantPods compares each pod's version and summary, as in "v1 Running", in any order.
func (h *host) wantPods(want ...string) {
	h.t.Helper()
	var got []string
	for _, p := range h.pods() {
		got = append(got, versionOf(p.Spec)+" "+specs.PodSummary(p))
	}
	slices.Sort(got)
	slices.Sort(want)
	equal(h, "pods", got, want)
}

func equal[T any](h *host, what string, got, want T) {
	h.t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		h.t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func (h *host) edit(obj specs.Object, change func(specs.Object)) {
	h.t.Helper()
	_, _, err := h.api.Edit(h.t.Context(), specs.KeyOf(obj), func(obj specs.Object) (specs.Object, error) {
		change(obj)
		return obj, nil
	})
	h.must(err)
}

func (h *host) label(obj specs.Object, name, value string) {
	h.t.Helper()
	h.edit(obj, func(obj specs.Object) { obj.SetLabels(pod.LabelEdit{name: value}.Apply(obj.GetLabels())) })
}

func (h *host) delete(obj specs.Object) {
	h.t.Helper()
	options := metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)} // as kubectl sends it
	h.must(h.api.Delete(h.t.Context(), specs.KeyOf(obj), options))
}

// idOf returns the ID of the first container in a pod's spec.
func idOf(p *corev1.Pod) string {
	isFirst := func(status corev1.ContainerStatus) bool { return status.Name == p.Spec.Containers[0].Name }
	return pod.IDOf(p.Status.ContainerStatuses[slices.IndexFunc(p.Status.ContainerStatuses, isFirst)].ContainerID)
}

// touch changes the first container of a pod from outside.
func (h *host) touch(p *corev1.Pod, change func(*agenttest.Container)) {
	h.Runtime.Change(idOf(h.pod(p.Name)), change)
	synctest.Wait()
}

func exit(code int32) func(*agenttest.Container) {
	return func(c *agenttest.Container) { c.Exit(code) }
}

func (h *host) container(p *corev1.Pod) (found agenttest.Container) {
	id := idOf(h.pod(p.Name))
	h.Runtime.Do(func(w *agenttest.World) { found = *w.Containers[id] })
	return found
}

func (h *host) setReady(ready bool, pods ...*corev1.Pod) {
	for _, p := range pods {
		h.touch(p, func(c *agenttest.Container) { c.Ready = ready })
	}
	h.pass(time.Second)
}

// setAway makes containerd unavailable, or available again.
func (h *host) setAway(away bool) {
	h.Runtime.Do(func(w *agenttest.World) { w.Away = away })
	synctest.Wait()
}

func (h *host) running() (ids []string) {
	h.Runtime.Do(func(w *agenttest.World) {
		for id, c := range w.Containers {
			if c.State == pod.Running {
				ids = append(ids, id)
			}
		}
	})
	slices.Sort(ids)
	return ids
}

func (h *host) starts() (n int) {
	h.Runtime.Do(func(w *agenttest.World) { n = w.Starts })
	return n
}

// wantNoLeaks checks that there are as many containers, sandboxes and log folders as given.
func (h *host) wantNoLeaks(pods int) {
	h.t.Helper()
	var containers int
	h.Runtime.Do(func(w *agenttest.World) { containers = len(w.Containers) })
	sandboxes, _ := h.Sandboxes.List()
	logs, err := pod.Folders(string(h.Logs()))
	h.must(err)
	equal(h, "containers, sandboxes and log folders", []int{containers, len(sandboxes), len(logs)}, []int{pods, pods, pods})
}

func (h *host) reasons(about specs.Object) (reasons []string) {
	for _, e := range all[*corev1.Event](h, specs.Events) {
		if e.InvolvedObject.UID == about.GetUID() {
			reasons = append(reasons, e.Reason)
		}
	}
	return reasons
}

func (h *host) wantEvent(about specs.Object, reason string) {
	h.t.Helper()
	if !slices.Contains(h.reasons(about), reason) {
		h.t.Fatalf("no %s event among %v", reason, h.reasons(about))
	}
}

func reasonOf(d *appsv1.Deployment, kind appsv1.DeploymentConditionType) string {
	for _, c := range d.Status.Conditions {
		if c.Type == kind {
			return c.Reason
		}
	}
	return ""
}
