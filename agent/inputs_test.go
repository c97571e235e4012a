package agent_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth/agent/agenttest"
	"berth/agent/pod"
	"berth/agent/registry"
	"berth/specs"
)

func coreYAML(kind, name, fields string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: %s, metadata: {name: %s}, %s}", kind, name, fields)
}

// mounted returns what the pod p has at a path.
func (h *host) mounted(target string) pod.Mount {
	mounts := h.container(h.pod("p")).Config.Mounts
	return mounts[slices.IndexFunc(mounts, func(m pod.Mount) bool { return m.Target == target })]
}

func (h *host) read(path ...string) string {
	h.t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	h.must(err)
	return string(text)
}

func TestAPodStartsAsSoonAsWhatItLacksArrives(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(podYAML("p", v1+", envFrom: [{secretRef: {name: s}}], volumeMounts: [{name: c, mountPath: /c}, {name: d, mountPath: /d}]",
			"volumes: [{name: c, configMap: {name: c}}, {name: d, persistentVolumeClaim: {claimName: d}}, {name: unused, secret: {secretName: none}}]"))
		for _, step := range [][2]string{
			{"Pending", claimYAML}, {"ContainerCreating", coreYAML("ConfigMap", "c", "data: {}")}, {"CreateContainerConfigError", coreYAML("Secret", "s", "data: {}")},
		} {
			h.pass(time.Minute)
			h.wantPods("v1 " + step[0])
			h.apply(step[1])
		}
		h.wantPods("v1 Running")
	})
}

func TestMountedObjectsAreFollowed(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(coreYAML("ConfigMap", "c", "data: {a: one}"), podYAML("p", v1+", volumeMounts: [{name: c, mountPath: /c}, {name: e, mountPath: /c/inner}]",
			"volumes: [{name: e}, {name: c, projected: {sources: [{configMap: {name: c}}, {downwardAPI: {items: [{path: labels, fieldRef: {fieldPath: metadata.labels}}]}}]}}]"))
		m := h.mounted("/c")
		equal(h, "read-only and content", []any{m.ReadOnly, h.read(m.Source, "a")}, []any{true, "one"})
		h.restart()
		h.apply(coreYAML("ConfigMap", "c", "data: {a: two}"))
		h.label(h.pod("p"), "k", "v")
		equal(h, "content", []string{h.read(m.Source, "a"), h.read(m.Source, "labels")}, []string{"two", `k="v"`})
		_, err := os.ReadDir(filepath.Join(m.Source, "inner"))
		h.must(err)

		h.delete(h.get(specs.ConfigMaps, "c"))
		h.touch(h.pod("p"), exit(1))
		h.wantPods("v1 Running")
		equal(h, "content when the ConfigMap has gone", h.read(m.Source, "a"), "two")
		h.delete(h.pod("p"))
		left, err := filepath.Glob(filepath.Join(h.Folder, "*", "volumes", "*"))
		h.must(err)
		onDisk, _ := pod.Folders(h.Volumes().Disk)
		equal(h, "volumes left", len(left)+len(onDisk), 0)
	})
}

var claimYAML = coreYAML("PersistentVolumeClaim", "d", "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}")

func TestAClaimsDataGoesOnlyWithTheClaimAndNeverInUse(t *testing.T) {
	onHost(t, func(h *host) {
		user := podYAML("p", v1+", volumeMounts: [{name: d, mountPath: /d}]", "volumes: [{name: d, persistentVolumeClaim: {claimName: d}}]")
		h.apply(claimYAML, user)
		file := filepath.Join(h.mounted("/d").Source, "file")
		h.must(os.WriteFile(file, []byte("data"), 0o600))
		h.delete(h.pod("p"))
		h.apply(user)
		h.delete(h.get(specs.Claims, "d"))
		h.restart()
		equal(h, "data", h.read(h.mounted("/d").Source, "file"), "data")

		h.delete(h.pod("p"))
		_, err := os.Stat(file)
		equal(h, "whether the data and the claim are gone", []any{os.IsNotExist(err), len(all[specs.Object](h, specs.Claims))}, []any{true, 0})
	})
}

func TestNoSecretShowsInAStatusOrAnEvent(t *testing.T) {
	onHost(t, func(h *host) {
		env := ", envFrom: [{secretRef: {name: s}}]"
		h.apply(coreYAML("Secret", "s", "stringData: {PROGRAM: missing, PLACE: ../hunter2}"),
			podYAML("command", v1+env+`, command: ["$(PROGRAM)"]`),
			podYAML("probe", v1+", volumeMounts: [{name: s, mountPath: /s}], readinessProbe: {exec: {command: [ready]}, periodSeconds: 1}",
				"volumes: [{name: s, secret: {secretName: s}}]"),
			podYAML("path", v1+env+`, volumeMounts: [{name: e, mountPath: /e, subPathExpr: "$(PLACE)"}]`, "volumes: [{name: e}]"))
		h.pass(5 * time.Second)
		h.wantPods("v1 Running", "v1 CrashLoopBackOff", "v1 CreateContainerConfigError")
		seen, err := json.Marshal([]any{h.pods(), all[specs.Object](h, specs.Events)})
		h.must(err)
		if text := string(seen); strings.Contains(text, "missing") || strings.Contains(text, "hunter2") || !strings.Contains(text, "[secret]") ||
			strings.Contains(text, "not ready") || !strings.Contains(text, "withheld") {
			t.Error(text)
		}
	})
}

