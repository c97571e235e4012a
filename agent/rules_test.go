package agent_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/agent/agenttest"
	"berth/specs"
)

func maxPods(n int) func(*agenttest.Node) { return func(node *agenttest.Node) { node.MaxPods = n } }

func TestUnavailableReplicasCountsPodsThatDoNotExistYet(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(deploymentYAML("other", "v1", 2), deploymentYAML("web", "v1", 5))
		web := h.deployment("web")
		equal(h, "replicas, available, unavailable", []int32{web.Status.Replicas, web.Status.AvailableReplicas, web.Status.UnavailableReplicas}, []int32{3, 3, 2})
		equal(h, "ReplicaFailure", reasonOf(web, appsv1.DeploymentReplicaFailure), "FailedCreate")

		h.delete(h.deployment("other"))
		h.pass(time.Second)
		web = h.deployment("web")
		equal(h, "unavailable once there is room", web.Status.UnavailableReplicas, 0)
		equal(h, "ReplicaFailure", reasonOf(web, appsv1.DeploymentReplicaFailure), "")
	}, maxPods(5))
}

func TestAPodThatTwoSelectorsMatchIsCountedOnce(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(deploymentYAML("web", "v1", 2))
		// A second set of the Deployment's, whose selector takes in the first one's pods too.
		h.apply(strings.NewReplacer("kind: Deployment", "kind: ReplicaSet", "{name: web}", "{name: wide, labels: {app: web}}").
			Replace(deploymentYAML("web", "v0", 0)))
		equal(h, "the wide set's owner", h.get(specs.ReplicaSets, "wide").GetOwnerReferences()[0].Name, "web")
		h.apply(strings.Replace(deploymentYAML("web", "v2", 3, probed), "{name: web}", "{name: twin}", 1))

		for name, want := range map[string][]int32{"web": {2, 2, 0}, "twin": {3, 0, 3}} {
			s := h.deployment(name).Status
			equal(h, name+": replicas, available, unavailable", []int32{s.Replicas, s.AvailableReplicas, s.UnavailableReplicas}, want)
		}
	})
}

func TestRecreateWaitsForEveryOldPodThatMayRun(t *testing.T) {
	t.Run("terminating", func(t *testing.T) {
		onHost(t, func(h *host) {
			h.apply(deploymentYAML("web", "v1", 1, recreate))
			h.apply(deploymentYAML("web", "v2", 1, recreate))
			h.pass(29 * time.Second)
			h.wantPods("v1 Terminating")
			h.pass(time.Second)
			h.wantPods("v2 Running")
		}, stubborn)
	})
	t.Run("unknown", func(t *testing.T) {
		onHost(t, func(h *host) {
			h.apply(deploymentYAML("web", "v1", 1, recreate))
			old := h.pods()[0]
			h.touch(old, func(c *agenttest.Container) { c.Hung = true })
			h.apply(deploymentYAML("web", "v2", 1, recreate), deploymentYAML("bystander", "v9", 1))
			h.pass(29 * time.Second) // at the end of the grace period its shim would be killed
			h.wantPods("v1 Unknown", "v9 Running")
			h.touch(old, func(c *agenttest.Container) { c.Hung = false })
			h.wantPods("v2 Running", "v9 Running")
		})
	})
	t.Run("pending, with one container running", func(t *testing.T) {
		onHost(t, func(h *host) {
			h.apply(deploymentYAML("web", "v1", 1, "    - {name: absent, image: absent, imagePullPolicy: Never}", recreate))
			equal(h, "phase", h.pods()[0].Status.Phase, corev1.PodPending)
			equal(h, "the first status, as they are sorted", h.pods()[0].Status.ContainerStatuses[0].Name, "absent")
			h.apply(deploymentYAML("web", "v2", 1, recreate))
			h.wantPods("v1 Terminating")
			h.touch(h.pods()[0], exit(0))
			h.wantPods("v2 Running")
		}, stubborn)
	})
	t.Run("running while containerd is unavailable", func(t *testing.T) {
		onHost(t, func(h *host) {
			h.apply(deploymentYAML("web", "v1", 1, recreate))
			h.setAway(true)
			h.apply(deploymentYAML("web", "v2", 1, recreate))
			h.pass(10 * time.Second)
			h.wantPods("v1 Terminating")
			h.setAway(false)
			h.pass(time.Second)
			h.wantPods("v2 Running")
		})
	})
}

func TestRecreateIsNotBlockedByAFailingCleanUp(t *testing.T) {
	for code, summary := range map[int32]string{0: "Completed", 1: "Error"} {
		t.Run(summary, func(t *testing.T) {
			onHost(t, func(h *host) {
				h.apply(deploymentYAML("web", "v1", 1, recreate))
				old := h.pods()[0]
				h.apply(deploymentYAML("web", "v2", 1, recreate))
				h.touch(old, func(c *agenttest.Container) { c.Stuck = true; c.Exit(code) })
				h.wantPods("v1 "+summary, "v2 Running")
				h.wantEvent(old, "FailedCleanUp")

				h.touch(old, func(c *agenttest.Container) { c.Stuck = false })
				h.pass(10 * time.Second)
				h.wantPods("v2 Running")
				h.wantNoLeaks(1)
			}, stubborn)
		})
	}
}

