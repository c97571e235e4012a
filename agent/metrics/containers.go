package metrics

import (
	corev1 "k8s.io/api/core/v1"

	"berth/agent/internal/cgroupfs"
	"berth/agent/pod"
	"berth/specs"
)

// cpuPeriod is the microseconds of which a container's CPU limit is a share.
const cpuPeriod = 100_000

// ContainerStats reads the cgroups of containers.
type ContainerStats interface {
	Stats(id string) (cgroupfs.Stats, error)
}

// collectContainers sends what running containers take, under cAdvisor's names and labels.
func (c collector) collectContainers(top series) {
	if c.Containers == nil {
		return
	}
	records, _ := c.Store.List(specs.Pods, "")
	for _, record := range records {
		p := record.Object.(*corev1.Pod)
		limits := map[string]corev1.ResourceList{}
		for container := range specs.AllContainers(&p.Spec) {
			limits[container.Name] = container.Resources.Limits
		}
		for _, status := range specs.AllStatusesWithEphemeral(p) {
			if status.State.Running == nil {
				continue
			}
			id := pod.IDOf(status.ContainerID)
			stats, err := c.Containers.Stats(id)
			if err != nil { // it has just exited
				continue
			}
			s := top.with("namespace", p.Namespace).with("pod", p.Name).with("container", status.Name).
				with("image", status.Image).with("name", id).with("id", stats.Path)
			s.send("container_start_time_seconds", float64(status.State.Running.StartedAt.Unix()))
			s.send("container_last_seen", float64(c.Store.Now().Wall.Unix()))
			s.cpu(stats.CPU, limits[status.Name])
			s.memory(stats.Memory, limits[status.Name])
			if stats.Threads > 0 {
				s.send("container_threads", float64(stats.Threads))
			}
		}
	}
}

func (s series) cpu(stats cgroupfs.CPUStats, limits corev1.ResourceList) {
	s.with("cpu", "total").send("container_cpu_usage_seconds_total", stats.Used.Seconds())
	s.send("container_spec_cpu_period", cpuPeriod)
	if limits.Cpu().IsZero() {
		return
	}
	s.send("container_spec_cpu_quota", float64(limits.Cpu().MilliValue())*cpuPeriod/1000)
	s.send("container_cpu_cfs_periods_total", float64(stats.Periods))
	s.send("container_cpu_cfs_throttled_periods_total", float64(stats.ThrottledPeriods))
	s.send("container_cpu_cfs_throttled_seconds_total", stats.Throttled.Seconds())
}

func (s series) memory(stats *cgroupfs.MemoryStats, limits corev1.ResourceList) {
	if stats == nil {
		return
	}
	s.send("container_spec_memory_limit_bytes", float64(limits.Memory().Value()))
	s.send("container_memory_working_set_bytes", float64(stats.WorkingSet))
	s.send("container_memory_usage_bytes", float64(stats.Used))
	s.send("container_memory_rss", float64(stats.RSS))
	s.send("container_memory_cache", float64(stats.Cache))
}
