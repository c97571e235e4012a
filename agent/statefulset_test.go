package agent_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/agent/agenttest"
	"berth/agent/pod"
	"berth/specs"
)

const (
	deletesClaims = "persistentVolumeClaimRetentionPolicy: {whenScaled: Delete, whenDeleted: Delete}"
	parallelPods  = "podManagementPolicy: Parallel"
)

// databaseSet is the StatefulSet db, whose pods have a claim at /data. more is further lines of its spec.
func databaseSet(version string, replicas int, more ...string) string {
	return strings.Replace(deploymentYAML("db", version, replicas, slices.Concat(
		[]string{"      volumeMounts: [{name: data, mountPath: /data}]"}, more,
		[]string{"serviceName: db", "volumeClaimTemplates: [{metadata: {name: data}, " +
			"spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]"},
	)...), "Deployment", "StatefulSet", 1)
}

func (h *host) database() specs.Object { return h.get(specs.StatefulSets, "db") }

func (h *host) scaleDatabase(to int32) {
	h.edit(h.database(), func(set specs.Object) {
		replicas, _ := specs.ReplicasOf(set)
		*replicas = to
	})
	h.pass(5 * time.Second)
}

// mountedData has what each running pod of db has at /data, by the pod's name.
func (h *host) mountedData() map[string]string {
	folders := map[string]string{}
	h.Runtime.Do(func(w *agenttest.World) {
		for _, c := range w.Containers {
			i := slices.IndexFunc(c.Config.Mounts, func(m pod.Mount) bool { return m.Target == "/data" })
			if c.State == pod.Running && i >= 0 && c.Note.Pod.Labels["app"] == "db" {
				folders[c.Note.Pod.Name] = c.Config.Mounts[i].Source
			}
		}
	})
	return folders
}

// writeData has each running pod write its name.
func (h *host) writeData() {
	for name, folder := range h.mountedData() {
		h.must(os.WriteFile(filepath.Join(folder, "owner"), []byte(name), 0o600))
	}
}

// wantData waits a little, and compares what the running pods read, as in "db-0=db-0".
func (h *host) wantData(want ...string) {
	h.t.Helper()
	h.pass(5 * time.Second)
	var got []string
	for name, folder := range h.mountedData() {
		got = append(got, name+"="+idIn(folder))
	}
	slices.Sort(got)
	equal(h, "data", got, want)
}

func (h *host) claimNames() (names []string) {
	for _, claim := range all[*corev1.PersistentVolumeClaim](h, specs.Claims) {
		names = append(names, claim.Name)
	}
	slices.Sort(names)
	return names
}

// watchOrdinals fails the test if two pods of one host name ever run at once. atCall is called beside that check,
// before and after each call to the runtime that changes something.
func (h *host) watchOrdinals(atCall func(*agenttest.World)) {
	h.Runtime.Do(func(w *agenttest.World) {
		w.Checkpoint = func() {
			running := map[string]bool{}
			for _, c := range w.Containers {
				name := c.Note.Pod.Spec.Hostname
				if c.State != pod.Running || name == "" {
					continue
				}
				if running[name] {
					h.t.Errorf("%s runs twice", name)
				}
				running[name] = true
			}
			atCall(w)
		}
	})
}

func onDatabase(t *testing.T, test func(*host), prepare ...func(*agenttest.Node)) {
	onHost(t, func(h *host) {
		h.watchOrdinals(func(*agenttest.World) {})
		test(h)
	}, prepare...)
}

func (h *host) loseStore() { h.losing("berth.db", "berth.db.copy")() }

func TestEachOrdinalGetsItsDataBack(t *testing.T) {
	for name, upset := range map[string]func(*host){
		"scaled to 0":  func(h *host) { h.scaleDatabase(0) },
		"deleted":      func(h *host) { h.delete(h.database()) },
		"a power cut":  func(h *host) { h.whileStopped(h.Reboot) },
		"a lost store": func(h *host) { h.whileStopped(h.loseStore) },
		"both":         func(h *host) { h.whileStopped(h.loseStore, h.Reboot) },
		"a reset":      func(h *host) { h.whileStopped(h.reset) },
		"a restore": func(h *host) {
			backup := h.snapshot()
			h.apply(databaseSet("v2", 2))
			h.pass(5 * time.Second)
			h.whileStopped(h.restoring(backup))
		},
	} {
		t.Run(name, func(t *testing.T) {
			onDatabase(t, func(h *host) {
				h.apply(databaseSet("v1", 2))
				h.writeData()
				upset(h)
				h.apply(databaseSet("v1", 2))
				h.pass(time.Minute)
				h.wantData("db-0=db-0", "db-1=db-1")
				h.apply(databaseSet("v3", 2))
				h.wantData("db-0=db-0", "db-1=db-1")
				h.wantPods("v3 Running", "v3 Running")
			})
		})
	}
}

