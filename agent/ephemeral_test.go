package agent_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"berth/agent/agenttest"
	"berth/specs"
)

// patchPod sends a strategic merge patch to a path below the pod p, and returns the status code with the body.
func (h *host) patchPod(subresource, patch string) string {
	h.t.Helper()
	body, err := yaml.YAMLToJSON([]byte(patch))
	h.must(err)
	url := "http://berth/api/v1/namespaces/default/pods/p" + subresource
	request, err := http.NewRequestWithContext(h.t.Context(), http.MethodPatch, url, strings.NewReader(string(body)))
	h.must(err)
	request.Header.Set("Content-Type", "application/strategic-merge-patch+json")
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) { return h.pipe.Load().Dial(ctx) }
	response, err := (&http.Transport{DialContext: dial, DisableKeepAlives: true}).RoundTrip(request)
	h.must(err)
	defer func() { _ = response.Body.Close() }()
	answer, err := io.ReadAll(response.Body)
	h.must(err)
	return fmt.Sprint(response.StatusCode, " ", string(answer))
}

func ephemeralPatch(fields string) string { return "spec: {ephemeralContainers: [{" + fields + "}]}" }

func (h *host) debug(name, fields string) {
	h.t.Helper()
	answer := h.patchPod("/ephemeralcontainers", ephemeralPatch("name: "+name+", image: 'example.com/debug:v1', "+fields))
	if !strings.HasPrefix(answer, "200 ") {
		h.t.Fatal(answer)
	}
}

func (h *host) ephemeralStates() map[string]string {
	states := map[string]string{}
	for _, status := range h.pod("p").Status.EphemeralContainerStatuses {
		switch state := status.State; {
		case state.Waiting != nil:
			states[status.Name] = state.Waiting.Reason
		case state.Terminated != nil:
			states[status.Name] = state.Terminated.Reason
		default:
			states[status.Name] = fmt.Sprint("Running, ready=", status.Ready)
		}
	}
	return states
}

func (h *host) touchEphemeral(name string, change func(*agenttest.Container)) {
	for _, status := range h.pod("p").Status.EphemeralContainerStatuses {
		if status.Name == name {
			h.Runtime.Change(strings.TrimPrefix(status.ContainerID, "containerd://"), change)
		}
	}
	synctest.Wait()
}

func TestAnEphemeralContainerRunsOnceAndLeavesItsPodAlone(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(podYAML("p", v1, "volumes: [{name: unused}]"))
		h.debug("first", "targetContainerName: app, volumeMounts: [{name: unused, mountPath: /v}]")
		h.debug("second", "env: [{name: A, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}]")
		h.debug("broken", "command: [missing]")
		var config agenttest.Container
		h.touchEphemeral("first", func(c *agenttest.Container) { config = *c })
		equal(h, "its target", config.Config.PIDTarget, idOf(h.pod("p")))
		equal(h, "its volume", config.Config.Mounts[0].Target, "/v")
		h.touchEphemeral("second", exit(3))
		h.restart()
		h.apply(podYAML("p", v1, "volumes: [{name: unused}]"))
		h.pass(time.Minute)
		h.wantNoWrites(10 * time.Minute)
		equal(h, "states", h.ephemeralStates(), map[string]string{"first": "Running, ready=false", "second": "Error", "broken": "StartError"})
		equal(h, "ready", specs.IsReady(h.pod("p")), true)
		equal(h, "the row", specs.Row(h.pod("p"), time.Now())[1:4], []string{"1/1", "Running", "0"})

		h.stop()
		copies, _ := filepath.Glob(h.StorePath() + "*")
		for _, file := range copies {
			h.must(os.Remove(file))
		}
		h.start()
		equal(h, "states with a new store", h.ephemeralStates(), map[string]string{"first": "Running, ready=false"})
		equal(h, "starts", h.starts(), 3)
		h.delete(h.pod("p"))
		h.pass(time.Second)
		h.wantNoLeaks(0)
	})
}

