package agent_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/agent/agenttest"
	"berth/agent/pod"
	"berth/agent/registry"
	"berth/specs"
)

const v1 = "image: example.com/app:v1"

func (h *host) restarts(name string) int32 {
	return h.pod(name).Status.ContainerStatuses[0].RestartCount
}

func TestCrashesBackOff(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(podYAML("p", v1))
		p := h.pod("p")
		h.touch(p, exit(3))
		h.wantPods("v1 Running")
		equal(h, "last exit code", h.pod("p").Status.ContainerStatuses[0].LastTerminationState.Terminated.ExitCode, 3)

		for _, seconds := range []time.Duration{10, 20, 40, 80, 160, 300, 300} {
			h.touch(p, exit(1))
			h.pass(seconds*time.Second - time.Millisecond)
			h.wantPods("v1 CrashLoopBackOff")
			equal(h, "phase", h.pod("p").Status.Phase, corev1.PodRunning)
			h.pass(time.Millisecond)
			h.wantPods("v1 Running")
		}
		equal(h, "restarts", h.restarts("p"), 8)

		h.pass(10 * time.Minute)
		h.touch(p, exit(1))
		h.wantPods("v1 Running")
		h.wantNoLeaks(1)
		logs, err := filepath.Glob(filepath.Join(string(h.Logs()), "*", "*.log"))
		h.must(err)
		equal(h, "log files", len(logs), 2)
	})
}

func TestRestartPolicies(t *testing.T) {
	for _, test := range []struct {
		policy string
		code   int32
		want   corev1.PodPhase
	}{
		{"Always", 0, corev1.PodRunning},
		{"OnFailure", 1, corev1.PodRunning},
		{"OnFailure", 0, corev1.PodSucceeded},
		{"Never", 0, corev1.PodSucceeded},
		{"Never", 1, corev1.PodFailed},
	} {
		t.Run(fmt.Sprint(test.policy, test.code), func(t *testing.T) {
			onHost(t, func(h *host) {
				h.apply(podYAML("p", v1, "restartPolicy: "+test.policy))
				h.touch(h.pod("p"), exit(test.code))
				h.restart()
				equal(h, "phase", h.pod("p").Status.Phase, test.want)
				equal(h, "whether it ran again", h.starts() == 2, test.want == corev1.PodRunning)
				h.delete(h.pod("p"))
				h.wantNoLeaks(0)
			})
		})
	}
}

func TestACommandThatDoesNotExistCountsAsACrash(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(podYAML("always", v1+", command: [missing]"), podYAML("never", v1+", command: [missing]", "restartPolicy: Never"))
		h.pass(5 * time.Second)
		h.wantPods("v1 CrashLoopBackOff", "v1 StartError")
		equal(h, "phase", h.pod("never").Status.Phase, corev1.PodFailed)
		equal(h, "exit code", h.pod("always").Status.ContainerStatuses[0].LastTerminationState.Terminated.ExitCode, 128)
	})
}

func TestGracefulStop(t *testing.T) {
	onHost(t, func(h *host) {
		h.Runtime.Do(func(w *agenttest.World) {
			w.Images["example.com/app:v1"] = pod.Image{Name: "example.com/app:v1", StopSignal: "SIGQUIT"}
		})
		h.apply(podYAML("p", v1, "terminationGracePeriodSeconds: 20"), podYAML("forced", v1))
		p := h.pod("p")
		h.touch(p, func(c *agenttest.Container) { c.Stuck = true }) // so that it can still be looked at
		h.restart()
		h.delete(p)
		h.pass(20*time.Second - time.Millisecond)
		equal(h, "signals", h.container(p).Signals, []string{"SIGQUIT"})
		h.pass(time.Millisecond)
		equal(h, "signals", h.container(p).Signals, []string{"SIGQUIT", "SIGKILL"})

		h.delete(h.pod("forced"))
		h.wantPods("v1 Error", "v1 Terminating")
		h.must(h.api.Delete(h.t.Context(), key(specs.Pods, "forced"), metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}))
		equal(h, "signals", h.container(h.pod("forced")).Signals, []string{"SIGQUIT"})
		h.pass(2 * time.Second)
		h.wantPods("v1 Error")
	}, stubborn)
}

