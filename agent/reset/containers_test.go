package reset

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth/agent/agenttest"
	"berth/agent/pod"
)

func TestContainersUnderOneHungShimGetTheirGracePeriodAndAreRemoved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		runtime := agenttest.NewRuntime()
		var group []*agenttest.Container
		runtime.Do(func(w *agenttest.World) {
			for _, id := range []string{"p.first", "p.second"} {
				running := pod.Container{ID: id, State: pod.Running, ShimGroup: "p.first"}
				running.Note = &pod.Checkpoint{Pod: &corev1.Pod{}}
				w.Containers[id] = &agenttest.Container{Container: running, Stubborn: true, ShimStopped: true}
				group = append(group, w.Containers[id])
			}
		})
		began := time.Now()
		if removed, err := removeAll(t.Context(), runtime); removed != 2 || err != nil {
			t.Fatalf("removed %d, with the error %v", removed, err)
		}
		for _, c := range group {
			lived := c.ExitedAt.Sub(began)
			if !slices.Equal(c.Signals, []string{"SIGTERM", "SIGKILL"}) || lived < 30*time.Second {
				t.Errorf("%s got %v, and lived for %s", c.ID, c.Signals, lived)
			}
		}
	})
}
