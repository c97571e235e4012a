package top

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/agent/api"
	"berth/specs"
)

func TestUsageBetweenTwoSamples(t *testing.T) {
	first := api.Usage{Elapsed: time.Second, Containers: []api.ContainerUsage{{ID: "a", CPU: time.Second}}}
	second := api.Usage{Elapsed: 3 * time.Second, Containers: []api.ContainerUsage{
		{ID: "a", Pod: "p", Name: "app", CPU: 1500 * time.Millisecond, Memory: 3 << 20},
		{ID: "b", Pod: "p", Name: "started-since", CPU: 100 * time.Millisecond, Memory: 1},
		{ID: "c", Pod: "q", Name: "app", Error: "no cgroup"},
	}}
	pods := []specs.Object{&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "p"}}, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "q"}}}
	for perContainer, want := range map[bool]string{
		false: "[[300m 4Mi] [<unknown> <unknown>]]",
		true:  "[[250m 3Mi] [50m 1Mi] [<unknown> <unknown>]]",
	} {
		var cells [][]string
		for _, u := range between(first, second, pods, perContainer) {
			cells = append(cells, u.Cells())
		}
		if got := fmt.Sprint(cells); got != want {
			t.Errorf("per container %v: got %s, want %s", perContainer, got, want)
		}
	}
}
