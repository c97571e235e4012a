package agent_test

import (
	"context"
	"errors"
	"fmt"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"berth/agent/agenttest"
	"berth/agent/metrics"
	"berth/agent/registry"
	"berth/internal/storetest"
	"berth/specs"
	"berth/store"
)

// tamper changes a stored object without validation, as a bug or an earlier release might have.
func tamper[T specs.Object](h *host, key specs.Key, change func(T)) {
	h.t.Helper()
	h.must(h.Store.Update(func(tx *store.Tx) error {
		record, _ := tx.Get(key)
		record.Object = specs.Copy(record.Object)
		change(record.Object.(T))
		tx.Put(record)
		return nil
	}))
}

func TestAPanicInOnePassHoldsUpOnlyItsObject(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(deploymentYAML("bad", "v1", 1), deploymentYAML("web", "v1", 1))
		tamper(h, key(specs.Deployments, "bad"), func(d *appsv1.Deployment) { d.Spec.Strategy.RollingUpdate = nil })
		h.restart()
		h.apply(deploymentYAML("web", "v2", 1))
		h.pass(time.Hour)
		h.wantPods("v1 Running", "v2 Running")
		equal(h, "it is named", strings.Contains(h.problem("InternalError"), "deployments/default/bad"), true)

		h.apply(deploymentYAML("bad", "v3", 1))
		h.wantPods("v3 Running", "v2 Running")
		equal(h, "once it is repaired", h.problem("InternalError"), "")
	})
}

func TestAChangeThatWakesNobodyIsFoundByTheResync(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(claimOf("db"), podYAML("p", v1))
		tamper(h, key(specs.Pods, "p"), func(p *corev1.Pod) { // only a new pod wakes its claims
			source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "db"}}
			p.Spec.Volumes = []corev1.Volume{{Name: "d", VolumeSource: source}}
		})
		admitted := func() bool {
			record, _ := h.Store.Get(key(specs.Claims, "db"))
			return record.Admitted > 0
		}
		equal(h, "admitted at once", admitted(), false)
		h.pass(5 * time.Minute)
		equal(h, "admitted after the resync", admitted(), true)
	})
}

// fillDisk makes every write to the open store fail, until the function that it returns is called.
func (h *host) fillDisk() (free func()) { return storetest.FailWrites(h.t, h.StorePath()) }

func TestWorkersEventsOutlastAFullDisk(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(podYAML("p", v1))
		h.touch(h.pod("p"), exit(1))
		free := h.fillDisk()
		h.touch(h.pod("p"), exit(1))
		h.pass(3 * time.Second)
		h.wantEvent(h.pod("p"), "BackOff")
		equal(h, "the store's problem is reported", h.problem("StoreNotWritable") != "", true)
		free()
		h.pass(2 * time.Second)
		equal(h, "with room again", h.problem("StoreNotWritable"), "")
	})
}

// removeUnseen removes an object while the loop waits after a failed commit, so that the journal cannot tell the loop.
// The agent must have been restarted, and must have a running pod named "p".
func (h *host) removeUnseen(key specs.Key) {
	h.t.Helper()
	free := h.fillDisk()
	h.touch(h.pod("p"), exit(1))
	equal(h, "a commit has failed", h.problem("StoreNotWritable") != "", true)
	free()
	h.must(h.Store.Update(func(tx *store.Tx) error {
		tx.Remove(key)
		return nil
	}))
	_, _, err := h.Store.Since(0)
	equal(h, "the journal has expired", errors.Is(err, store.ErrExpired), true)
	h.pass(2 * time.Second)
}

func TestAResyncCancelsThePrefetchOfARemovedWorkload(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(podYAML("p", v1), annotated(deploymentYAML("web", "v1", 1), specs.PullFirstAnnotation))
		h.restart()
		var pulls atomic.Int32
		h.Runtime.Do(func(w *agenttest.World) {
			w.Registry = func(ctx context.Context, _ string, _ registry.Keyring) error {
				pulls.Add(1)
				defer pulls.Add(-1)
				<-ctx.Done()
				return ctx.Err()
			}
		})
		h.apply(annotated(deploymentYAML("web", "v2", 1), specs.PullFirstAnnotation))
		equal(h, "pulls before", pulls.Load(), 1)
		h.removeUnseen(key(specs.Deployments, "web"))
		equal(h, "pulls after", pulls.Load(), 0)
	})
}

