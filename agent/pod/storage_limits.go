package pod

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"berth/specs"
)

// storageUsage is what a pod has on disk, in bytes by name.
type storageUsage struct {
	emptyDirs  map[string]int64
	containers map[string]int64 // their writable layers and their logs
}

// isDiskEmptyDir is false for an emptyDir in memory, whose tmpfs has its limit as its size.
func isDiskEmptyDir(v corev1.Volume) bool {
	return v.EmptyDir != nil && v.EmptyDir.Medium != corev1.StorageMediumMemory
}

// sizeLimit is 0 for a volume that is not an emptyDir on disk, or has no limit.
func sizeLimit(v corev1.Volume) resource.Quantity {
	if !isDiskEmptyDir(v) || v.EmptyDir.SizeLimit == nil {
		return resource.Quantity{}
	}
	return *v.EmptyDir.SizeLimit
}

func hasStorageLimits(spec *corev1.PodSpec) bool {
	for _, v := range spec.Volumes {
		if limit := sizeLimit(v); !limit.IsZero() {
			return true
		}
	}
	limit := specs.PodStorageLimit(spec)
	return !limit.IsZero()
}

// exceededLimit returns the kubelet's message for the first limit that a pod is over, or "".
func exceededLimit(spec *corev1.PodSpec, usage storageUsage) string {
	exceeds := func(used int64, limit resource.Quantity) bool { return limit.Sign() > 0 && limit.CmpInt64(used) < 0 }
	var total int64
	for _, v := range spec.Volumes {
		if limit := sizeLimit(v); exceeds(usage.emptyDirs[v.Name], limit) {
			return fmt.Sprintf("Usage of EmptyDir volume %q exceeds the limit %q. ", v.Name, &limit)
		}
		total += usage.emptyDirs[v.Name]
	}
	for _, used := range usage.containers {
		total += used
	}
	if limit := specs.PodStorageLimit(spec); exceeds(total, limit) {
		return fmt.Sprintf("Pod ephemeral local storage usage exceeds the total limit of containers %s. ", &limit)
	}
	for _, c := range spec.Containers {
		if limit := *c.Resources.Limits.StorageEphemeral(); exceeds(usage.containers[c.Name], limit) {
			return fmt.Sprintf("Container %s exceeded its local ephemeral storage limit %q. ", c.Name, &limit)
		}
	}
	return ""
}
