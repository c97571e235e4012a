package agent_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"

	"berth/agent/agenttest"
	"berth/agent/folder"
	"berth/agent/images"
	"berth/rollout"
	"berth/specs"
)

func annotated(manifest string, names ...string) string {
	return strings.Replace(manifest, "{name: web}", "{name: web, annotations: {"+strings.Join(names, `: "true", `)+`: "true"}}`, 1)
}

// onlyV1GetsReady has the other versions run, but fail their probe.
func onlyV1GetsReady(n *agenttest.Node) {
	n.Runtime.Do(func(w *agenttest.World) {
		w.Prepare = func(c *agenttest.Container) { c.Ready = strings.HasSuffix(c.Config.Image, ":v1") }
	})
}

func (h *host) progress() string {
	message, _, err := rollout.Progress(h.deployment("web"), 0)
	if err != nil {
		return "error: " + err.Error()
	}
	return message
}

func (h *host) wantProgress(parts ...string) {
	h.t.Helper()
	for _, part := range parts {
		if !strings.Contains(h.progress(), part) {
			h.t.Fatalf("no %q in %q", part, h.progress())
		}
	}
}

const deadline = "progressDeadlineSeconds: 20"

func TestARolloutThatMissesItsDeadlineGoesBackOnce(t *testing.T) {
	for _, strategy := range []string{"", recreate} {
		t.Run(strategy, func(t *testing.T) {
			onHost(t, func(h *host) {
				release := func(version string) {
					h.apply(annotated(deploymentYAML("web", version, 2, probed, strategy, deadline), specs.AutoRollbackAnnotation))
				}
				release("v1")
				release("v2")
				h.pass(10 * time.Second)
				release("v3") // so the revision before is not one that completed
				h.restart()
				h.pass(21 * time.Second)
				h.wantPods("v1 Running", "v1 Running")
				h.wantEvent(h.deployment("web"), "RolledBack")
				h.wantProgress("error: ", "Rolled back to revision 1", "is not ready (Running)")
				release("v1")
				h.wantProgress("successfully rolled out")

				h.Runtime.Do(func(w *agenttest.World) { w.Prepare = func(*agenttest.Container) {} })
				h.setReady(false, h.pods()...)
				release("v2")
				h.pass(time.Minute)
				revision := rollout.Revision(h.deployment("web"))
				h.pass(2 * time.Minute)
				equal(h, "version and revision when the old one fails too",
					[]any{versionOf(h.deployment("web").Spec.Template.Spec), rollout.Revision(h.deployment("web"))}, []any{"v1", revision})
			}, onlyV1GetsReady)
		})
	}
}

func TestNoOldPodStopsUntilTheNewImagesAreOnDisk(t *testing.T) {
	onHost(t, func(h *host) {
		release := func(version string) {
			h.apply(annotated(deploymentYAML("web", version, 1, recreate, deadline), specs.PullFirstAnnotation))
		}
		release("v1")
		r := h.slowRegistry(errors.New("manifest unknown"))
		release("v2")
		h.wantProgress("Pulling example.com/app:v2")
		h.restart()
		h.pass(2 * time.Second)
		h.wantProgress("manifest unknown")
		h.wantEvent(h.deployment("web"), "FailedPull")
		h.pass(20 * time.Second)
		h.wantProgress("error: ", "deadline")
		h.wantPods("v1 Running")

		_, err := h.api.Import(h.t.Context(), strings.NewReader("example.com/app:v2"))
		h.must(err)
		h.wantPods("v2 Running")

		r.answer.Store(new(error))
		release("v3")
		h.wantPods("v2 Running")
		h.pass(time.Second)
		h.wantPods("v3 Running")
		h.wantProgress("successfully rolled out")
	})
}

func TestAReleaseThatCannotBePulledIsRolledBackWithoutARestart(t *testing.T) {
	onHost(t, func(h *host) {
		for _, version := range []string{"v1", "v2"} {
			h.apply(annotated(deploymentYAML("web", version, 1, recreate, deadline), specs.PullFirstAnnotation, specs.AutoRollbackAnnotation))
			h.slowRegistry(errors.New("manifest unknown"))
		}
		h.pass(time.Minute)
		h.wantProgress("Rolled back to revision 1", "manifest unknown")
		equal(h, "starts", h.starts(), 1)
	})
}

func withFolder(n *agenttest.Node) {
	n.Beside = func(ctx context.Context) {
		warn := func(reason, message string) { n.Agent.Warn(nil, reason, message) }
		(&folder.Follower{Path: filepath.Join(n.Folder, "manifests"), Store: n.Store, Apply: n.API.Apply, Warn: warn, Log: zap.NewNop()}).Run(ctx)
	}
}

func (h *host) filePath(name string) string { return filepath.Join(h.Folder, "manifests", name) }

