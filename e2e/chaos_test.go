package e2e

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"berth/specs"
)

var (
	faults = flag.Int("faults", 12, "how many faults TestChaos causes")
	seed   = flag.Uint64("seed", 1, "the seed of TestChaos")
)

type desiredState struct {
	version  string
	replicas int
}

// chaos changes workloads and breaks things at random. desired has the changes that the agent has accepted.
type chaos struct {
	*host
	*rand.Rand
	desired map[string]desiredState
	// data is what each pod of the StatefulSet was last seen to have in its claim.
	data map[string]string
}

// The workloads other than these are Deployments.
const chaosStatefulSet, chaosDaemonSet = "db", "node"

const chaosCompletions = 3

func pick[T any](c chaos, from []T) T { return from[c.IntN(len(from))] }

func (c chaos) change() {
	name := pick(c, slices.Sorted(maps.Keys(c.desired)))
	w := c.desired[name]
	pods := c.pods("-l", "app="+name)
	switch roll := c.IntN(4); {
	case roll == 0 && name == chaosStatefulSet:
		w.replicas = c.IntN(3)
		c.berth("scale", "statefulset/"+name, "--replicas", fmt.Sprint(w.replicas))
	case roll == 0 && name != chaosDaemonSet:
		w.replicas = 1 + c.IntN(3)
		c.berth("scale", "deployment/"+name, "--replicas", fmt.Sprint(w.replicas))
	case roll == 1 && len(pods) > 0: // it may have gone by now
		_, _ = try("", berthPath(), "label", "pod", pick(c, pods).Name, "app=released", "--overwrite")
	default:
		w.version = pick(c, []string{"v1", "v2", "v3"})
		c.apply(c.manifest(name, w))
	}
	c.desired[name] = w
}

func (c chaos) manifest(name string, w desiredState) string {
	const head = `{apiVersion: apps/v1, kind: %[1]s, metadata: {name: %[2]s}, spec: {selector: {matchLabels: {app: %[2]s}},
		template: {metadata: {labels: {app: %[2]s}}, spec: {containers: [{name: app, image: "localhost/demo:%[3]s", %[4]s,`
	switch name {
	case chaosDaemonSet:
		return fmt.Sprintf(head+"}]}}}}", "DaemonSet", name, w.version, httpProbe)
	case chaosStatefulSet:
		return fmt.Sprintf(head+` args: [own, /data/owners], volumeMounts: [{name: data, mountPath: /data}]}]}},
			replicas: %[5]d, serviceName: %[2]s, volumeClaimTemplates: [{metadata: {name: data},
				spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}]}}`,
			"StatefulSet", name, w.version, httpProbe, w.replicas)
	}
	return deployment(name, w.version, w.replicas, map[string]string{"b": "strategy: {type: Recreate}"}[name])
}

func (c chaos) fault() {
	pids := slices.Sorted(maps.Values(c.running()))
	switch roll := c.IntN(4); {
	case roll == 0:
		c.kill(c.containerd)
		c.startContainerd()
	case roll == 1 || len(pids) == 0:
		c.kill(c.agent)
		c.startAgent()
	default:
		pid := pick(c, pids)
		if roll == 2 {
			pid, _ = shimOf(pid) // it may have gone by now
		}
		if pid > 1 {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	}
}

func (c chaos) startJob() {
	c.apply(fmt.Sprintf(`{apiVersion: batch/v1, kind: Job, metadata: {name: task}, spec: {completions: %d, parallelism: 2,
		template: {metadata: {labels: {app: task}}, spec: {restartPolicy: Never,
			containers: [{name: app, image: "localhost/demo:v1", args: [exit, "0"]}]}}}}`, chaosCompletions))
}

// finishJob checks that each of the Job's pods was counted once, and deletes it.
func (c chaos) finishJob() {
	c.berth("wait", "job/task", "--for=condition=Complete", "--timeout", waitTimeout.String())
	var job batchv1.Job
	c.must(json.Unmarshal([]byte(c.berth("get", "job/task", "-o", "json")), &job))
	phases := map[corev1.PodPhase]int32{}
	for _, p := range c.pods("-l", "app=task") {
		phases[p.Status.Phase]++
	}
	equal(c.host, "the Job's succeeded pods", phases[corev1.PodSucceeded], chaosCompletions)
	equal(c.host, "the Job's count of succeeded pods", job.Status.Succeeded, chaosCompletions)
	equal(c.host, "the Job's count of failed pods", job.Status.Failed, phases[corev1.PodFailed])
	c.berth("delete", "job/task")
}

// checkClaims reads the file that each process of the StatefulSet locks, and then signs with its host name.
func (c chaos) checkClaims() {
	for _, p := range c.pods("-l", "app="+chaosStatefulSet) {
		data := c.getFrom(p, "/read?/data/owners")
		if !strings.HasPrefix(data, c.data[p.Name]) {
			c.Fatalf("%s has lost data: it had %q, and has %q", p.Name, c.data[p.Name], data)
		}
		for line := range strings.Lines(data) {
			if !strings.HasPrefix(line, p.Name+" ") {
				c.Fatalf("the claim of %s was used by another pod, or by two at once: %q", p.Name, data)
			}
		}
		c.data[p.Name] = data
	}
}

func (c chaos) converge() {
	var want []string
	for _, w := range c.desired {
		want = append(want, slices.Repeat([]string{w.version + " Ready"}, w.replicas)...)
	}
	slices.Sort(want)
	eventually(c.host, "pods", func() []string {
		for _, p := range c.pods() { // a back-off is right, but is not worth waiting for
			if p.Labels["app"] == "released" || specs.PodSummary(&p) == "CrashLoopBackOff" {
				c.berth("delete", "pod", p.Name, "--wait=false", "--ignore-not-found")
			}
		}
		summaries := c.summaries()
		if len(c.running()) == len(want) {
			return summaries
		}
		return nil
	}, want)
	c.awaitNoLeaks(len(want))
	eventually(c.host, "programs", func() int { return processes("app") }, len(want))
	c.awaitPods(want...)
	c.checkClaims()
}

func TestChaos(t *testing.T) {
	onHost(t, func(h *host) {
		desired := map[string]desiredState{
			"a": {"v1", 2}, "b": {"v1", 1}, chaosStatefulSet: {"v1", 2}, chaosDaemonSet: {"v1", 1},
		}
		c := chaos{h, rand.New(rand.NewPCG(*seed, 0)), desired, map[string]string{}}
		var manifests []string
		for name, w := range desired {
			manifests = append(manifests, c.manifest(name, w))
		}
		h.deploy(manifests...)
		c.checkClaims()
		for caused := 0; caused < *faults; c.converge() {
			for i := range min(1+c.IntN(3), *faults-caused) {
				c.change()
				if i == 0 {
					c.startJob()
				}
				time.Sleep(time.Duration(c.IntN(300)) * time.Millisecond)
				c.fault()
				caused++
			}
			c.finishJob()
			h.Logf("seed %d: %d faults so far", *seed, caused)
		}
	})
}