func TestContainersGetWhatTheSpecSays(t *testing.T) {
	onHost(t, func(h *host) {
		data := filepath.Join(h.Folder, "made", "data")
		h.apply(podYAML("p", v1+`, command: [run, "$(B)"], args: ["$$(A)", "$(NONE)", "$(A"], workingDir: /work,
			env: [{name: A, value: one}, {name: B, value: "$(A)-$(C)"}, {name: C, value: ""}, {name: A, value: "again\n"}],
			volumeMounts: [{name: data, mountPath: /data/inner, readOnly: true}, {name: data, mountPath: data/}]`,
			"volumes: [{name: data, hostPath: {path: "+data+", type: DirectoryOrCreate}}]"))
		got := h.container(h.pod("p")).Config
		equal(h, "command", got.Command, []string{"run", "one-$(C)"})
		equal(h, "args", got.Args, []string{"$(A)", "$(NONE)", "$(A"})
		equal(h, "env", got.Env, []string{"B=one-$(C)", "C=", "A=again\n"})
		equal(h, "mounts", got.Mounts, []pod.Mount{
			{Source: data, Target: "/data"}, {Source: got.LogPath + ".message", Target: "/dev/termination-log"}, {Source: data, Target: "/data/inner", ReadOnly: true},
		})
		equal(h, "labels", got.Labels, map[string]string{"berth/namespace": "default", "berth/pod": "p", "berth/container": "app"})
		_, err := os.ReadDir(data)
		h.must(err)
	})
}

func TestAPodWaitsForItsHostPath(t *testing.T) {
	onHost(t, func(h *host) {
		file := filepath.Join(h.Folder, "file")
		h.apply(podYAML("p", v1+", volumeMounts: [{name: f, mountPath: /f}]", "volumes: [{name: f, hostPath: {path: "+file+", type: File}}]"))
		h.wantPods("v1 ContainerCreating")
		h.wantEvent(h.pod("p"), "FailedMount")
		h.must(os.WriteFile(file, nil, 0o600))
		h.pass(time.Second)
		h.wantPods("v1 Running")
	})
}

// slowRegistry counts pulls, and answers them with the error that it holds.
type slowRegistry struct {
	pulls  atomic.Int32
	answer atomic.Pointer[error]
}

func (h *host) slowRegistry(answer error) *slowRegistry {
	r := &slowRegistry{}
	r.answer.Store(&answer)
	h.Runtime.Do(func(w *agenttest.World) {
		w.Registry = func(ctx context.Context, _ string, _ registry.Keyring) error {
			r.pulls.Add(1)
			select {
			case <-time.After(time.Second):
				return *r.answer.Load()
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	})
	return r
}

func TestFailedPullsBackOff(t *testing.T) {
	onHost(t, func(h *host) {
		r := h.slowRegistry(errors.New("manifest unknown"))
		h.apply(deploymentYAML("web", "v1", 3))
		h.pass(time.Second)
		h.wantPods("v1 ErrImagePull", "v1 ErrImagePull", "v1 ErrImagePull")
		h.pass(9 * time.Second)
		h.wantPods("v1 ImagePullBackOff", "v1 ImagePullBackOff", "v1 ImagePullBackOff")
		equal(h, "pulls for three pods", r.pulls.Load(), 1)
		h.pass(21 * time.Second)
		equal(h, "pulls after the first back-off", r.pulls.Load(), 2)

		r.answer.Store(new(error))
		h.pass(2 * time.Second)
		h.wantPods("v1 Running", "v1 Running", "v1 Running")
	})
}

func TestPullPolicies(t *testing.T) {
	unreachable := fmt.Errorf("%w: no route", pod.ErrRegistryUnreachable)
	for name, test := range map[string]struct {
		container string
		onDisk    *pod.Image
		answer    error
		want      string
		pulls     int32
	}{
		"short name on disk":     {"image: app:v1", &pod.Image{Name: "docker.io/library/app:v1"}, nil, "Running", 0},
		"latest is pulled again": {"image: app", &pod.Image{Name: "docker.io/library/app:latest"}, nil, "Running", 1},
		"imported is not pulled": {"image: app", &pod.Image{Name: "docker.io/library/app:latest", Imported: true}, nil, "Running", 0},
		"registry out of reach":  {"image: app", &pod.Image{Name: "docker.io/library/app:latest"}, unreachable, "Running", 1},
		"registry says no":       {"image: app", &pod.Image{Name: "docker.io/library/app:latest"}, errors.New("denied"), "ErrImagePull", 1},
		"out of reach, absent":   {"image: app", nil, unreachable, "ErrImagePull", 1},
		"never":                  {"image: app, imagePullPolicy: Never", nil, nil, "ErrImageNeverPull", 0},
		"bad name":               {"image: App", nil, nil, "InvalidImageName", 0},
	} {
		t.Run(name, func(t *testing.T) {
			onHost(t, func(h *host) {
				r := h.slowRegistry(test.answer)
				if test.onDisk != nil {
					h.Runtime.Do(func(w *agenttest.World) { w.Images[test.onDisk.Name] = *test.onDisk })
				}
				h.apply(podYAML("p", test.container))
				h.pass(2 * time.Second)
				equal(h, "status", specs.PodSummary(h.pod("p")), test.want)
				equal(h, "pulls", r.pulls.Load(), test.pulls)
				if test.want == "Running" && test.answer != nil {
					h.wantEvent(h.pod("p"), "UsingLocalImage")
				}
			})
		})
	}
}

func TestAnImportStartsThePodsThatWaitForIt(t *testing.T) {
	onHost(t, func(h *host) {
		h.slowRegistry(errors.New("manifest unknown"))
		h.apply(podYAML("never", v1+", imagePullPolicy: Never"), podYAML("backing-off", v1))
		h.pass(5 * time.Second)
		_, err := h.api.Import(h.t.Context(), strings.NewReader("example.com/app:v1"))
		h.must(err)
		h.wantPods("v1 Running", "v1 Running")
	})
}

func TestASlowPullHoldsUpOnlyItsOwnPod(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(deploymentYAML("web", "v1", 1))
		h.slowRegistry(nil)
		h.apply(podYAML("slow", "image: example.com/app:v2"), deploymentYAML("web", "v1", 2))
		h.wantPods("v1 Running", "v1 Running", "v2 ContainerCreating")
		h.delete(h.pod("slow"))
		h.wantPods("v1 Running", "v1 Running")
	})
}

