package specs

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// PodResources returns the CPU and memory of a whole pod. It has a limit only where each of its containers has one.
func PodResources(spec *corev1.PodSpec) corev1.ResourceRequirements {
	total := corev1.ResourceRequirements{Requests: corev1.ResourceList{}, Limits: corev1.ResourceList{}}
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
		request := func(c corev1.Container) resource.Quantity { return c.Resources.Requests[name] }
		limit := func(c corev1.Container) resource.Quantity { return c.Resources.Limits[name] }
		total.Requests[name], _ = peak(spec, request)
		if amount, everywhere := peak(spec, limit); everywhere {
			total.Limits[name] = amount
		}
	}
	return total
}

// PodStorageLimit returns the ephemeral-storage limit of a whole pod, or 0 if it has none. As under the kubelet,
// it has one as soon as any of its containers does.
func PodStorageLimit(spec *corev1.PodSpec) resource.Quantity {
	limit, _ := peak(spec, func(c corev1.Container) resource.Quantity { return *c.Resources.Limits.StorageEphemeral() })
	return limit
}

// peak returns the most that the containers which run at one time add up to, and whether each has an amount.
func peak(spec *corev1.PodSpec, amountOf func(corev1.Container) resource.Quantity) (most resource.Quantity, all bool) {
	all = true
	var lasting resource.Quantity
	add := func(c corev1.Container, lasts bool) {
		amount := amountOf(c).DeepCopy()
		all = all && !amount.IsZero()
		amount.Add(lasting)
		if amount.Cmp(most) > 0 {
			most = amount
		}
		if lasts {
			lasting = amount
		}
	}
	for _, c := range spec.InitContainers {
		add(c, IsSidecar(&c))
	}
	for _, c := range spec.Containers {
		add(c, true)
	}
	return most, all
}
