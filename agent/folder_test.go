package agent_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"

	"berth/agent/agenttest"
	"berth/agent/folder"
	"berth/specs"
)

func withFolder(n *agenttest.Node) {
	n.Beside = func(ctx context.Context) {
		follower := &folder.Follower{
			Path: filepath.Join(n.Folder, "manifests"), Store: n.Store, Apply: n.API.Apply,
			Event: n.Agent.Event, SetProblem: n.Agent.SetProblem, Log: zap.NewNop(), Applied: n.Agent.FolderApplied,
		}
		follower.Run(ctx)
	}
}

func (h *host) filePath(name string) string { return filepath.Join(h.Folder, "manifests", name) }

func (h *host) file(name string, manifests ...string) {
	h.must(errors.Join(os.MkdirAll(filepath.Dir(h.filePath(name)), 0o700), os.WriteFile(h.filePath(name), []byte(strings.Join(manifests, "\n---\n")), 0o600)))
	h.pass(2 * time.Second)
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
		equal(h, "what is left, and whether it is deleted", left, []string{"dfalse", "defaultfalse", "kube-systemfalse", "usedfalse"})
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

func (h *host) removeFile(name string) {
	h.must(os.Remove(h.filePath(name)))
	h.pass(time.Minute)
}

func (h *host) namesOf(kind *specs.Kind) (names []string) {
	for _, obj := range all[specs.Object](h, kind) {
		names = append(names, obj.GetName())
	}
	return names
}

func TestEveryRemovalLeavesAnEventThatOutlivesTheNamespace(t *testing.T) {
	onHost(t, func(h *host) {
		h.file("lab.yaml", coreYAML("Namespace", "lab", ""), coreYAML("ConfigMap", "c, namespace: lab", ""))
		h.removeFile("lab.yaml")
		h.restart()
		h.pass(time.Minute)
		var got []string
		for _, e := range all[*corev1.Event](h, specs.Events) {
			got = append(got, fmt.Sprint(e.Count, " ", e.Reason, ": ", e.Message))
		}
		because := ", because its manifest in " + h.filePath("lab.yaml") + " is gone"
		equal(h, "events", got, []string{
			"1 Pruned: Removed configmap/c from the namespace lab" + because,
			"1 Pruned: Removed namespace/lab" + because,
		})
	}, withFolder)
}

func TestTheFolderKeepsConfigWhileARevisionUsesIt(t *testing.T) {
	for _, kind := range []string{"apps/v1\nkind: Deployment", "apps.kruise.io/v1alpha1\nkind: CloneSet"} {
		t.Run(kind, func(t *testing.T) {
			onHost(t, func(h *host) {
				release := func(version string) {
					web := deploymentYAML("web", version, 1,
						"      envFrom: [{configMapRef: {name: "+version+"}}]",
						"    imagePullSecrets: [{name: "+version+"}]", "revisionHistoryLimit: 1")
					web = strings.Replace(web, "apps/v1\nkind: Deployment", kind, 1)
					h.file("web.yaml", coreYAML("ConfigMap", version, ""), coreYAML("Secret", version, ""), web)
					h.pass(time.Minute)
				}
				wantConfig := func(want ...string) {
					t.Helper()
					equal(h, "ConfigMaps", h.namesOf(specs.ConfigMaps), want)
					equal(h, "Secrets", h.namesOf(specs.Secrets), want)
				}
				release("v1")
				release("v2")
				h.restart()
				h.pass(time.Minute)
				h.wantPods("v2 Running")
				wantConfig("v1", "v2")
				release("v3")
				wantConfig("v2", "v3")
				h.removeFile("web.yaml")
				wantConfig()
			}, withFolder)
		})
	}
}

func TestTheFolderKeepsConfigWhileAPodUsesIt(t *testing.T) {
	onHost(t, func(h *host) {
		h.file("config.yaml", coreYAML("Secret", "used", ""), coreYAML("Secret", "unused", ""),
			coreYAML("Secret", "used, namespace: other", ""))
		h.apply(podYAML("p", "image: example.com/app:v1", "volumes: [{name: s, secret: {secretName: used}}]"))
		h.removeFile("config.yaml")
		equal(h, "Secrets", h.namesOf(specs.Secrets), []string{"used"})
		h.delete(h.pod("p"))
		h.pass(11 * time.Second)
		equal(h, "Secrets", h.namesOf(specs.Secrets), nil)
	}, withFolder)
}

func (h *host) fileBoundVolume() (volume string) {
	volume = coreYAML("PersistentVolume", "disk",
		"spec: {capacity: {storage: 9Gi}, accessModes: [ReadWriteOnce], hostPath: {path: "+h.t.TempDir()+"}}")
	h.file("disk.yaml", volume)
	h.apply(claimYAML)
	return volume
}

func (h *host) wantWholeVolume() {
	h.t.Helper()
	volume := all[*corev1.PersistentVolume](h, specs.Volumes)[0]
	if volume.Status.Phase != corev1.VolumeBound || volume.DeletionTimestamp != nil || len(volume.Finalizers) > 0 {
		h.t.Fatalf("the volume is not bound and whole: %v", volume)
	}
}

func TestTheFolderKeepsAVolumeWhileItIsBound(t *testing.T) {
	onHost(t, func(h *host) {
		h.fileBoundVolume()
		h.removeFile("disk.yaml")
		h.wantWholeVolume()
		h.delete(h.get(specs.Claims, "d"))
		h.pass(11 * time.Second)
		equal(h, "volumes", h.namesOf(specs.Volumes), nil)
	}, withFolder)
}

func TestATerminatingVolumeIsWholeOnceTheFolderHasItsManifest(t *testing.T) {
	onHost(t, func(h *host) {
		manifest := h.fileBoundVolume()
		h.removeFile("disk.yaml")
		h.delete(all[specs.Object](h, specs.Volumes)[0]) // as the first release's folder did
		h.restart()
		h.file("disk.yaml", manifest)
		h.wantWholeVolume()

		h.delete(all[specs.Object](h, specs.Volumes)[0])
		h.pass(11 * time.Second)
		h.wantWholeVolume()
	}, withFolder)
}

func TestWhatIsTerminatingWhenItsManifestReturnsComesBack(t *testing.T) {
	labPod := func(name, version string) string {
		return podYAML(name+", namespace: lab", "image: example.com/app:"+version+", args: ["+version+"]")
	}
	for name, remove := range map[string]func(*host){
		"pod": func(h *host) {
			h.must(os.Remove(h.filePath("lab.yaml")))
			h.pass(12 * time.Second)
		},
		"namespace": func(h *host) {
			lab, _ := h.Store.Get(specs.Namespaces.Key("", "lab"))
			h.delete(lab.Object)
		},
	} {
		t.Run(name, func(t *testing.T) {
			onHost(t, func(h *host) {
				h.file("lab.yaml", coreYAML("Namespace", "lab", ""), labPod("p", "v1"))
				remove(h)
				h.wantPods("v1 Terminating")
				h.file("lab.yaml", coreYAML("Namespace", "lab", ""), labPod("p", "v2"), labPod("q", "v2"),
					coreYAML("ConfigMap", "elsewhere", ""))
				equal(h, "ConfigMaps", h.namesOf(specs.ConfigMaps), []string{"elsewhere"})
				h.pass(time.Minute)
				h.wantPods("v2 Running", "v2 Running")
			}, withFolder, stubborn)
		})
	}
}
