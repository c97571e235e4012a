package agent_test

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"berth/agent/agenttest"
	"berth/rollout"
	"berth/specs"
)

const (
	keepsData   = `berth/rollback-data: "true"`
	undoesAlone = keepsData + `, berth/auto-rollback: "true"`
)

func dbWith(manifest, annotations string) string {
	return strings.Replace(manifest, "metadata: {name: db}", "metadata: {name: db, annotations: {"+annotations+"}}", 1)
}

// twoClaims is the Deployment db, with the claims data and log.
func twoClaims(version, annotations string) []string {
	return []string{claimOf("data"), claimOf("log"), dbWith(deploymentYAML("db", version, 1, probed,
		"      volumeMounts: [{name: data, mountPath: /data}, {name: log, mountPath: /data-log}]",
		"    volumes: [{name: data, persistentVolumeClaim: {claimName: data}}, "+
			"{name: log, persistentVolumeClaim: {claimName: log}}]",
		recreate, "progressDeadlineSeconds: 30"), annotations)}
}

func twoOrdinals(version, annotations string) []string {
	return []string{dbWith(databaseSet(version, 2, probed), annotations+`, berth/progress-deadline-seconds: "30"`)}
}

// migrate has each new container write its version into its claims, and be ready unless that is "bad". The function
// that it returns lists what each version has found there, as in "v2 on v1".
func (h *host) migrate() (found func() []string) {
	var mu sync.Mutex
	var seen []string
	h.Runtime.Do(func(w *agenttest.World) {
		w.Prepare = func(c *agenttest.Container) {
			mu.Lock()
			defer mu.Unlock()
			version := versionOf(c.Config.Note.Pod.Spec)
			c.Ready = !strings.HasPrefix(version, "bad")
			for _, m := range c.Config.Mounts {
				if !strings.HasPrefix(m.Target, "/data") {
					continue
				}
				if before := idIn(m.Source); before != "" && before != version {
					seen = append(seen, version+" on "+before)
				}
				_ = os.WriteFile(filepath.Join(m.Source, "owner"), []byte(version), 0o600)
				_ = os.WriteFile(filepath.Join(m.Source, "of-"+version), nil, 0o600)
			}
		}
	})
	return func() []string {
		mu.Lock()
		defer mu.Unlock()
		return slices.Compact(slices.Sorted(slices.Values(seen)))
	}
}

func (h *host) filesIn(claim string) string {
	paths, _ := filepath.Glob(filepath.Join(h.ownFolder(claim), "of-*"))
	return strings.ReplaceAll(strings.Join(paths, " "), h.ownFolder(claim)+"/of-", "")
}

func (h *host) undoWithData(kind *specs.Kind, revision int64) error {
	kept := all[specs.Object](h, rollout.HistoryKind(kind.New()))
	release, err := rollout.FindRelease(rollout.History(h.get(kind, "db"), kept), revision)
	h.must(err)
	_, _, err = h.api.Edit(h.t.Context(), key(kind, "db"), func(obj specs.Object) (specs.Object, error) {
		return rollout.UndoWithData(obj, release)
	})
	h.pass(10 * time.Second)
	return err
}

func (h *host) rollOut(manifests ...string) {
	h.t.Helper()
	h.apply(manifests...)
	h.pass(10 * time.Second)
}

func TestAKillAtAnyStepOfARollbackMixesNoData(t *testing.T) {
	for name, workload := range map[string]struct {
		manifests         func(version, annotations string) []string
		claims, displaced []string
		pods              []string
	}{
		"Deployment":  {twoClaims, []string{"data", "log"}, []string{"bad", "bad"}, []string{"v1 Running"}},
		"StatefulSet": {twoOrdinals, []string{"data-db-0", "data-db-1"}, []string{"bad"}, []string{"v1 Running", "v1 Running"}},
	} {
		t.Run(name, func(t *testing.T) {
			killAtEveryStep(t, func(h *host, wait func(time.Duration)) {
				found := h.migrate()
				h.rollOut(workload.manifests("v1", undoesAlone)...)
				h.apply(workload.manifests("bad", undoesAlone)...)
				for _, d := range []time.Duration{time.Second, 40 * time.Second, 10 * time.Second} {
					wait(d)
				}
				h.wantPods(workload.pods...)
				equal(h, "what the releases found", found(), []string{"bad on v1"})
				for _, claim := range workload.claims {
					equal(h, "the versions that wrote to "+claim, h.filesIn(claim), "v1")
				}
				h.whileStopped(func() { h.Claims.CrashPoint = nil })
				equal(h, "the displaced data", h.dataOfAll(specs.Displaced), workload.displaced)
			})
		})
	}
}

