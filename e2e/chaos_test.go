package e2e

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"
	"time"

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
}

func pick[T any](c chaos, from []T) T { return from[c.IntN(len(from))] }

func (c chaos) change() {
	name := pick(c, []string{"a", "b"})
	w := c.desired[name]
	pods := c.pods("-l", "app="+name)
	switch roll := c.IntN(4); {
	case roll == 0:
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
}

func TestChaos(t *testing.T) {
	onHost(t, func(h *host) {
		c := chaos{h, rand.New(rand.NewPCG(*seed, 0)), map[string]desiredState{"a": {"v1", 2}, "b": {"v1", 2}}}
		h.deploy(c.manifest("a", c.desired["a"]), c.manifest("b", c.desired["b"]))
		for caused := 0; caused < *faults; c.converge() {
			for range min(1+c.IntN(3), *faults-caused) {
				c.change()
				time.Sleep(time.Duration(c.IntN(300)) * time.Millisecond)
				c.fault()
				caused++
			}
			h.Logf("seed %d: %d faults so far", *seed, caused)
		}
	})
}
