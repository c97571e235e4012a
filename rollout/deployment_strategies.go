package rollout

import (
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"berth/specs"
)

// rollingUpdate takes one step: it scales the new set up within the surge, or else scales the old sets down as
// far as availability allows.
func (p *deploymentPass) rollingUpdate() error {
	if p.newSet == nil {
		if err := p.createNewSet(p.maxNewSize(0)); err != nil {
			return err
		}
	}
	if p.resize(p.newSet, p.maxNewSize(p.newSet.size())) || p.shrinkOldSets() {
		return nil
	}
	p.trimHistoryIfComplete()
	return nil
}

// maxNewSize is the size that a new set of the given size may grow to. Terminating pods are not counted, so more than
// replicas+surge pods can exist for a while.
func (p *deploymentPass) maxNewSize(size int64) int64 {
	return min(p.replicas, size+max(0, p.replicas+p.surge-p.total()))
}

// shrinkOldSets cuts unhealthy pods first and then healthy ones, oldest set first.
//
// Take 10 replicas with a surge of 3 and 2 unavailable, so that 8 must stay
// available. The old set has 8 pods, 6 of them available, and the new set has 5,
// 4 of them available. The budget is 13-8-1 = 4, which covers the 2 unhealthy old
// pods. Then 10 pods are available, so 2 healthy ones go as well.
func (p *deploymentPass) shrinkOldSets() (changed bool) {
	old := activeSets(p.oldSets())
	mustStay := p.replicas - p.unavailable
	// New pods that are not available yet may never be, so they allow no old pod to go.
	budget := p.total() - mustStay - (p.newSet.size() - p.newSet.available())
	if budget <= 0 {
		return false
	}
	for _, s := range old {
		if budget == 0 {
			break
		}
		if s.available() > s.size() { // its status lags behind an earlier cut
			return changed
		}
		cut := min(budget, s.size()-s.available())
		changed = p.resize(s, s.size()-cut) || changed
		budget -= cut
	}
	spare := p.newSet.available() + sum(old, (*set).available) - mustStay
	for _, s := range old {
		cut := min(max(spare, 0), s.size())
		changed = p.resize(s, s.size()-cut) || changed
		spare -= cut
	}
	return changed
}

// recreate empties the old sets, and fills the new one once no old pod can be running.
func (p *deploymentPass) recreate() error {
	if p.emptyOldSets() || slices.ContainsFunc(p.oldSets(), p.mayStillRun) {
		return nil
	}
	if p.newSet == nil {
		if err := p.createNewSet(p.replicas); err != nil {
			return err
		}
	}
	p.resize(p.newSet, p.replicas)
	p.trimHistoryIfComplete()
	return nil
}

func (p *deploymentPass) emptyOldSets() (changed bool) {
	for _, s := range p.oldSets() {
		changed = p.resize(s, 0) || changed
	}
	return changed
}

// mayStillRun reports whether an old set has a pod that Recreate must wait for.
// Only Failed and Succeeded prove that a pod's processes are gone, and they
// prove it whether or not its clean-up ever finishes.
func (p *deploymentPass) mayStillRun(s *set) bool {
	selector := specs.SelectorOf(p.d)
	return s.Status.Replicas > 0 || slices.ContainsFunc(podsIn(p.view.Owned(s.UID)), func(pod Pod) bool {
		return !specs.IsTerminal(pod.Pod) && selector.Matches(labels.Set(pod.Labels))
	})
}

// mayUnblockRecreate reports whether a pod's change must wake its set's Deployment directly. Recreate waits for pods
// that may be missing from every set's status.
func mayUnblockRecreate(before, after specs.Object) bool {
	was, ok := before.(*corev1.Pod)
	if !ok {
		return false
	}
	is, ok := after.(*corev1.Pod)
	return !ok || specs.IsTerminal(is) ||
		!maps.Equal(was.Labels, is.Labels) || len(was.OwnerReferences) != len(is.OwnerReferences)
}

func describeDeploymentUpdate(workload specs.Object, _ *corev1.PodTemplateSpec) string {
	if workload.(*appsv1.Deployment).Spec.Strategy.Type == appsv1.RecreateDeploymentStrategyType {
		return "replaced, all stopping before any starts"
	}
	return "replaced by a rolling update"
}
