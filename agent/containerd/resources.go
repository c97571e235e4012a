package containerd

import (
	"errors"
	"fmt"

	"github.com/opencontainers/runtime-spec/specs-go"
	corev1 "k8s.io/api/core/v1"
)

// limit puts requests and limits in the kernel's terms, as the kubelet does. Where a controller is missing, a request
// has no effect, and a limit is refused rather than ignored.
func (c cgroups) limit(to *specs.LinuxResources, wanted corev1.ResourceRequirements) error {
	return errors.Join(c.limitCPU(to, wanted), c.limitMemory(to, wanted.Limits.Memory().Value()))
}

// limitCPU makes a core 1,024 shares, or 100 ms in every 100 ms.
func (c cgroups) limitCPU(to *specs.LinuxResources, wanted corev1.ResourceRequirements) error {
	const period, maxCores = 100_000, 1 << 20
	millis := min(wanted.Limits.Cpu().MilliValue(), maxCores*1000)
	if c.noCPU {
		return refuseLimit("cpu", millis)
	}
	shares := min(max(min(wanted.Requests.Cpu().MilliValue(), maxCores*1000)*1024/1000, 2), 1<<18)
	to.CPU = &specs.LinuxCPU{Shares: new(uint64(shares))}
	if millis > 0 {
		to.CPU.Quota = new(max(millis*period/1000, 1000))
		to.CPU.Period = new(uint64(period))
	}
	return nil
}

// limitMemory sets a limit that cannot be dodged by swapping.
func (c cgroups) limitMemory(to *specs.LinuxResources, bytes int64) error {
	if c.noMemory {
		return refuseLimit("memory", bytes)
	}
	if bytes > 0 {
		to.Memory = &specs.LinuxMemory{Limit: &bytes}
		if c.swapCounted {
			to.Memory.Swap = &bytes
		}
	}
	if c.unified {
		to.Unified = map[string]string{"memory.oom.group": "1"} // an OOM kill takes all of a container's processes
	}
	return nil
}

func refuseLimit(controller string, limit int64) error {
	if limit == 0 {
		return nil
	}
	return fmt.Errorf("this host has no %s cgroup controller, so resources.limits.%[1]s cannot be enforced; "+
		"remove that limit, or run 'berth doctor' to learn how to turn the controller on", controller)
}
