// Package top measures the CPU and memory that pods use.
package top

import (
	"context"
	"fmt"
	"time"

	"berth/agent/api"
	"berth/agent/client"
	"berth/cmd/berth/internal/human"
	"berth/specs"
)

// window is the time over which the use of the processors is measured.
const window = time.Second

// Usage is what one pod or container uses.
type Usage struct {
	// Container is the pod's first if the usage is that of the whole pod.
	Namespace, Pod, Container string
	// CPU is the processor time used in each second.
	CPU    time.Duration
	Memory int64
	// Errors says why the figures are incomplete, if they are.
	Errors []string
}

// Measure samples the node twice, a second apart. It returns a Usage for each running pod, or for each container.
func Measure(ctx context.Context, agent *client.Client, pods []specs.Object, perContainer bool) ([]Usage, error) {
	if len(pods) == 0 {
		return nil, nil
	}
	first, err := agent.Usage(ctx)
	if err != nil {
		return nil, err
	}
	time.Sleep(window)
	second, err := agent.Usage(ctx)
	if err != nil {
		return nil, err
	}
	return between(first, second, pods, perContainer), nil
}

func between(first, second api.Usage, pods []specs.Object, perContainer bool) (all []Usage) {
	spent := map[string]time.Duration{} // zero for a container that has started since
	for _, c := range first.Containers {
		spent[c.ID] = c.CPU
	}
	seconds := (second.Elapsed - first.Elapsed).Seconds()
	byPod := ByPod(second)
	for _, pod := range pods {
		for i, c := range byPod[specs.KeyOf(pod)] {
			if i == 0 || perContainer {
				all = append(all, Usage{Namespace: c.Namespace, Pod: c.Pod, Container: c.Name})
			}
			u := &all[len(all)-1]
			u.CPU += time.Duration(float64(max(c.CPU-spent[c.ID], 0)) / seconds)
			u.Memory += c.Memory
			if c.Error != "" {
				u.Errors = append(u.Errors, fmt.Sprintf("cannot measure %s: %s", specs.Ref(pod), human.OneLine(c.Error)))
			}
		}
	}
	return all
}

// Cells returns the CPU and the memory as kubectl prints them.
func (u Usage) Cells() []string {
	if len(u.Errors) > 0 {
		return []string{human.Unknown, human.Unknown}
	}
	return []string{fmt.Sprint(u.CPU.Round(time.Millisecond).Milliseconds(), "m"), human.Mebibytes(u.Memory)}
}

// ByPod groups a sample's containers by their pod.
func ByPod(usage api.Usage) map[specs.Key][]api.ContainerUsage {
	byPod := map[specs.Key][]api.ContainerUsage{}
	for _, c := range usage.Containers {
		key := specs.Pods.Key(c.Namespace, c.Pod)
		byPod[key] = append(byPod[key], c)
	}
	return byPod
}