func TestAReleaseThatFollowsAnInterruptedRollbackGetsClaimsOfOneRelease(t *testing.T) {
	var interrupted atomic.Bool
	onHost(t, func(h *host) {
		found := h.migrate()
		h.rollOut(twoClaims("v1", keepsData)...)
		h.rollOut(twoClaims("v2", keepsData)...)
		h.must(h.undoWithData(specs.Deployments, 1))
		equal(h, "the claims", []string{h.filesIn("data"), h.filesIn("log")}, []string{"v1", "v1 v2"})
		h.setAway(true) // so that the next agent gets no further with v1
		h.restart()
		h.apply(twoClaims("v3", keepsData)...)
		h.setAway(false)
		h.pass(time.Minute)
		equal(h, "what the releases found", found(), []string{"v2 on v1", "v3 on v1"})
		equal(h, "the displaced data", h.dataOfAll(specs.Displaced), []string{"v2", "v2"})
	}, func(node *agenttest.Node) {
		node.Claims.CrashPoint = func(name string) {
			if name == "exchange: after" && !interrupted.Swap(true) {
				node.Kill()
				runtime.Goexit()
			}
		}
	})
}

func TestUndoBringsTheDataBackOnlyWhenAskedTo(t *testing.T) {
	for kind, manifests := range map[*specs.Kind]func(string, string) []string{
		specs.Deployments: twoClaims, specs.StatefulSets: twoOrdinals,
	} {
		t.Run(kind.Kind, func(t *testing.T) {
			onHost(t, func(h *host) {
				found := h.migrate()
				h.rollOut(manifests("v1", "not: yet")...)
				h.rollOut(manifests("v2", keepsData)...)
				h.rollOut(manifests("v3", keepsData)...)
				h.must(h.undoWithData(kind, 1))
				equal(h, "what the releases found", found(), []string{"v2 on v1", "v3 on v2"})
				equal(h, "the displaced data", h.dataOfAll(specs.Displaced), []string{"v3", "v3"})
				h.wantEvent(h.get(kind, "db"), "DataRestored")

				h.rollOut(manifests("v2", keepsData)...) // by its manifest, which asks for no data
				h.rollOut(manifests("v1", keepsData)...)
				equal(h, "what the releases found", found(), []string{"v1 on v2", "v2 on v1", "v3 on v2"})

				for i := range 4 {
					h.rollOut(manifests(fmt.Sprint("w", i), keepsData)...)
				}
				equal(h, "what is kept", h.dataOfAll(specs.BeforeRollout), []string{"w0", "w0", "w1", "w1", "w2", "w2"})
				equal(h, "the displaced data", len(h.snapshotsFor(specs.Displaced)), 2)
				h.wantText("an undo too far", fmt.Sprint(h.undoWithData(kind, 3)), "there is no snapshot from")
			})
		})
	}
}

func TestTheLastGoodDataOutlastsManyBadReleases(t *testing.T) {
	onHost(t, func(h *host) {
		h.migrate()
		h.rollOut(twoClaims("v1", undoesAlone)...)
		for i := range 6 {
			h.rollOut(twoClaims(fmt.Sprint("bad", i), undoesAlone)...)
		}
		equal(h, "snapshots", len(h.snapshotsFor(specs.BeforeRollout)), 2*4)
		h.pass(time.Minute)
		h.wantPods("v1 Running")
		equal(h, "the versions that wrote", h.filesIn("data"), "v1")
	})
}

func TestAStoreFromThePastRollsNoDataBack(t *testing.T) {
	onHost(t, func(h *host) {
		h.migrate()
		h.rollOut(twoClaims("v1", keepsData)...)
		h.rollOut(twoClaims("v2", keepsData)...)
		h.must(h.undoWithData(specs.Deployments, 1))
		backup := h.snapshot()
		h.rollOut(twoClaims("v3", keepsData)...)
		h.whileStopped(h.restoring(backup))
		h.rollOut(twoClaims("v1", keepsData)...)
		h.pass(time.Minute)
		h.wantPods("v1 Running")
		equal(h, "the versions that wrote", h.filesIn("data"), "v1 v3")
	})
}

