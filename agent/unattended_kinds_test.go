package agent_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"berth/agent/agenttest"
	"berth/rollout"
	"berth/specs"
	"berth/specs/kruise"
)

// variant is a workload named "web" that keeps its history in ControllerRevisions.
type variant struct {
	kind *specs.Kind
	pods int
	spec string // a further line of its spec
}

var variants = map[string]variant{
	"DaemonSet":                     {specs.DaemonSets, 1, ""},
	"DaemonSet with surge":          {specs.DaemonSets, 1, daemonSurge},
	"CloneSet":                      {specs.CloneSets, 3, ""},
	"CloneSet with surge":           {specs.CloneSets, 3, "updateStrategy: {maxSurge: 1, maxUnavailable: 0}"},
	"CloneSet in place":             {specs.CloneSets, 3, "updateStrategy: {type: InPlaceOnly}"},
	"StatefulSet":                   {specs.StatefulSets, 3, ""},
	"parallel StatefulSet":          {specs.StatefulSets, 3, "podManagementPolicy: Parallel"},
	"StatefulSet with no partition": {specs.StatefulSets, 3, "updateStrategy: {type: RollingUpdate}"},
}

func forEachVariant(t *testing.T, test func(*host, variant), prepare ...func(*agenttest.Node)) {
	t.Parallel()
	for name, v := range variants {
		t.Run(name, func(t *testing.T) { onHost(t, func(h *host) { test(h, v) }, prepare...) })
	}
}

// yaml has a readiness probe, no history to spare, and a progress deadline of 20 seconds.
func (v variant) yaml(version string, optIns ...string) string {
	annotations := []string{specs.ProgressDeadlineAnnotation + `: "20"`}
	for _, name := range optIns {
		annotations = append(annotations, name+`: "true"`)
	}
	replacements := []string{
		"apps/v1", strings.Replace(v.kind.APIVersion(), kruise.V1Beta1, kruise.V1Alpha1, 1),
		"Deployment", v.kind.Kind,
		"{name: web}", "{name: web, annotations: {" + strings.Join(annotations, ", ") + "}}",
	}
	if !v.kind.IsScalable() {
		replacements = append(replacements, "  replicas: 1\n", "")
	}
	const settings = "      envFrom: [{configMapRef: {name: settings, optional: true}}]"
	const policy = "      imagePullPolicy: IfNotPresent"
	manifest := deploymentYAML("web", version, v.pods, probed, settings, policy, "revisionHistoryLimit: 0", v.spec)
	return strings.NewReplacer(replacements...).Replace(manifest)
}

// release applies a version, and gives its pods the time to turn ready.
func (v variant) release(h *host, version string, optIns ...string) {
	h.t.Helper()
	h.apply(v.yaml(version, optIns...))
	h.pass(5 * time.Second)
}

func (v variant) wantAll(h *host, version string) {
	h.t.Helper()
	h.wantPods(slices.Repeat([]string{version + " Running"}, v.pods)...)
	template, _ := specs.PodTemplateOf(h.get(v.kind, "web"))
	equal(h, "the template", versionOf(template.Spec), version)
}

func (v variant) wantDone(h *host) {
	h.t.Helper()
	if message, done, err := rollout.Progress(h.get(v.kind, "web"), 0); !done {
		h.t.Fatalf("it has not rolled out: %q, %v", message, err)
	}
}

// wantRollout looks for texts in what "rollout status" would print about the workload "web".
func (h *host) wantRollout(kind *specs.Kind, parts ...string) {
	h.t.Helper()
	message, _, err := rollout.Progress(h.get(kind, "web"), 0)
	if err != nil {
		message = "error: " + err.Error()
	}
	for _, part := range parts {
		if !strings.Contains(message, part) {
			h.t.Fatalf("no %q in %q", part, message)
		}
	}
}

// readyExcept has all versions turn ready but the given ones.
func readyExcept(bad ...string) func(*agenttest.Node) {
	return func(n *agenttest.Node) {
		n.Runtime.Do(func(w *agenttest.World) {
			w.Prepare = func(c *agenttest.Container) {
				_, version, _ := strings.Cut(c.Config.Image, ":")
				c.Ready = !slices.Contains(bad, version)
			}
		})
	}
}