func (h *host) file(name string, manifests ...string) {
	h.must(errors.Join(os.MkdirAll(filepath.Dir(h.filePath(name)), 0o700), os.WriteFile(h.filePath(name), []byte(strings.Join(manifests, "\n---\n")), 0o600)))
	h.pass(2 * time.Second)
}

func (h *host) wantNodeEvent(part string) {
	h.t.Helper()
	if !slices.ContainsFunc(all[*corev1.Event](h, specs.Events), func(e *corev1.Event) bool {
		return e.InvolvedObject.Kind == "Node" && strings.Contains(e.Message, part)
	}) {
		h.t.Fatalf("the node has no event with %q", part)
	}
}

func TestTheManifestFolderIsFollowed(t *testing.T) {
	onHost(t, func(h *host) {
		for _, name := range []string{".web.yaml.swp", "web.yaml~", "#web.yaml#", ".git/x.yaml", "web.yaml.dpkg-old", "README.md"} {
			h.file(name, deploymentYAML("stray", "v9", 1))
		}
		h.file("apps/web.yaml", deploymentYAML("web", "v1", 1))
		h.wantPods("v1 Running")
		h.file("apps/web.yaml", deploymentYAML("web", "v2", 1))
		h.wantPods("v2 Running")
		h.delete(h.deployment("web"))
		h.pass(11 * time.Second)
		before := h.running()
		h.wantPods("v2 Running")

		h.must(os.Rename(h.filePath("apps"), h.filePath(".away")))
		h.pass(9 * time.Second)
		h.must(os.Rename(h.filePath(".away"), h.filePath("moved")))
		h.pass(time.Minute)
		equal(h, "containers after a short absence", h.running(), before)

		h.stop()
		h.must(os.RemoveAll(h.filePath("moved")))
		h.start()
		h.pass(12 * time.Second)
		h.wantPods()
	}, withFolder)
}

func TestABadFileChangesAndDeletesNothing(t *testing.T) {
	for name, test := range map[string][2]string{
		"broken":  {"kind: Deployment\n  half: [written", "web.yaml"},
		"empty":   {"# nothing\n", "it has no manifest"},
		"invalid": {deploymentYAML("other", "v3", 1) + "\n---\n" + deploymentYAML("web", "v3", -1), "spec.replicas"},
		"refused": {deploymentYAML("other", "v3", 1) + "\n---\n" + strings.ReplaceAll(deploymentYAML("web", "v3", 1), "app: web", "app: changed"), "spec.selector"},
	} {
		t.Run(name, func(t *testing.T) {
			onHost(t, func(h *host) {
				h.file("web.yaml", deploymentYAML("web", "v1", 1), deploymentYAML("more", "v1", 1))
				h.file("web.yaml", test[0])
				h.file("sound.yaml", podYAML("p", "image: example.com/app:v2"))
				h.restart()
				h.pass(time.Minute)
				h.wantPods("v1 Running", "v1 Running", "v2 Running")
				h.wantNodeEvent(test[1])

				h.must(os.RemoveAll(h.filePath("")))
				h.pass(time.Minute)
				h.wantPods("v1 Running", "v1 Running", "v2 Running")
				h.wantNodeEvent("manifests: no such file")
			}, withFolder)
		})
	}
}

func TestWhatTheFolderNeverRemoves(t *testing.T) {
	onHost(t, func(h *host) {
		namespace := func(name string) string { return coreYAML("Namespace", name, "") }
		h.file("all.yaml", claimYAML, namespace("empty"), namespace("used"), deploymentYAML("web", "v1", 1), deploymentYAML("gone", "v2", 1))
		h.apply(deploymentYAML("web", "v1", 1), coreYAML("ConfigMap", "c, namespace: used", ""))
		h.must(os.Remove(h.filePath("all.yaml")))
		h.pass(time.Minute)
		h.wantPods("v1 Running")
		var left []string
		for _, obj := range append(all[specs.Object](h, specs.Claims), all[specs.Object](h, specs.Namespaces)...) {
			left = append(left, fmt.Sprint(obj.GetName(), obj.GetDeletionTimestamp() != nil))
		}
		equal(h, "what is left, and whether it is deleted", left, []string{"dfalse", "defaultfalse", "usedfalse"})
	}, withFolder)
}

func TestAnUnchangedFileDoesNotBringABadRevisionBack(t *testing.T) {
	onHost(t, func(h *host) {
		release := func(version string) string {
			return annotated(deploymentYAML("web", version, 1, probed, deadline), specs.AutoRollbackAnnotation)
		}
		h.file("web.yaml", release("v1"))
		h.file("web.yaml", release("v2"))
		h.pass(time.Minute)
		h.stop()
		h.Reboot()
		h.start()
		h.file("web.yaml", "# saved again", release("v2"), coreYAML("ConfigMap", "c", ""))
		h.wantPods("v1 Running")
		h.file("web.yaml", release("v3"))
		h.wantPods("v1 Running", "v3 Running")
	}, withFolder, onlyV1GetsReady)
}