func TestAnUndoIsRefusedUnlessAllItsDataIsTheLatest(t *testing.T) {
	onHost(t, func(h *host) {
		h.migrate()
		h.rollOut(twoClaims("v1", keepsData)...)
		h.rollOut(twoClaims("v2", keepsData)...)
		h.rollOut(twoClaims("v1", keepsData)...)
		h.rollOut(twoClaims("v3", keepsData)...)
		for _, s := range h.snapshotsFor(specs.BeforeRollout) {
			isOfLog, isOutdated := s.Spec.Source.PersistentVolumeClaimName == "log", s.Annotations[specs.SnapshotOutdatedAnnotation] != ""
			if isOfLog && !isOutdated && h.dataOf(s) == "v1" {
				h.delete(s) // which leaves log only what v1 had before v2
			}
		}
		h.wantText("an undo with one claim's snapshot deleted", fmt.Sprint(h.undoWithData(specs.Deployments, 3)), "the claim log has no snapshot")

		h.rollOut(twoClaims("v4", "not: now")...)
		h.rollOut(twoClaims("v4", keepsData)...)
		h.wantText("an undo past a release with no snapshot", fmt.Sprint(h.undoWithData(specs.Deployments, 2)), "outdated")
		h.wantPods("v4 Running")
	})
}

func TestARollbackReplacesThePodsThatOnlyRead(t *testing.T) {
	onHost(t, func(h *host) {
		h.migrate()
		const mount = "{name: d, mountPath: /view, readOnly: true}"
		const volume = "volumes: [{name: d, persistentVolumeClaim: {claimName: log}}]"
		h.rollOut(append(twoClaims("v1", keepsData), deploymentYAML("web", "v1", 1, "      volumeMounts: ["+mount+"]", "    "+volume),
			coreYAML("Pod", "shell", "spec: {containers: [{name: app, image: example.com/app:v1, volumeMounts: ["+mount+"]}], "+volume+"}"))...)
		h.rollOut(twoClaims("v2", keepsData)...)
		_, before := h.mountedAt("web", "/view")
		h.must(h.undoWithData(specs.Deployments, 1))
		if _, after := h.mountedAt("web", "/view"); after == "" || after == before {
			t.Errorf("the reader had the container %q, and has %q", before, after)
		}
		equal(h, "the bare pod is deleted", h.pod("shell").DeletionTimestamp != nil, false)
		h.wantWarning(h.deployment("db"), "until you delete them: shell", 1)
	})
}

func TestACopyDoesNotCountTowardsTheDeadline(t *testing.T) {
	for name, manifests := range map[string]func(string, string) []string{"Deployment": twoClaims, "StatefulSet": twoOrdinals} {
		t.Run(name, func(t *testing.T) {
			onHost(t, func(h *host) {
				found := h.migrate()
				h.rollOut(manifests("v1", undoesAlone)...)
				h.apply(manifests("v2", undoesAlone)...)
				h.pass(3 * time.Minute)
				equal(h, "what the releases found", found(), []string{"v2 on v1"})
				equal(h, "rollbacks", len(h.snapshotsFor(specs.Displaced)), 0)
			}, func(node *agenttest.Node) {
				node.Claims.CrashPoint = func(name string) {
					if name == "copy: before" {
						time.Sleep(time.Minute)
					}
				}
			})
		})
	}
}

func TestTheTenthRollbackHoldsTheNextRollout(t *testing.T) {
	onHost(t, func(h *host) {
		h.migrate()
		h.rollOut(twoOrdinals("v1", undoesAlone)...)
		for i := range 10 {
			h.apply(twoOrdinals(fmt.Sprint("bad", i), undoesAlone)...)
			h.pass(40 * time.Second)
		}
		h.rollOut(twoOrdinals("v2", undoesAlone)...)
		h.wantPods("v1 Running", "v1 Running")
		h.wantText("the obstacle", obstacle(h, specs.StatefulSets), "has 10 snapshots of displaced data")
		h.delete(h.snapshotsFor(specs.Displaced)[0])
		h.pass(10 * time.Second)
		h.wantPods("v2 Running", "v2 Running")
	})
}

