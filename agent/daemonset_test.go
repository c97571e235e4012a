package agent_test

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/agent/agenttest"
	"berth/rollout"
	"berth/specs"
)

// daemonSetYAML is like deploymentYAML, for a DaemonSet named "web".
func daemonSetYAML(version string, more ...string) string {
	return strings.NewReplacer("Deployment", "DaemonSet", "  replicas: 1\n", "").
		Replace(deploymentYAML("web", version, 1, more...))
}

const daemonSurge = "updateStrategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}"

func (h *host) daemonSet() *appsv1.DaemonSet {
	h.t.Helper()
	return h.get(specs.DaemonSets, "web").(*appsv1.DaemonSet)
}

// warningsOf applies a manifest, and returns what the agent has warned of.
func (h *host) warningsOf(manifest string) (warnings string) {
	h.t.Helper()
	var reader specs.Reader
	reader.Read("test", strings.NewReader(manifest))
	h.must(reader.Err())
	applied, err := h.api.Apply(h.t.Context(), reader.Manifests)
	h.must(err)
	return strings.Join(applied[0].Warnings, "\n")
}

func TestADaemonSetRunsOnlyOnANodeThatItSelects(t *testing.T) {
	terms := func(list string) string {
		return "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [" +
			list + "]}}}"
	}
	label := func(requirement string) string { return "{matchExpressions: [{key: " + requirement + "}]}" }
	name := func(operator string) string {
		return "{matchFields: [{key: metadata.name, operator: " + operator + ", values: [node]}]}"
	}
	ourArch := label("kubernetes.io/arch, operator: In, values: [" + runtime.GOARCH + "]")
	for field, why := range map[string]string{
		"nodeName: node": "",
		"nodeSelector: {beta.kubernetes.io/os: linux, kubernetes.io/hostname: node}": "",
		terms(label("type, operator: NotIn, values: [virtual]")):                     "",
		terms(label("gpu, operator: Exists") + ", " + ourArch):                       "",
		terms(name("In")): "",

		"nodeName: other": `its nodeName is "other", and this node is "node"`,
		"nodeSelector: {kubernetes.io/os: windows}": "its nodeSelector asks for kubernetes.io/os=windows, " +
			"and this node has kubernetes.io/os=linux",
		`nodeSelector: {worker: ""}`: "its nodeSelector asks for worker=, and this node has no such label",
		terms(label("kubernetes.io/arch, operator: In, values: [mips]")): "its required node affinity asks for " +
			"kubernetes.io/arch In mips, and this node has kubernetes.io/arch=" + runtime.GOARCH,
		terms(label("cores, operator: Gt, values: [many]")): "its required node affinity asks for cores Gt many, " +
			"and this node has no such label",
		terms("{}, " + name("NotIn")): "its required node affinity has an empty term, which matches no node; " +
			`or it asks for metadata.name NotIn node, and this node is "node"`,
	} {
		t.Run(field, func(t *testing.T) {
			onHost(t, func(h *host) {
				warnings := h.warningsOf(daemonSetYAML("v1", "    "+field))
				h.wantRollout(specs.DaemonSets, `daemon set "web" successfully rolled out`)
				if why == "" {
					equal(h, "warnings", warnings, "")
					h.wantPods("v1 Running")
					return
				}
				equal(h, "warnings", warnings, `test: DaemonSet "web": it runs no pod, because `+why)
				equal(h, "status", h.daemonSet().Status, appsv1.DaemonSetStatus{ObservedGeneration: 1})
				equal(h, "events", h.reasons(h.daemonSet()), []string{"NodeNotSelected"})
				h.wantPods()
			})
		})
	}
}

func TestADaemonSetLeavesANodeThatItNoLongerSelects(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(daemonSetYAML("v1"))
		h.apply(daemonSetYAML("v1", "    nodeSelector: {off: x}", "updateStrategy: {type: OnDelete}"))
		h.wantPods("v1 Terminating")
		equal(h, "status", h.daemonSet().Status, appsv1.DaemonSetStatus{ObservedGeneration: 2, NumberMisscheduled: 1})
		h.pass(time.Minute)
		h.wantPods()
		h.apply(daemonSetYAML("v1"))
		h.wantPods("v1 Running")
	}, stubborn)
}