func TestOnlyUnneededImagesAreCollectedAndOnlyWhenTheDiskFills(t *testing.T) {
	onHost(t, func(h *host) {
		names := func() (tags []string) {
			found, err := h.api.Images(h.t.Context())
			h.must(err)
			for _, image := range found {
				tags = append(tags, strings.TrimPrefix(image.Name, "example.com/app:"))
			}
			return tags
		}
		pull := func(tags ...string) {
			for _, tag := range tags {
				_, err := h.api.Pull(h.t.Context(), "example.com/app:"+tag, func(int64, int64) {})
				h.must(err)
				h.pass(time.Second)
			}
			h.pass(time.Minute)
		}
		_, err := h.api.Import(h.t.Context(), strings.NewReader("example.com/app:imported"))
		h.must(err)
		h.apply(deploymentYAML("web", "kept", 1))
		h.apply(deploymentYAML("web", "running", 1))
		pull("e", "d", "c", "b", "a")
		equal(h, "images at 80%", len(names()), 8)
		pull("f")
		equal(h, "images after 90%", names(), []string{"a", "b", "c", "d", "f", "imported", "kept", "running"})

		_, err = h.api.RemoveImage(h.t.Context(), "example.com/app:kept")
		equal(h, "whether the refusal names the revision", strings.Contains(fmt.Sprint(err), "in use by replicaset.apps/web-"), true)
		for imported, left := range [][]string{{"imported", "kept", "running"}, {"kept", "running"}} {
			_, err = h.api.PruneImages(h.t.Context(), imported == 1)
			h.must(err)
			equal(h, "images after a prune", names(), left)
		}
	}, func(n *agenttest.Node) {
		n.Beside = func(ctx context.Context) {
			images.Collector{Store: n.Store, Runtime: n.Runtime}.Keep(ctx, func(string, string) {})
		}
	})
}

func TestAReleaseThatKeepsCrashingIsRolledBackAtTheDefaultDeadline(t *testing.T) {
	onHost(t, func(h *host) {
		for _, version := range []string{"v1", "v2"} {
			h.pass(time.Minute)
			h.apply(annotated(deploymentYAML("web", version, 1, recreate, "minReadySeconds: 10"), specs.AutoRollbackAnnotation))
		}
		for range 310 {
			if h.pass(2 * time.Second); versionOf(h.pods()[0].Spec) == "v2" {
				h.touch(h.pods()[0], exit(1))
			}
		}
		h.wantPods("v1 Running")
	})
}

func TestTheAgentsAbsenceRollsNothingBack(t *testing.T) {
	onHost(t, func(h *host) {
		for _, version := range []string{"v1", "v2"} {
			h.apply(annotated(deploymentYAML("web", version, 1, probed, recreate, deadline), specs.AutoRollbackAnnotation))
		}
		id := h.running()[0]
		h.stop()
		h.Runtime.Change(id, turnReady)
		h.pass(time.Hour)
		h.start()
		h.pass(time.Minute)
		h.wantPods("v2 Running")
	}, onlyV1GetsReady)
}

func TestTheReleaseAfterARollbackInheritsNothing(t *testing.T) {
	onHost(t, func(h *host) {
		for _, release := range [][2]string{{"v1", "      env: [{name: DEBUG, value: x}]"}, {"v2", ""}, {"v3", ""}} {
			h.pass(time.Minute)
			h.apply(annotated(deploymentYAML("web", release[0], 1, probed, release[1], deadline), specs.AutoRollbackAnnotation))
		}
		h.wantEvent(h.deployment("web"), "RolledBack")
		equal(h, "variables", h.deployment("web").Spec.Template.Spec.Containers[0].Env, nil)
	}, onlyV1GetsReady)
}

func TestABrokenFileDoesNotGiveWayToAnEarlierOne(t *testing.T) {
	onHost(t, func(h *host) {
		h.file("10-base.yaml", deploymentYAML("web", "v1", 1))
		h.file("20-site.yaml", deploymentYAML("web", "v2", 1))
		h.file("20-site.yaml", "[")
		h.wantPods("v2 Running")
	}, withFolder)
}

func TestTheFolderReleasesAHold(t *testing.T) {
	onHost(t, func(h *host) {
		h.file("web.yaml", deploymentYAML("web", "v1", 1))
		earlier := h.snapshot()
		h.must(h.api.Scale(h.t.Context(), key(specs.Deployments, "web"), 3))
		h.fallBackTo(earlier)
		h.wantProgress("successfully rolled out")
		h.wantPods("v1 Running")
	}, withFolder)
}
