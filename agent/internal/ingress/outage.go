package ingress

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"berth/agent/internal/ingress/route"
	"berth/agent/traffic"
	"berth/specs"
)

// outage follows a backend through the loss of its last pod. Its requests may wait while that pod stops, and for a
// while after that. Later they are refused at once, so that a pod which never gets ready holds nobody up for long.
type outage struct {
	// active says that it has a pod that serves, or one that has served and is being stopped.
	active bool
	// until is when the waiting ends, once it is not active.
	until time.Time
}

func (o outage) next(b traffic.Backend, wait time.Duration) outage {
	switch {
	case len(b.Targets) > 0, o.active && b.Leaving:
		return outage{active: true}
	case o.active:
		return outage{until: time.Now().Add(wait)}
	}
	return o
}

// left reports whether requests may wait now, and when to ask again.
func (o outage) left(b traffic.Backend) (recheck time.Duration, within bool) {
	if o.active {
		return time.Minute, len(b.Targets) == 0
	}
	recheck = time.Until(o.until)
	return recheck, recheck > 0
}

// expectsPod reports whether a backend's Service is due to have a pod again: one that it has is restarted, or a
// workload wants one that it selects. After a scale to zero or a deletion, it is not.
func (c *Controller) expectsPod(key route.Backend, b traffic.Backend) bool {
	if slices.ContainsFunc(b.Pods, c.isRestarted) {
		return true
	}
	service, exists := c.store.Get(serviceOf(key))
	if !exists || len(service.Object.(*corev1.Service).Spec.Selector) == 0 {
		return false
	}
	selector := labels.ValidatedSetSelector(service.Object.(*corev1.Service).Spec.Selector)
	for _, kind := range specs.KindsWith((*specs.Kind).HasPodTemplate) {
		workloads, _ := c.store.List(kind, key.Namespace)
		for _, record := range workloads {
			template, ok := specs.PodTemplateOf(record.Object)
			wantsPods := specs.PodCountsOf(record.Object).Desired > 0 && record.Object.GetDeletionTimestamp() == nil
			if ok && wantsPods && !kind.RunsOnce() && selector.Matches(labels.Set(template.Labels)) {
				return true
			}
		}
	}
	return false
}

// isRestarted reads the store, since the router's copy of a pod may be older than its deletion.
func (c *Controller) isRestarted(p *corev1.Pod) bool {
	record, exists := c.store.Get(specs.KeyOf(p))
	if !exists {
		return false
	}
	stored := record.Object.(*corev1.Pod)
	return stored.DeletionTimestamp == nil && !specs.IsTerminal(stored)
}