func TestAnEphemeralContainerHasNoPartInItsPodsOrderOrOutcome(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(podYAML("p", v1, "restartPolicy: Never", "initContainers: [{name: init, "+v1+"}]"))
		h.debug("early", "")
		h.debug("patient", "targetContainerName: app")
		equal(h, "states", h.ephemeralStates(), map[string]string{"early": "Running, ready=false", "patient": "CreateContainerConfigError"})
		h.wantPods("v1 Init:0/1")
		h.touchNamed("init", exit(0))
		h.pass(time.Minute)
		equal(h, "the state once its target runs", h.ephemeralStates()["patient"], "Running, ready=false")
		h.touchNamed("app", exit(0))
		h.pass(time.Minute)
		equal(h, "states", h.ephemeralStates(), map[string]string{"early": "Error", "patient": "Error"})
		equal(h, "phase", h.pod("p").Status.Phase, corev1.PodSucceeded)
		h.debug("late", "")
		equal(h, "running containers", h.running(), nil)
	}, stubborn)
}

func TestEphemeralContainersAreValidated(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(podYAML("p", v1, "volumes: [{name: v}]"))
		h.debug("old", "")
		const added, below = "name: new, image: i, ", "/ephemeralcontainers"
		for _, test := range []struct{ subresource, patch, want string }{
			{"", ephemeralPatch(added), "can only be added to an existing pod, through its ephemeralcontainers subresource"},
			{"", "spec: {ephemeralContainers: null}", "may not be changed or removed"},
			{below, "spec: {ephemeralContainers: null}", "may not be changed or removed"},
			{below, ephemeralPatch("name: old, image: other"), "may not be changed or removed"},
			{below, ephemeralPatch("name: app, image: i"), "name: Duplicate value"},
			{below, ephemeralPatch("name: new"), "image: Required value"},
			{below, ephemeralPatch(added + "targetContainerName: old"), "targetContainerName: Not found"},
			{below, ephemeralPatch(added + "ports: [{containerPort: 1}]"), "ports: Forbidden"},
			{below, ephemeralPatch(added + "resources: {limits: {cpu: 1}}"), "resources: Forbidden"},
			{below, ephemeralPatch(added + "lifecycle: {}"), "lifecycle: Forbidden"},
			{below, ephemeralPatch(added + "volumeMounts: [{name: v, mountPath: /v, subPath: a}]"), "subPath: Forbidden"},
			{below, ephemeralPatch(added + "volumeMounts: [{name: none, mountPath: /v}]"), "name: Not found"},
			{below, ephemeralPatch(added + "volumeDevices: [{name: v, devicePath: /v}]"), "volumeDevices: Forbidden"},
			{below, "metadata: {resourceVersion: '1'}\n" + ephemeralPatch(added), "the object has been modified"},
			{below + "?dryRun=All", ephemeralPatch(added), "200 "},
			{below, "{metadata: {labels: {a: b}}, spec: {activeDeadlineSeconds: 5}}", "200 "},
		} {
			if answer := h.patchPod(test.subresource, test.patch); !strings.Contains(answer, test.want) {
				t.Errorf("%s %s: got %s, want %q", test.subresource, test.patch, answer, test.want)
			}
		}
		p := h.pod("p")
		equal(h, "ephemeral containers and labels", []int{len(p.Spec.EphemeralContainers), len(p.Labels)}, []int{1, 0})
		for _, manifest := range []string{
			podYAML("new", v1, "ephemeralContainers: [{name: e, image: i}]"),
			deploymentYAML("web", "v1", 1, "    ephemeralContainers: [{name: e, image: i}]"),
		} {
			if err := h.tryApply(manifest); !strings.Contains(fmt.Sprint(err), "ephemeralContainers: Forbidden") {
				t.Errorf("%s: got %v", manifest, err)
			}
		}
	})
}