func TestEveryKindRollsBackOnce(t *testing.T) {
	forEachVariant(t, func(h *host, v variant) {
		for _, version := range []string{"v1", "v2", "v3"} { // the revision before the last has not completed
			v.release(h, version, specs.AutoRollbackAnnotation)
		}
		h.restart()
		h.pass(30 * time.Second)
		v.wantAll(h, "v1")
		h.wantEvent(h.get(v.kind, "web"), "RolledBack")
		h.wantRollout(v.kind, "error: ", "Rolled back to revision 1", "is not ready (Running)")
		v.release(h, "v1", specs.AutoRollbackAnnotation)
		v.wantDone(h)

		readyExcept("v1", "v2")(h.Node)
		v.release(h, "v2", specs.AutoRollbackAnnotation)
		h.setReady(false, h.pods()...)
		h.pass(time.Minute)
		generation := h.get(v.kind, "web").GetGeneration()
		h.pass(2 * time.Minute)
		h.wantRollout(v.kind, "error: ", "Rolled back to revision")
		equal(h, "the generation when the old revision fails too", h.get(v.kind, "web").GetGeneration(), generation)
	}, readyExcept("v2", "v3"))
}

func TestEveryKindKeepsTheExitCodeAndTheLog(t *testing.T) {
	forEachVariant(t, func(h *host, v variant) {
		v.release(h, "v1", specs.AutoRollbackAnnotation)
		v.release(h, "v2", specs.AutoRollbackAnnotation)
		for _, p := range h.pods() {
			if versionOf(p.Spec) == "v2" {
				h.touch(p, exit(7))
			}
		}
		h.pass(30 * time.Second)
		v.wantAll(h, "v1")
		cause, log := rollout.SplitLog(specs.ConditionOf(h.get(v.kind, "web"), specs.RolledBackCondition).Message)
		equal(h, "whether it names the exit code: "+cause, strings.Contains(cause, "exited with code 7"), true)
		equal(h, "the log", strings.Split(log, "\n")[0], "example.com/app:v2 started")
	}, readyExcept("v2"))
}

func TestADeadlineAloneRollsNothingBack(t *testing.T) {
	forEachVariant(t, func(h *host, v variant) {
		v.release(h, "v1")
		v.release(h, "v2")
		h.wantRollout(v.kind, "Waiting")
		h.pass(20 * time.Second)
		h.wantRollout(v.kind, "error: ", "exceeded its progress deadline")
		equal(h, "the generation", h.get(v.kind, "web").GetGeneration(), 2)
	}, readyExcept("v2"))
}

func TestAFixedReleaseReplacesAStuckOne(t *testing.T) {
	forEachVariant(t, func(h *host, v variant) {
		for _, version := range []string{"v1", "v2", "v3"} {
			v.release(h, version, specs.AutoRollbackAnnotation)
		}
		h.pass(time.Minute)
		v.wantAll(h, "v3")
		v.wantDone(h)
	}, readyExcept("v2"))
}

func TestASlowRolloutThatProgressesIsNotRolledBack(t *testing.T) {
	forEachVariant(t, func(h *host, v variant) {
		v.release(h, "v1", specs.AutoRollbackAnnotation)
		v.release(h, "v2", specs.AutoRollbackAnnotation)
		for range v.pods {
			h.pass(10 * time.Second)
			h.setReady(true, h.pods()...)
			h.pass(time.Second)
		}
		v.wantAll(h, "v2")
		h.setReady(false, h.pods()...)
		h.pass(time.Minute)
		progress := specs.ConditionOf(h.get(v.kind, "web"), "Progressing")
		equal(h, "a finished rollout", progress.Reason, v.kind.Kind+"Available")
	}, readyExcept("v2"))
}

func TestEveryKindWaitsForItsProbesAfterTheAgentsStart(t *testing.T) {
	forEachVariant(t, func(h *host, v variant) {
		v.release(h, "v1", specs.AutoRollbackAnnotation)
		v.release(h, "v2", specs.AutoRollbackAnnotation)
		h.whileStopped(func() { h.pass(time.Hour) })
		h.pass(10 * time.Second)
		readyExcept()(h.Node)
		h.setReady(true, h.pods()...)
		h.pass(time.Minute)
		v.wantAll(h, "v2")
	}, readyExcept("v2"))
}