func TestAResyncTakesARemovedPodOutOfTheOrphanReport(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(podYAML("p", v1))
		backup := h.snapshot()
		h.apply(deploymentYAML("later", "v2", 1))
		h.whileStopped(h.restoring(backup))
		equal(h, "reported before", h.problem("OrphanedPods") != "", true)
		orphan := podOf(h, "later")
		h.removeUnseen(specs.KeyOf(orphan))
		equal(h, "reported after", h.problem("OrphanedPods"), "")
	})
}

func TestFinishedPodsTakeNoRoom(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(podYAML("one", v1, "restartPolicy: Never"), podYAML("two", v1, "restartPolicy: Never"), deploymentYAML("web", "v2", 1))
		h.wantPods("v1 Running", "v1 Running")
		h.touch(h.pod("one"), exit(0))
		h.pass(time.Second)
		h.wantPods("v1 Completed", "v1 Running", "v2 Running")
		equal(h, "a pod beyond the limit is refused", h.tryApply(podYAML("three", v1)) != nil, true)
		h.touch(h.pod("two"), exit(1))
		h.apply(podYAML("three", v1))
		h.wantPods("v1 Completed", "v1 Error", "v1 Running", "v2 Running")
	}, func(n *agenttest.Node) { n.MaxPods = 2 })
}

func TestARollbackKeepsWhyTheReleaseFailed(t *testing.T) {
	onHost(t, func(h *host) {
		release := func(version string) {
			h.apply(annotated(deploymentYAML("web", version, 1, probed, "      envFrom: [{secretRef: {name: db}}]", recreate, deadline),
				specs.AutoRollbackAnnotation))
		}
		h.apply(coreYAML("Secret", "db", "stringData: {PASSWORD: hunter2}"))
		release("v1")
		release("v2")
		h.touch(h.pods()[0], exit(7))
		log := strings.Repeat("noise\n", 1000) + "cannot log in with hunter2\n"
		h.must(os.WriteFile(h.Logs().Path(idOf(h.pods()[0])), []byte(log), 0o600))
		h.touch(h.pods()[0], exit(7))
		h.pass(21 * time.Second)
		h.wantPods("v1 Running")
		h.restart()

		var kept []string
		for _, c := range h.deployment("web").Status.Conditions {
			if c.Type == "RolledBack" {
				kept = append(kept, c.Message)
			}
		}
		for _, e := range all[*corev1.Event](h, specs.Events) {
			if e.Reason == "RolledBack" {
				kept = append(kept, e.Message)
			}
		}
		equal(h, "conditions and events", len(kept), 2)
		for _, message := range kept {
			_, end, _ := strings.Cut(message, " Container app ")
			equal(h, "the end of "+message, end, "exited with code 7 (Error). Its log ends:\n"+strings.Repeat("noise\n", 9)+"cannot log in with [redacted]")
		}
	}, onlyV1GetsReady)
}

func TestPodsThatARestoreLeavesWithoutAnOwnerAreNamed(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(deploymentYAML("known", "v1", 1))
		backup := h.snapshot()
		h.apply(deploymentYAML("known", "v1", 2), deploymentYAML("later", "v2", 1), podYAML("bare", v1))
		h.whileStopped(h.restoring(backup))
		h.restart()
		subject, _, _ := strings.Cut(h.problem("OrphanedPods"), " was found")
		equal(h, "named", subject, fmt.Sprintf("pod/%s -n default", podOf(h, "later").Name))
		equal(h, "lines", strings.Count(h.problem("OrphanedPods"), "\n"), 0)
		h.apply(deploymentYAML("later", "v2", 1))
		equal(h, "once it is adopted", h.problem("OrphanedPods"), "")
	})
}

func TestProblemsAreMetrics(t *testing.T) {
	onHost(t, func(h *host) {
		want := func(lines ...string) {
			answer := httptest.NewRecorder()
			node := metrics.Node{Store: h.Store, Name: "node", Problems: h.Agent.Problems(), DiskUse: func() (float64, error) { return 0, nil }}
			metrics.Handler(node).ServeHTTP(answer, httptest.NewRequest("GET", "/metrics", nil))
			for _, line := range lines {
				equal(h, line, strings.Contains(answer.Body.String(), "\n"+line+"\n"), true)
			}
		}
		folder := h.startDatabase("db")
		want("berth_bad_manifest 0", `berth_persistentvolumeclaim_data_missing{namespace="default",persistentvolumeclaim="db"} 0`)
		h.Agent.SetProblem("BadManifest", "web.yaml: not YAML")
		h.must(os.RemoveAll(folder))
		h.pass(time.Minute)
		want("berth_bad_manifest 1", `kube_node_status_condition{condition="BadManifest",node="node",status="true"} 1`,
			`berth_persistentvolumeclaim_data_missing{namespace="default",persistentvolumeclaim="db"} 1`)
	})
}