func TestADaemonSetAdoptsAndReleasesPods(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(daemonSetYAML("v1"))
		first := h.pods()[0]
		h.label(first, "app", "released")
		h.wantPods("v1 Running", "v1 Running")
		h.label(first, "app", "web")
		equal(h, "the pod that stays", []string{h.pods()[0].Name}, []string{first.Name})

		orphan := metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationOrphan)}
		h.must(h.api.Delete(h.t.Context(), key(specs.DaemonSets, "web"), orphan))
		h.apply(daemonSetYAML("v1"))
		h.wantPods("v1 Running")
		equal(h, "starts", h.starts(), 2)

		h.delete(h.daemonSet())
		h.wantNoLeaks(0)
		equal(h, "revisions", len(all[specs.Object](h, specs.ControllerRevisions)), 0)
	})
}

func TestADaemonSetWaitsForRoom(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(podYAML("p", "image: example.com/app:v2"))
		h.apply(daemonSetYAML("v1"))
		h.wantEvent(h.daemonSet(), "FailedCreate")
		h.delete(h.pod("p"))
		h.pass(time.Second)
		h.wantPods("v1 Running")
	}, func(n *agenttest.Node) { n.MaxPods = 1 })
}

func TestADaemonSetFindsItsPodAfterALostStore(t *testing.T) {
	for version, starts := range map[string]int{"v1": 1, "v2": 2} {
		t.Run(fmt.Sprint("applied again as ", version), func(t *testing.T) {
			onHost(t, func(h *host) {
				h.apply(daemonSetYAML("v1"))
				h.whileStopped(func() { h.must(os.Remove(h.StorePath())) })
				h.wantPods("v1 Running")
				h.apply(daemonSetYAML(version))
				h.pass(time.Second)
				h.wantPods(version + " Running")
				equal(h, "starts", h.starts(), starts)
				h.wantRollout(specs.DaemonSets, "successfully rolled out")
			})
		})
	}
}

func TestADaemonSetFromAnOldCopyIsHeld(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(daemonSetYAML("v1"))
		earlier := h.snapshot()
		h.apply(daemonSetYAML("v2"))
		before := h.running()
		h.fallBackTo(earlier)
		h.pass(time.Minute)
		h.wantRollout(specs.DaemonSets, `error: daemonset "web" is held`)
		h.apply(daemonSetYAML("v2"))
		h.wantRollout(specs.DaemonSets, "successfully rolled out")
		equal(h, "containers", h.running(), before)
		equal(h, "conditions", len(h.daemonSet().Status.Conditions), 0)
	})
}

func TestADaemonSetsProgress(t *testing.T) {
	onHost(t, func(h *host) {
		const waiting = `Waiting for daemon set "web" rollout to finish: `
		h.apply(daemonSetYAML("v1", probed, daemonSurge))
		h.wantRollout(specs.DaemonSets, waiting+"0 of 1 updated pods are available...")
		h.setReady(true, h.pods()...)
		h.apply(daemonSetYAML("v2", probed, daemonSurge))
		h.wantRollout(specs.DaemonSets, waiting+"0 out of 1 new pods have been updated...")

		var images []string
		history := rollout.History(h.daemonSet(), all[specs.Object](h, specs.ControllerRevisions))
		for i, p := range h.pods() {
			release, _ := rollout.ReleaseOf(p, h.daemonSet())
			equal(h, "a pod's release", release, history[i].Name)
			images = append(images, versionOf(history[i].Template.Spec))
		}
		equal(h, "history", images, []string{"v1", "v2"})
		update, _ := rollout.UpdateRevision(h.daemonSet())
		equal(h, "the update revision", update, history[1].Name)

		h.apply(daemonSetYAML("v3", probed, "updateStrategy: {type: OnDelete}"))
		h.wantRollout(specs.DaemonSets, "keeps its old pod until that is deleted")
		equal(h, "its phase", h.pods()[0].Status.Phase, corev1.PodRunning)
	})
}