func TestTheFolderBringsBackNoKindsBadRelease(t *testing.T) {
	forEachVariant(t, func(h *host, v variant) {
		for _, version := range []string{"v1", "v2"} {
			h.file("web.yaml", v.yaml(version, specs.AutoRollbackAnnotation))
			h.pass(time.Minute)
		}
		h.whileStopped(h.Reboot)
		h.file("web.yaml", "# saved again", v.yaml("v2", specs.AutoRollbackAnnotation))
		v.wantAll(h, "v1")
		h.file("web.yaml", v.yaml("v3", specs.AutoRollbackAnnotation))
		h.pass(time.Minute)
		v.wantAll(h, "v3")
	}, withFolder, readyExcept("v2"))
}

func TestEveryKindPullsFirst(t *testing.T) {
	forEachVariant(t, func(h *host, v variant) {
		v.release(h, "v1", specs.PullFirstAnnotation)
		before := h.running()
		r := h.slowRegistry(errors.New("manifest unknown"))
		h.apply(v.yaml("v2", specs.PullFirstAnnotation))
		h.wantRollout(v.kind, "Pulling example.com/app:v2")
		h.restart()
		h.pass(2 * time.Second)
		h.wantRollout(v.kind, "manifest unknown")
		equal(h, "containers", h.running(), before)

		h.delete(h.pods()[0])
		h.pass(30 * time.Second)
		h.wantPods(slices.Repeat([]string{"v1 Running"}, v.pods)...)
		h.wantRollout(v.kind, "error: ", "deadline")

		r.answer.Store(new(error))
		h.pass(time.Minute)
		v.wantAll(h, "v2")
		v.wantDone(h)
	}, readyExcept())
}

func TestNoKindRestartsAPodForAReleaseThatCannotBePulled(t *testing.T) {
	forEachVariant(t, func(h *host, v variant) {
		for _, version := range []string{"v1", "v2"} {
			v.release(h, version, specs.PullFirstAnnotation, specs.AutoRollbackAnnotation)
			h.slowRegistry(errors.New("manifest unknown"))
		}
		h.pass(time.Minute)
		h.wantRollout(v.kind, "Rolled back to revision 1", "manifest unknown")
		equal(h, "starts", h.starts(), v.pods)
	}, readyExcept())
}

func TestEveryKindRollsOnAConfigChange(t *testing.T) {
	forEachVariant(t, func(h *host, v variant) {
		v.release(h, "v1", specs.RollOnConfigAnnotation)
		h.apply(coreYAML("ConfigMap", "settings", "data: {a: b}"))
		h.pass(10 * time.Second)
		v.wantDone(h)
		equal(h, "starts", h.starts(), 2*v.pods)
	}, readyExcept())
}

func TestARollbackTakesBackThePodsThatAPartitionWouldKeep(t *testing.T) {
	for kind, format := range map[*specs.Kind]string{
		specs.CloneSets:    "updateStrategy: {partition: %d}",
		specs.StatefulSets: "updateStrategy: {rollingUpdate: {partition: %d}}",
	} {
		t.Run(kind.Kind, func(t *testing.T) {
			onHost(t, func(h *host) {
				at := func(partition int) variant { return variant{kind, 3, fmt.Sprintf(format, partition)} }
				at(0).release(h, "v1", specs.AutoRollbackAnnotation)
				at(2).release(h, "v2", specs.AutoRollbackAnnotation)
				h.pass(time.Minute)
				h.wantPods("v1 Running", "v1 Running", "v2 Running")

				readyExcept("v2")(h.Node)
				at(1).release(h, "v2", specs.AutoRollbackAnnotation)
				h.pass(time.Minute)
				at(1).wantAll(h, "v1")

				at(2).release(h, "v3", specs.AutoRollbackAnnotation)
				h.wantPods("v1 Running", "v1 Running", "v3 Running")
			}, readyExcept())
		})
	}
}