func TestTheRetentionPolicyDeletesDataOnRequest(t *testing.T) {
	onDatabase(t, func(h *host) {
		h.apply(databaseSet("v1", 2, deletesClaims))
		h.writeData()
		h.whileStopped(h.restoring(h.snapshot())) // which suspends the policy no longer than it must
		h.label(h.claim("data-db-0"), "edited", "by-hand")
		h.scaleDatabase(1)
		equal(h, "claims", h.claimNames(), []string{"data-db-0"})
		h.scaleDatabase(2)
		h.wantData("db-0=db-0", "db-1=")

		h.delete(h.database())
		h.apply(databaseSet("v1", 1, deletesClaims))
		h.wantData("db-0=")
		equal(h, "claims", h.claimNames(), []string{"data-db-0"})
	})
}

func TestNothingButARequestDeletesDataByTheRetentionPolicy(t *testing.T) {
	// duringScaleDown returns a backup in which db-1 is stopping, and its claim is due to go with it.
	duringScaleDown := func(h *host) []byte {
		h.touch(h.pod("db-1"), func(c *agenttest.Container) { c.Stubborn = true })
		h.scaleDatabase(1)
		equal(h, "the claim's owner", h.claim("data-db-1").OwnerReferences[0].Name, "db-1")
		backup := h.snapshot()
		h.pass(time.Minute)
		h.scaleDatabase(2)
		h.writeData()
		return backup
	}
	for name, upset := range map[string]func(*host){
		"a backup from a scale-down": func(h *host) { h.whileStopped(h.restoring(duringScaleDown(h))) },
		"the same on a node that was off": func(h *host) {
			h.whileStopped(h.restoring(duringScaleDown(h)), h.Reboot)
		},
		"the same, copied by hand": func(h *host) {
			backup := duringScaleDown(h)
			h.whileStopped(func() { h.must(os.WriteFile(h.StorePath(), backup, 0o600)) })
		},
		"a backup from a deletion": func(h *host) {
			h.touch(h.pod("db-1"), func(c *agenttest.Container) { c.Stubborn = true })
			foreground := metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationForeground)}
			h.must(h.api.Delete(h.t.Context(), key(specs.StatefulSets, "db"), foreground))
			backup := h.snapshot()
			h.pass(time.Minute)
			h.apply(databaseSet("v1", 2, deletesClaims))
			h.writeData()
			h.whileStopped(h.restoring(backup))
		},
		"a stale copy with fewer replicas": func(h *host) {
			h.apply(databaseSet("v1", 1))
			h.apply(databaseSet("v1", 1, deletesClaims))
			earlier := h.snapshot()
			h.scaleDatabase(2)
			h.fallBackTo(earlier)
			h.apply(databaseSet("v1", 1, deletesClaims))
		},
		"a lost store, and a manifest with fewer replicas": func(h *host) {
			h.whileStopped(h.loseStore)
			h.apply(claimOf("data-db-1"), databaseSet("v1", 1, deletesClaims))
		},
		"a restore, and then a file with fewer replicas": func(h *host) {
			h.file("db.yaml", databaseSet("v1", 2, deletesClaims))
			backup := h.snapshot()
			h.file("db.yaml", "unreadable: [")
			h.whileStopped(h.restoring(backup))
			h.pass(5 * time.Second)
			h.file("db.yaml", databaseSet("v1", 1, deletesClaims))
			h.wantData("db-0=db-0")
		},
		"a file that has gone missing": func(h *host) {
			h.file("other.yaml", claimOf("other"))
			h.file("db.yaml", databaseSet("v1", 2, deletesClaims))
			h.must(os.Remove(h.filePath("db.yaml")))
			h.pass(time.Minute)
			h.wantPods()
		},
	} {
		t.Run(name, func(t *testing.T) {
			onDatabase(t, func(h *host) {
				h.must(os.MkdirAll(h.filePath(""), 0o700))
				h.apply(databaseSet("v1", 2, deletesClaims))
				h.writeData()
				upset(h)
				h.pass(2 * time.Minute)
				h.apply(databaseSet("v1", 2, deletesClaims))
				h.pass(time.Minute)
				h.wantData("db-0=db-0", "db-1=db-1")
			}, withFolder)
		})
	}
}