// kubectl's undo gives a Deployment the annotations of the ReplicaSet, and no others.
func TestNoUndoTurnsTheSnapshotsOffOrOn(t *testing.T) {
	onHost(t, func(h *host) {
		h.migrate()
		h.rollOut(twoClaims("v1", keepsData)...)
		first := all[specs.Object](h, specs.ReplicaSets)
		equal(h, "the set's annotation", first[0].GetAnnotations()[specs.RollbackDataAnnotation], "true")
		h.rollOut(twoClaims("v2", "not: now")...)
		undone, err := rollout.Undo(h.deployment("db"), rollout.History(h.deployment("db"), first)[0])
		h.must(err)
		equal(h, "berth's undo brings it back", specs.RollsBackData(undone), false)
	})
}

func obstacle(h *host, kind *specs.Kind) string {
	return specs.ConditionOf(h.get(kind, "db"), string(rollout.SnapshotPossible)).Message
}

func TestARollbackOfDataIsRefusedWhereItCannotBeRight(t *testing.T) {
	t.Run("a rolling update", func(t *testing.T) {
		onHost(t, func(h *host) {
			h.apply(deploymentYAML("db", "v1", 1))
			_, _, err := h.api.Edit(h.t.Context(), key(specs.Deployments, "db"), func(d specs.Object) (specs.Object, error) {
				d.GetAnnotations()[specs.RollbackDataAnnotation] = "true"
				return d, nil
			})
			h.wantText("the error", fmt.Sprint(err), "pods of two releases")
		})
	})
	t.Run("another workload", func(t *testing.T) {
		onHost(t, func(h *host) {
			h.migrate()
			other := strings.Replace(databaseOf("other"), "claimName: other", "claimName: log", 1)
			h.rollOut(append(twoClaims("v1", keepsData), other)...)
			h.rollOut(twoClaims("v2", keepsData)...)
			h.wantPods("v1 Running", "v1 Running")
			h.wantText("the obstacle", obstacle(h, specs.Deployments), "of another workload, writes to the claim log")
			h.delete(h.deployment("other"))
			h.pass(10 * time.Second)
			h.wantPods("v2 Running")
			h.rollOut(other)
			h.wantText("the error", fmt.Sprint(h.undoWithData(specs.Deployments, 1)), "of another workload")
		})
	})
	t.Run("ordinals that share a claim", func(t *testing.T) {
		onHost(t, func(h *host) {
			set := func(version string) string {
				shared := strings.Replace(databaseSet(version, 2, "    volumes: [{name: s, persistentVolumeClaim: {claimName: s}}]"),
					"{name: data, mountPath", "{name: s, mountPath", 1)
				return dbWith(shared, keepsData)
			}
			h.rollOut(claimOf("s"), set("v1"))
			h.rollOut(set("v2"))
			h.wantPods("v1 Running", "v1 Running")
			h.wantText("the obstacle", obstacle(h, specs.StatefulSets), "share the claim s")
		})
	})
	t.Run("a volume", func(t *testing.T) {
		onHost(t, func(h *host) {
			h.migrate()
			h.rollOut(append([]string{h.volumeOf("disk")}, twoClaims("v1", keepsData)...)...)
			h.rollOut(twoClaims("v2", keepsData)...)
			h.wantPods("v1 Running")
			h.wantText("the obstacle", obstacle(h, specs.Deployments), "has a PersistentVolume")
		})
	})
	t.Run("a volume, in a workload with no pods", func(t *testing.T) {
		onHost(t, func(h *host) {
			found := h.migrate()
			h.rollOut(append([]string{h.volumeOf("disk")}, twoClaims("v1", undoesAlone)...)...)
			h.rollOut(strings.Replace(twoClaims("v1", undoesAlone)[2], "replicas: 1", "replicas: 0", 1))
			h.rollOut(twoClaims("bad", undoesAlone)...)
			h.pass(2 * time.Minute)
			h.wantPods("v1 Running")
			equal(h, "what the releases found", found(), []string(nil))
		})
	})
	t.Run("a volume that only the new release writes to", func(t *testing.T) {
		onHost(t, func(h *host) {
			h.migrate()
			with := func(version, log string) string {
				return strings.Replace(twoClaims(version, keepsData)[2], "mountPath: /data-log", "mountPath: /log"+log, 1)
			}
			h.rollOut(h.volumeOf("disk"), claimOf("log", "volumeName: disk")) // first, or data might get the volume
			h.rollOut(claimOf("data"), with("v1", ""))
			h.rollOut(with("v2", ", readOnly: true"))
			h.wantPods("v2 Running")
			h.rollOut(with("v3", ""))
			h.wantPods("v2 Running")
			h.wantText("the obstacle", obstacle(h, specs.Deployments), "has a PersistentVolume")
		})
	})
}
