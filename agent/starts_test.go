package agent_test

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"berth/agent/pod"
)

var parallelStarts = 4 * runtime.NumCPU()

// slowStarts has each start of a pod whose name begins with prefix take a while. peak is the most that ran at once.
func (h *host) slowStarts(prefix string, each time.Duration) (peak func() int) {
	var mu sync.Mutex
	var now, most int
	count := func(change int) int {
		mu.Lock()
		defer mu.Unlock()
		now += change
		most = max(most, now)
		return most
	}
	h.beforeCalls(func(ctx context.Context, call string, c pod.Container) {
		if call != "Create" || !strings.HasPrefix(c.Note.Pod.Name, prefix) {
			return
		}
		count(1)
		defer count(-1)
		select {
		case <-ctx.Done():
		case <-time.After(each):
		}
	})
	return func() int { return count(0) }
}

func TestStartsStayLimitedOnASlowNode(t *testing.T) {
	pods := 5 * parallelStarts
	t.Run("one workload", func(t *testing.T) {
		onHost(t, func(h *host) {
			peak := h.slowStarts("", 20*time.Second)
			h.apply(deploymentYAML("web", "v1", pods))
			h.pass(100 * time.Second)
			equal(h, "starts, and most at once", []int{h.starts(), peak()}, []int{pods, parallelStarts})
		})
	})
	t.Run("unrelated pods", func(t *testing.T) {
		onHost(t, func(h *host) {
			peak := h.slowStarts("", 20*time.Second)
			for i := range pods {
				h.apply(podYAML(fmt.Sprint("p", i), v1))
			}
			h.pass(100 * time.Second)
			// One more is let in after 3 s and one after 9 s, in case the others hang.
			equal(h, "starts, and most at once", []int{h.starts(), peak()}, []int{pods, parallelStarts + 2})
		})
	})
}

func TestHungStartsLetOtherPodsStart(t *testing.T) {
	t.Run("of another workload", func(t *testing.T) {
		onHost(t, func(h *host) {
			h.slowStarts("hung", time.Hour)
			h.apply(deploymentYAML("hung", "v1", 5*parallelStarts))
			h.apply(deploymentYAML("web", "v1", 3))
			h.pass(3 * time.Second)
			equal(h, "ready", h.deployment("web").Status.ReadyReplicas, 3)
		})
	})
	t.Run("of the same workload", func(t *testing.T) {
		onHost(t, func(h *host) {
			h.slowStarts("", time.Hour)
			h.apply(deploymentYAML("web", "v1", parallelStarts+3))
			h.beforeCalls(nil)
			h.pass(time.Minute)
			equal(h, "ready", h.deployment("web").Status.ReadyReplicas, 3)
		})
	})
}

func TestAPodThatWaitsToStartIsDeletedAtOnce(t *testing.T) {
	onHost(t, func(h *host) {
		h.slowStarts("", time.Hour)
		h.apply(deploymentYAML("slow", "v1", parallelStarts))
		h.apply(podYAML("p", v1))
		h.delete(h.pod("p"))
		equal(h, "pods", len(h.pods()), parallelStarts)
	})
}
