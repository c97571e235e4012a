package specs

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation/field"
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

func (c *checks) resources(path *field.Path, r corev1.ResourceRequirements) {
	for side, amounts := range []corev1.ResourceList{r.Limits, r.Requests} {
		for _, name := range slices.Sorted(maps.Keys(amounts)) {
			amount := amounts[name]
			path := path.Child([]string{"limits", "requests"}[side]).Key(string(name))
			limit, limited := r.Limits[name]
			known := name == corev1.ResourceCPU || name == corev1.ResourceMemory ||
				name == corev1.ResourceEphemeralStorage
			switch {
			case amount.Sign() < 0:
				c.add(field.Invalid(path, amount.String(), "must be 0 or more"))
			case known && limited && amount.Cmp(limit) > 0:
				c.add(field.Invalid(path, amount.String(), "must be at most the limit, "+limit.String()))
			case known || amount.IsZero() || side == 1 && limited: // the last case has been reported for the limit
			case strings.Contains(string(name), "/") || strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix):
				c.add(field.Forbidden(path, "nothing here hands out this resource; "+
					"give the container its device as a hostPath volume, or by a runtimeClassName"))
			default:
				c.add(field.NotSupported(path, name, []string{"cpu", "memory", "ephemeral-storage"}))
			}
		}
	}
}

// QOSClass returns a pod's quality of service class. The pod must have been defaulted.
func QOSClass(spec *corev1.PodSpec) corev1.PodQOSClass {
	some := false
	guaranteed := true
	for c := range AllContainers(spec) {
		for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
			request, limit := c.Resources.Requests[name], c.Resources.Limits[name]
			some = some || request.Sign() > 0 || limit.Sign() > 0
			guaranteed = guaranteed && limit.Sign() > 0 && request.Cmp(limit) == 0
		}
	}
	switch {
	case guaranteed:
		return corev1.PodQOSGuaranteed
	case some:
		return corev1.PodQOSBurstable
	}
	return corev1.PodQOSBestEffort
}