func TestAChangeToRetainHoldsForEveryClaim(t *testing.T) {
	for name, replicas := range map[string]int{"of an unready pod": 1, "without a pod": 0} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(h *host) {
				const policy = "persistentVolumeClaimRetentionPolicy: {whenDeleted: %s}"
				h.apply(databaseSet("v1", 1, probed, fmt.Sprintf(policy, "Delete")))
				h.pass(5 * time.Second)
				h.writeData()
				h.apply(databaseSet("v1", replicas, probed, fmt.Sprintf(policy, "Retain")))
				h.pass(time.Minute)
				h.delete(h.database())
				h.pass(time.Minute)
				h.apply(databaseSet("v1", 1))
				h.wantData("db-0=db-0")
			})
		})
	}
}

func TestAWithdrawnScaleDownDeletesNoDataOfAPodThatStayed(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(databaseSet("v1", 3, probed, deletesClaims))
		for _, name := range []string{"db-0", "db-1", "db-2"} {
			h.setReady(true, h.pod(name))
			h.pass(2 * time.Second)
		}
		h.writeData()
		h.touch(h.pod("db-2"), func(c *agenttest.Container) { c.Stubborn = true })
		h.scaleDatabase(1)
		h.setReady(false, h.pod("db-1"))
		h.pass(2 * time.Second)
		h.scaleDatabase(3)
		h.pass(time.Minute)
		h.delete(h.pod("db-1"))
		h.pass(time.Minute)
		h.wantData("db-0=db-0", "db-1=db-1")
	})
}

func TestAManifestCannotGiveAClaimToAStatefulSet(t *testing.T) {
	onDatabase(t, func(h *host) {
		h.apply(databaseSet("v1", 1), claimOf("other"))
		h.edit(h.claim("other"), func(claim specs.Object) { claim.SetOwnerReferences(h.pod("db-0").OwnerReferences) })
		h.delete(h.database())
		h.pass(5 * time.Second)
		equal(h, "claims", h.claimNames(), []string{"data-db-0", "other"})
	})
}

// TestNoOrdinalRunsTwice interrupts a rollout just before, and just after, each call that it makes to the runtime.
func TestNoOrdinalRunsTwice(t *testing.T) {
	release := databaseSet("v2", 2, parallelPods)
	killAgent := func(h *host, _ *agenttest.World) { h.Kill() }
	for name, fault := range map[string]struct {
		strike  func(*host, *agenttest.World)
		recover func(h *host, backup []byte)
	}{
		"the agent is killed": {killAgent, func(h *host, _ []byte) { h.restart() }},
		"containerd is killed": {func(_ *host, w *agenttest.World) { w.Away = true }, func(h *host, _ []byte) {
			h.setAway(true)
			for _, p := range h.pods() {
				force := metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}
				h.must(h.api.Delete(h.t.Context(), specs.KeyOf(p), force))
			}
			h.pass(time.Minute)
			h.setAway(false)
		}},
		"the store is lost, and containerd is unavailable": {killAgent, func(h *host, _ []byte) {
			h.whileStopped(h.loseStore, func() { h.setAway(true) })
			h.apply(release)
			h.setAway(false)
		}},
		"a backup is restored": {killAgent, func(h *host, backup []byte) {
			h.whileStopped(h.restoring(backup))
			h.apply(release)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for at, reached := 1, true; reached; at++ {
				inBubble(t, func(h *host) {
					h.apply(databaseSet("v1", 2, parallelPods))
					h.writeData()
					backup, calls := h.snapshot(), 0
					h.watchOrdinals(func(w *agenttest.World) {
						calls++
						if calls == at {
							fault.strike(h, w)
						}
					})
					h.apply(release)
					h.watchOrdinals(func(*agenttest.World) {})
					reached = calls >= at
					h.t.Logf("struck at call %d", at)

					fault.recover(h, backup)
					h.pass(time.Minute)
					h.wantPods("v2 Running", "v2 Running")
					h.wantData("db-0=db-0", "db-1=db-1")
					h.wantNoLeaks(2)
				})
				if !reached && at < 20 {
					t.Fatalf("a rollout made only %d calls", at)
				}
			}
		})
	}
}