func TestAPodsNewImageIsOnDiskBeforeTheOldContainerStops(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(podYAML("p", v1))
		before, address := h.running(), h.pod("p").Status.PodIP
		h.slowRegistry(nil)
		h.apply(podYAML("p", "image: example.com/app:v2"))
		equal(h, "running during the pull", h.running(), before)
		h.pass(time.Second)
		equal(h, "image", h.container(h.pod("p")).Config.Image, "example.com/app:v2")
		equal(h, "address", h.pod("p").Status.PodIP, address)
		equal(h, "restarts", h.restarts("p"), 1)
		h.wantNoLeaks(1)
	})
}

func TestLabelsThatNoPodCouldHaveAreUndone(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(deploymentYAML("web", "v1", 1))
		p := h.pods()[0]
		h.edit(p, func(obj specs.Object) { obj.GetLabels()["empty"] = "" })
		before := h.container(p).Labels
		h.touch(p, func(c *agenttest.Container) {
			c.Labels = pod.LabelEdit{"app": "not valid!", "berth/pod": "other"}.Apply(c.Labels)
		})
		equal(h, "the container's labels", h.container(p).Labels, before)
		equal(h, "the pod's labels", h.pod(p.Name).Labels, map[string]string{"app": "web", "empty": "", "pod-template-hash": before["pod-template-hash"]})
		h.wantEvent(p, "InvalidLabel")
	})
}

func TestASettledNodeWritesNothing(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(deploymentYAML("web", "v1", 2, probed))
		h.setReady(true, h.pods()...)
		h.apply(podYAML("failing", v1+", readinessProbe: {exec: {command: [ready]}}"))
		before, err := os.ReadFile(h.StorePath())
		h.must(err)
		h.pass(time.Hour)
		h.apply(deploymentYAML("web", "v1", 2, probed))
		after, err := os.ReadFile(h.StorePath())
		h.must(err)
		equal(h, "whether the file is the same", string(after) == string(before), true)
	})
}

func TestEventsAreBounded(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(deploymentYAML("web", "v1", 250))
		h.apply(podYAML("last", v1))
		if n := len(all[specs.Object](h, specs.Events)); n > 1000 || n < 500 {
			t.Errorf("%d events are kept, want the latest 1000 or a few less", n)
		}
		h.restart()
		equal(h, "the latest events", h.reasons(h.pod("last")), []string{"Pulled", "Created", "Started"})
	})
}
