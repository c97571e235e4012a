package e2e

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"
)

var (
	faults    = flag.Int("faults", 12, "how many faults TestChaos causes with each seed")
	firstSeed = flag.Uint64("seed", 1, "the first seed of TestChaos")
	seeds     = flag.Uint64("seeds", 1, "how many seeds TestChaos runs, side by side")
)

// chaos changes workloads and kills processes at random, in rounds. After each round it checks the whole node.
type chaos struct {
	*host
	*rand.Rand
	desiredState
	history
	changes, kills deck
	began          time.Time
	caused         int
}

// A step is a change or a kill. It returns false if there is nothing for it to do at the moment.
type step func(*chaos) bool

// deck deals each of its steps once, in a random order, and then again. So even a short run has them all.
type deck struct{ all, left []step }

func (d *deck) play(c *chaos) {
	for done := false; !done; {
		if len(d.left) == 0 {
			d.left = slices.Clone(d.all)
		}
		i := c.IntN(len(d.left))
		next := d.left[i]
		d.left = slices.Delete(d.left, i, i+1)
		done = next(c)
	}
}

func pick[T any](c *chaos, from ...T) T { return from[c.IntN(len(from))] }

// logStep writes the time as the daemons' log has it, so that the two can be read side by side.
func (c *chaos) logStep(format string, args ...any) {
	_, _ = fmt.Fprintln(c.Output(), time.Now().Format("15:04:05.000"), fmt.Sprintf(format, args...))
}

func (c *chaos) countKill(what string, pid int) {
	c.caused++
	c.logStep("fault %d: kill %s, pid %d", c.caused, what, pid)
}

func (c *chaos) killContainerd() bool {
	c.countKill("containerd", c.containerd.Process.Pid)
	c.kill(c.containerd)
	c.startContainerd()
	return true
}

// killAgent sometimes has another process die while the agent is down.
func (c *chaos) killAgent() bool {
	if c.agent.ProcessState != nil {
		return false
	}
	c.countKill("the agent", c.agent.Process.Pid)
	c.kill(c.agent)
	if c.caused < *faults && c.IntN(2) == 0 {
		c.kills.play(c)
	}
	c.startAgent()
	return true
}

func (c *chaos) killOneOf(what string, pids []int) bool {
	if len(pids) == 0 {
		return false
	}
	pid := pick(c, pids...)
	if syscall.Kill(pid, syscall.SIGKILL) != nil { // it has gone by now
		return false
	}
	c.countKill(what, pid)
	return true
}

// programs lists the containers' processes, except the bystander's.
func (c *chaos) programs() []int {
	return slices.DeleteFunc(pidsOf("app"), func(pid int) bool { return pid == c.bystanderPID })
}

// shims lists them except the bystander's, also those that are still making their container, or cleaning up.
func (c *chaos) shims() []int {
	spared, err := shimOf(c.bystanderPID)
	c.must(err)
	return slices.DeleteFunc(pidsOf("containerd-shim"), func(pid int) bool { return pid == spared })
}

func allKills() []step {
	return []step{
		(*chaos).killContainerd,
		(*chaos).killAgent,
		func(c *chaos) bool { return c.killOneOf("a container", c.programs()) },
		func(c *chaos) bool { return c.killOneOf("a shim", c.shims()) },
		func(c *chaos) bool { return c.killOneOf("the relay", pidsOf("berth-relay")) },
		func(c *chaos) bool { return c.killOneOf("the ingress", ingresses()) },
	}
}

func (c *chaos) playRound() {
	c.startJobs()
	for goal := min(c.caused+2+c.IntN(5), *faults); c.caused < goal; {
		c.changes.play(c)
		// Most delays are short, since a freeze or a commit is over in milliseconds.
		time.Sleep(time.Duration(c.Float64() * c.Float64() * float64(400*time.Millisecond)))
		c.kills.play(c)
	}
	c.finishJobs()
	c.logStep("the Jobs are complete")
	c.check()
	c.logStep("all is well, at %.0f faults a minute", float64(c.caused)/time.Since(c.began).Minutes())
}

// showNodeIfFailed prints the node's state, which ends with the throwaway host.
func (c *chaos) showNodeIfFailed() {
	if !c.Failed() {
		return
	}
	const script = `berth=$0
		show() { echo "--- $*"; timeout 20 "$@" 2>&1; }
		show "$berth" status
		show "$berth" get all,ingresses,networkpolicies,pvc,volumesnapshots -o wide
		show "$berth" get events --field-selector type=Warning | tail -n 30
		show ctr --namespace berth containers ls
		show ctr --namespace berth tasks ls
		show grep -s "" /proc/[0-9]*/stat | cut -d " " -f 1-4
		show find "$BERTH_STATE_DIR/claims" /run/berth/subprocesses -maxdepth 3
		show tail -n 30 "$BERTH_STATE_DIR/relay.log" "$BERTH_STATE_DIR/ingress.log"
		show grep -v level=info "$BERTH_HOST_DIR/daemons.log" | tail -n 300`
	output, _ := try("", "sh", "-c", script, berthPath()) // any part may fail
	c.Logf("wanted %+v\n%s", c.desiredState, output)
}

func TestChaos(t *testing.T) {
	if os.Getenv(buildDirVariable) == "" { // on its own host, a test may set variables
		t.Parallel()
	}
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			onHost(t, func(h *host) {
				c := &chaos{
					host: h, Rand: rand.New(rand.NewPCG(seed, 0)),
					changes: deck{all: allChanges()}, kills: deck{all: allKills()},
				}
				defer c.showNodeIfFailed()
				c.deployAll()
				c.check()
				c.began = time.Now()
				for c.caused < *faults {
					c.playRound()
				}
			})
		})
	}
}
