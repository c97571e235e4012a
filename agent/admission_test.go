package agent_test

import (
	"os"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"berth/agent/agenttest"
	"berth/specs"
	"berth/specs/kruise"
	"berth/store"
)

// failedCreate returns the one FailedCreate event about a kind of object.
func (h *host) failedCreate(kind *specs.Kind) *corev1.Event {
	h.t.Helper()
	var found []*corev1.Event
	for _, e := range all[*corev1.Event](h, specs.Events) {
		if e.Reason == "FailedCreate" && e.Type == corev1.EventTypeWarning && e.InvolvedObject.Kind == kind.Kind {
			found = append(found, e)
		}
	}
	equal(h, "FailedCreate events", len(found), 1)
	return found[0]
}

func (h *host) storeFile() string {
	content, err := os.ReadFile(h.StorePath())
	h.must(err)
	return string(content)
}

// padded is a Deployment whose pods take about 100 KB each.
func padded(name, version string, replicas int) string {
	return deploymentYAML(name, version, replicas, "      args: ["+strings.Repeat("x", 100_000)+"]")
}

func smallStore(n *agenttest.Node) { n.MaxStoreBytes = 1 << 20 }

func TestPodsOverTheStoreQuotaAreRetriedWithABackoff(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(coreYAML("ConfigMap", "ballast", "data: {a: "+strings.Repeat("x", 200_000)+"}"), deploymentYAML("small", "v1", 1))
		err := h.tryApply(padded("big", "v2", 5))
		equal(h, "a workload is refused for its pods", err != nil && strings.Contains(err.Error(), "more than 1 MiB"), true)
		h.apply(padded("big", "v2", 3))
		h.MaxStoreBytes = 550_000 // as after a restart with less memory: twice this has room for three of those pods
		h.restart()
		tamper(h, key(specs.Deployments, "big"), func(d *appsv1.Deployment) { d.Spec.Replicas = new(int32(5)) })
		h.wantPods("v1 Running", "v2 Running", "v2 Running", "v2 Running")
		equal(h, "ready replicas", h.deployment("big").Status.ReadyReplicas, 3)
		equal(h, "the cause is named", strings.Contains(h.failedCreate(specs.ReplicaSets).Message, "a third of the agent's memory"), true)
		equal(h, "ReplicaFailure", reasonOf(h.deployment("big"), appsv1.DeploymentReplicaFailure), "FailedCreate")

		h.pass(time.Second)
		before := h.storeFile()
		h.pass(3 * time.Minute)
		equal(h, "tries at 0, 1, 3, 7, 15, 31, 63 and 123 s", h.failedCreate(specs.ReplicaSets).Count, 8)
		equal(h, "the store was written", h.storeFile() != before, false)

		h.delete(podOf(h, "small"))
		h.pass(time.Second)
		h.wantPods("v1 Running", "v2 Running", "v2 Running", "v2 Running")

		h.delete(h.get(specs.ConfigMaps, "ballast"))
		h.pass(time.Minute)
		equal(h, "with room again", h.deployment("big").Status.ReadyReplicas, 5)
	}, smallStore)
}

func TestARefusedPodShowsAsFailedScaleUntilThePodsExist(t *testing.T) {
	onHost(t, func(h *host) {
		h.release(inPlaceYAML("v1", 1, 0))
		h.whileStopped(func() { h.MaxStoreBytes = 1 })
		tamper(h, key(specs.CloneSets, "web"), func(set *kruise.CloneSet) { set.Spec.Replicas = new(int32(2)) })
		h.pass(time.Minute)
		failure := h.cloneSet().Status.Condition(kruise.FailedScale)
		equal(h, "FailedScale", failure.Status, "True")
		h.wantText("its message", failure.Message, "a third of the agent's memory")

		h.whileStopped(func() { h.MaxStoreBytes = 0 })
		h.pass(time.Second)
		h.wantPods("v1 Running", "v1 Running")
		equal(h, "FailedScale with room again", h.cloneSet().Status.Condition(kruise.FailedScale).Status, "")
	})
}

func TestAControllersInvalidPodIsRefused(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(inPlaceYAML("v1", 0, 0))
		set := h.cloneSet().DeepCopy()
		set.Name, set.UID = strings.Repeat("n", 60), "" // the name of its revision does not fit in its pods' label
		set.Spec.Replicas = new(int32(2))
		h.delete(h.cloneSet())
		h.must(h.Store.Update(func(tx *store.Tx) error {
			tx.Create(specs.Record{Object: set})
			return nil
		}))
		h.apply(deploymentYAML("other", "v2", 1))
		h.wantPods("v2 Running")
		equal(h, "the field is named", strings.Contains(h.failedCreate(specs.CloneSets).Message, "metadata.labels"), true)
		h.wantText("FailedScale", specs.ConditionOf(h.get(specs.CloneSets, set.Name), kruise.FailedScale).Message, "metadata.labels")

		before := h.storeFile()
		h.pass(time.Minute)
		equal(h, "tries at 0, 1, 3, 7, 15 and 31 s", h.failedCreate(specs.CloneSets).Count, 6)
		equal(h, "the store was written", h.storeFile() != before, false)
	})
}

func TestAStoredWorkloadThatIsInvalidTodayStillGetsItsPods(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(deploymentYAML("web", "v1", 2))
		tamper(h, key(specs.Deployments, "web"), func(d *appsv1.Deployment) {
			spec := &d.Spec.Template.Spec
			spec.Containers[0].Image = "example.com/app:v2"
			spec.Hostname = "Not Valid"
			spec.SchedulerName = "" // a default that its release did not have
		})
		h.pass(time.Minute)
		h.delete(h.pods()[0])
		h.pass(time.Minute)
		h.wantPods("v2 Running", "v2 Running")
		equal(h, "ReplicaSets", len(all[*appsv1.ReplicaSet](h, specs.ReplicaSets)), 2)
	})
}

func TestAFullStoreStillRollsOutAndReplacesPods(t *testing.T) {
	for _, strategy := range []string{"", recreate} {
		t.Run(strategy, func(t *testing.T) {
			onHost(t, func(h *host) {
				h.apply(coreYAML("ConfigMap", "ballast", "data: {a: "+strings.Repeat("x", 400_000)+"}"), deploymentYAML("web", "v1", 4, strategy))
				h.MaxStoreBytes = 500_000
				h.restart()
				h.delete(h.pods()[0])
				tamper(h, key(specs.Deployments, "web"), func(d *appsv1.Deployment) { d.Spec.Template.Spec.Containers[0].Image = "example.com/app:v2" })
				h.pass(time.Second)
				h.wantPods("v2 Running", "v2 Running", "v2 Running", "v2 Running")
			})
		})
	}
}

func TestADeploymentWithTheMostAnnotationsGetsItsReplicaSet(t *testing.T) {
	onHost(t, func(h *host) {
		metadata := "{name: web, annotations: {a: " + strings.Repeat("x", 262_100) + "}}"
		h.apply(strings.Replace(deploymentYAML("web", "v1", 1), "{name: web}", metadata, 1))
		h.wantPods("v1 Running")
	})
}