func TestRunAsNonRoot(t *testing.T) {
	for _, test := range [][3]string{
		{"", "", "CreateContainerConfigError"}, {"0:5", "", "CreateContainerConfigError"}, {"app", "", "CreateContainerConfigError"},
		{"7", "runAsUser: 0", "CreateContainerConfigError"}, {"7:0", "", "Running"}, {"", "runAsUser: 7", "Running"}, {"", "runAsNonRoot: false", "Running"},
	} {
		t.Run(test[0]+test[1], func(t *testing.T) {
			onHost(t, func(h *host) {
				h.Runtime.Do(func(w *agenttest.World) {
					w.Images["example.com/app:v1"] = pod.Image{Name: "example.com/app:v1", User: test[0]}
				})
				h.apply(podYAML("p", v1+", securityContext: {"+test[1]+"}", "securityContext: {runAsNonRoot: true}"))
				h.wantPods("v1 " + test[2])
			})
		})
	}
}

func TestTheOOMScoreFollowsTheQOSClass(t *testing.T) {
	onHost(t, func(h *host) {
		for i, test := range []struct {
			resources string
			class     corev1.PodQOSClass
			score     int
		}{
			{"", "BestEffort", 1000}, {"requests: {cpu: 1}", "Burstable", 999}, {"requests: {memory: 256Mi}", "Burstable", 750},
			{"requests: {memory: 1Ei}", "Burstable", 3}, {"limits: {cpu: 1, memory: 1Mi}", "Guaranteed", -997},
		} {
			name := fmt.Sprint("p", i)
			h.apply(podYAML(name, v1+", resources: {"+test.resources+"}"))
			equal(h, test.resources, []any{h.pod(name).Status.QOSClass, h.container(h.pod(name)).Config.OOMScore}, []any{test.class, test.score})
		}
	})
}

// requireLogin has the registry refuse all pulls but those by me:pw.
func (h *host) requireLogin() {
	h.Runtime.Do(func(w *agenttest.World) {
		w.Registry = func(_ context.Context, _ string, keyring registry.Keyring) error {
			if !slices.Contains(keyring, registry.Credential{Scope: "example.com", Username: "me", Secret: "pw"}) {
				return errors.New("unauthorized")
			}
			return nil
		}
	})
}

func TestAPullSecretEndsTheBackOff(t *testing.T) {
	onHost(t, func(h *host) {
		h.requireLogin()
		h.apply(podYAML("p", v1, "imagePullSecrets: [{name: login}]"))
		h.pass(100 * time.Second)
		h.wantPods("v1 ImagePullBackOff")
		h.wantEvent(h.pod("p"), "FailedToRetrieveImagePullSecret")
		h.apply(coreYAML("Secret", "login",
			`type: kubernetes.io/dockerconfigjson, stringData: {.dockerconfigjson: '{"auths": {"example.com": {"username": "me", "password": "pw"}}}'}`))
		h.wantPods("v1 Running")
	})
}

func TestAnImportEndsTheWaitForAPull(t *testing.T) {
	onHost(t, func(h *host) {
		h.slowRegistry(nil)
		h.apply(podYAML("p", v1))
		_, err := h.api.Import(h.t.Context(), strings.NewReader("example.com/app:v1"))
		h.must(err)
		h.wantPods("v1 Running")
	})
}

func TestAChangedConfigMapReachesAnInPlaceCloneSet(t *testing.T) {
	for name, test := range map[string]struct {
		inits   string
		samePod bool
	}{"at once, though it is backing off": {"[]", true}, "and its init container": {"[{name: init, " + v1 + ", envFrom: [{configMapRef: {name: c}}]}]", false}} {
		t.Run(name, func(t *testing.T) {
			onHost(t, func(h *host) {
				set := strings.Replace(cloneSetInPlace("v1", 1), "InPlaceOnly", "InPlaceIfPossible", 1)
				set = strings.Replace(set, "app:v1\n", "app:v1\n        envFrom: [{configMapRef: {name: c}}]\n      initContainers: "+test.inits+"\n", 1)
				h.apply(coreYAML("ConfigMap", "c", "data: {A: one}"), annotated(set, specs.RollOnConfigAnnotation))
				old := h.pods()[0]
				if test.samePod {
					h.touch(old, exit(1))
					h.touch(old, exit(1))
				}
				h.apply(coreYAML("ConfigMap", "c", "data: {A: two}"))
				h.pass(time.Second)
				var env []string
				h.Runtime.Do(func(w *agenttest.World) { env = w.Containers[slices.Collect(maps.Keys(w.Containers))[0]].Config.Env })
				equal(h, "the same pod, and its variable", []any{h.pods()[0].UID == old.UID, env[0]}, []any{test.samePod, "A=two"})
			})
		})
	}
}