func setYAML(name string, replicas int) string {
	return strings.Replace(deploymentYAML(name, name, replicas), "kind: Deployment", "kind: ReplicaSet", 1)
}

// No time passes in this test, so nothing but the edit itself can have woken anybody.
func TestALabelChangeWakesOldAndNewOwnerAtOnce(t *testing.T) {
	editors := map[string]func(*host, *corev1.Pod, string){
		"through the API": func(h *host, p *corev1.Pod, app string) { h.label(p, "app", app) },
		"in containerd": func(h *host, p *corev1.Pod, app string) {
			h.touch(p, func(c *agenttest.Container) { c.Labels["app"] = app })
		},
	}
	for how, relabel := range editors {
		t.Run(how+"/to nothing", func(t *testing.T) {
			onHost(t, func(h *host) {
				h.apply(setYAML("a", 1))
				first := h.pods()[0]
				relabel(h, first, "nothing")
				h.wantPods("a Running", "a Running")
				equal(h, "owners", len(h.pod(first.Name).OwnerReferences), 0)
				equal(h, "the container's label", h.container(first).Labels["app"], "nothing")
			})
		})
		t.Run(how+"/to another set", func(t *testing.T) {
			onHost(t, func(h *host) {
				h.apply(setYAML("a", 1), setYAML("b", 0))
				first := h.pods()[0]
				relabel(h, first, "b")
				h.wantPods("a Terminating", "a Running") // b has adopted one too many
				equal(h, "owner", h.pod(first.Name).OwnerReferences[0].Name, "b")
			}, stubborn)
		})
		t.Run(how+"/while terminating", func(t *testing.T) {
			onHost(t, func(h *host) {
				h.apply(deploymentYAML("web", "v1", 1, recreate))
				h.apply(deploymentYAML("web", "v2", 1, recreate))
				equal(h, "terminating", *h.deployment("web").Status.TerminatingReplicas, 1)
				relabel(h, h.pods()[0], "nothing")
				equal(h, "terminating", *h.deployment("web").Status.TerminatingReplicas, 0)
				h.wantPods("v1 Terminating", "v2 Running")
			}, stubborn)
		})
	}
}

func TestDeletingADeployment(t *testing.T) {
	remove := func(h *host, policy metav1.DeletionPropagation) {
		h.apply(deploymentYAML("web", "v1", 2))
		h.must(h.api.Delete(h.t.Context(), key(specs.Deployments, "web"), metav1.DeleteOptions{PropagationPolicy: &policy}))
	}
	left := func(h *host) string {
		return fmt.Sprint(len(all[specs.Object](h, specs.Deployments)), len(all[specs.Object](h, specs.ReplicaSets)), len(h.pods()))
	}
	t.Run("background", func(t *testing.T) {
		onHost(t, func(h *host) {
			remove(h, metav1.DeletePropagationBackground)
			equal(h, "deployments, sets and pods", left(h), "0 0 2")
			h.pass(30 * time.Second)
			equal(h, "deployments, sets and pods", left(h), "0 0 0")
			h.wantNoLeaks(0)
		}, stubborn)
	})
	t.Run("foreground", func(t *testing.T) {
		onHost(t, func(h *host) {
			remove(h, metav1.DeletePropagationForeground)
			h.restart()
			equal(h, "deployments, sets and pods", left(h), "1 1 2")
			h.wantPods("v1 Terminating", "v1 Terminating")
			h.pass(30 * time.Second)
			equal(h, "deployments, sets and pods", left(h), "0 0 0")
		}, stubborn)
	})
	t.Run("orphan", func(t *testing.T) {
		onHost(t, func(h *host) {
			remove(h, metav1.DeletePropagationOrphan)
			equal(h, "deployments, sets and pods", left(h), "0 1 2")
			h.apply(deploymentYAML("web", "v1", 2))
			equal(h, "updated", h.deployment("web").Status.UpdatedReplicas, 2)
			equal(h, "starts", h.starts(), 2)
		})
	})
}

func TestTheDeadlineRunsOnAcrossARestart(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(deploymentYAML("web", "v1", 1, probed))
		h.stop()
		h.pass(590 * time.Second)
		h.start()
		h.pass(9 * time.Second)
		equal(h, "before", reasonOf(h.deployment("web"), appsv1.DeploymentProgressing), "ReplicaSetUpdated")
		h.pass(2 * time.Second)
		equal(h, "after", reasonOf(h.deployment("web"), appsv1.DeploymentProgressing), "ProgressDeadlineExceeded")
		h.wantEvent(h.deployment("web"), "ProgressDeadlineExceeded")
	})
}

func TestAWorkloadLargerThanTheNodeIsRefused(t *testing.T) {
	onHost(t, func(h *host) {
		err := h.tryApply(deploymentYAML("small", "v1", 1), deploymentYAML("web", "v1", 4))
		equal(h, "error", fmt.Sprint(err), `test: Deployment "web": spec.replicas: Invalid value: 4: this node runs at most 3 pods (the agent's --max-pods)`)
		equal(h, "stored", len(all[specs.Object](h, specs.Deployments)), 0)
	}, maxPods(3))
}
