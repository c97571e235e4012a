package containerd

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/opencontainers/runtime-spec/specs-go"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

func TestOnlyALimitNeedsItsController(t *testing.T) {
	both := corev1.ResourceList{"cpu": resource.MustParse("500m"), "memory": resource.MustParse("1Mi")}
	requests, limits := corev1.ResourceRequirements{Requests: both}, corev1.ResourceRequirements{Requests: both, Limits: both}
	shares := &specs.LinuxCPU{Shares: new(uint64(512))}
	oomGroup := map[string]string{"memory.oom.group": "1"}
	for name, test := range map[string]struct {
		host    cgroups
		wanted  corev1.ResourceRequirements
		want    specs.LinuxResources
		refusal string
	}{
		"all there": {host: cgroups{unified: true, swapCounted: true}, wanted: limits, want: specs.LinuxResources{
			CPU:     &specs.LinuxCPU{Shares: new(uint64(512)), Quota: new(int64(50_000)), Period: new(uint64(100_000))},
			Memory:  &specs.LinuxMemory{Limit: new(int64(1 << 20)), Swap: new(int64(1 << 20))},
			Unified: oomGroup,
		}},
		"requests, no memory": {host: cgroups{unified: true, noMemory: true}, wanted: requests, want: specs.LinuxResources{CPU: shares}},
		"requests, no cpu":    {host: cgroups{unified: true, noCPU: true}, wanted: requests, want: specs.LinuxResources{Unified: oomGroup}},
		"limits, no memory":   {host: cgroups{unified: true, noMemory: true}, wanted: limits, refusal: "resources.limits.memory cannot be enforced"},
		"limits, no cpu":      {host: cgroups{noCPU: true}, wanted: limits, refusal: "resources.limits.cpu cannot be enforced"},
	} {
		var got specs.LinuxResources
		err := test.host.limit(&got, test.wanted)
		if test.refusal != "" {
			if err == nil || !strings.Contains(err.Error(), test.refusal) {
				t.Errorf("%s: got %v, want %q", name, err, test.refusal)
			}
		} else if diff := cmp.Diff(test.want, got); diff != "" || err != nil {
			t.Errorf("%s: %v\n%s", name, err, diff)
		}
	}
}