func TestARecoveredPodKeepsItsOrdinalWithoutARestart(t *testing.T) {
	onDatabase(t, func(h *host) {
		h.apply(databaseSet("v1", 2, parallelPods))
		running := h.running()
		h.whileStopped(h.loseStore, func() { h.setAway(true) })
		h.apply(databaseSet("v1", 2, parallelPods))
		h.setAway(false)
		h.pass(time.Minute)
		equal(h, "containers", h.running(), running)
		h.wantPods("v1 Running", "v1 Running")
		equal(h, "owner", h.pod("db-1").OwnerReferences[0].UID, h.database().GetUID())
	})
}

func TestAnOrdinalWaitsForAPodThatCouldNotBeRecovered(t *testing.T) {
	onDatabase(t, func(h *host) {
		h.apply(databaseSet("v1", 1))
		running := h.running()
		setInspect := func(before func(context.Context, string, pod.Container)) {
			h.Runtime.Do(func(w *agenttest.World) { w.Before = before })
		}
		h.whileStopped(h.loseStore, func() {
			setInspect(func(_ context.Context, call string, _ pod.Container) {
				if call == "Inspect" {
					panic("a container that cannot be read")
				}
			})
		})
		h.apply(databaseSet("v1", 1))
		h.pass(time.Minute)
		h.wantEvent(h.pod("db-0"), "FailedScheduling")

		setInspect(nil)
		h.pass(time.Minute)
		equal(h, "containers", h.running(), running)
		h.wantPods("v1 Running")
	})
}

func TestARenamedPodStopsBeforeItsOrdinalRunsAgain(t *testing.T) {
	onDatabase(t, func(h *host) {
		h.apply(databaseSet("v1", 1))
		h.writeData()
		h.whileStopped(h.loseStore, func() { h.setAway(true) })
		h.apply(podYAML("db-0", "image: example.com/app:v9"), databaseSet("v1", 1))
		h.setAway(false)
		h.pass(time.Second)
		h.wantPods("v1 Running", "v9 Running")
		h.wantEvent(h.database(), "FailedCreate")

		h.delete(h.pod("db-0"))
		h.pass(time.Minute)
		h.wantData("db-0=db-0")
		h.wantPods("v1 Running")
	}, stubborn)
}

func TestAnUnknownPodKeepsItsOrdinalEvenIfDeletedByForce(t *testing.T) {
	onDatabase(t, func(h *host) {
		h.apply(databaseSet("v1", 1))
		first := h.pod("db-0")
		h.touch(first, func(c *agenttest.Container) { c.Hung, c.Stuck = true, true })
		equal(h, "phase", h.pod("db-0").Status.Phase, corev1.PodUnknown)
		h.must(h.api.Delete(h.t.Context(), specs.KeyOf(first), metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}))
		h.pass(5 * time.Second)
		equal(h, "the pod", h.pod("db-0").UID, first.UID)

		h.touch(first, func(c *agenttest.Container) { c.Hung, c.Stuck = false, false })
		h.pass(time.Minute)
		h.wantPods("v1 Running")
		equal(h, "processes ever started", h.starts(), 2)
	})
}

func TestAnOrdinalsNameResolves(t *testing.T) {
	for publish, want := range map[bool][]bool{false: {false, true, false, false}, true: {true, true, true, false}} {
		t.Run(fmt.Sprint("publishNotReadyAddresses ", publish), func(t *testing.T) {
			onDatabase(t, func(h *host) {
				const format = "spec: {clusterIP: None, selector: {app: db}, publishNotReadyAddresses: %t}"
				spec := fmt.Sprintf(format, publish)
				h.apply(coreYAML("Service", "db", spec), databaseSet("v1", 1, probed))
				address := h.pod("db-0").Status.PodIP
				var got []bool
				lookUp := func() { got = append(got, slices.Contains(h.lookUp("db-0.db.default"), address)) }

				lookUp()
				h.setReady(true, h.pod("db-0"))
				lookUp()
				h.scaleDatabase(0)
				lookUp()
				h.pass(time.Minute)
				lookUp()
				equal(h, "it resolves when unready, ready, stopping and gone", got, want)
			}, stubborn)
		})
	}
}
