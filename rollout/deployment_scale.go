package rollout

import (
	"cmp"
	"math"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
)

// These annotations on a set hold the Deployment's replicas, and its replicas plus surge, when it last sized the set.
const (
	desiredReplicasAnnotation = "deployment.kubernetes.io/desired-replicas"
	maxReplicasAnnotation     = "deployment.kubernetes.io/max-replicas"
)

func (s *set) intAnnotation(annotation string) (int64, bool) {
	n, err := strconv.ParseInt(s.Annotations[annotation], 10, 64)
	return n, err == nil
}

// isScalingEvent reports whether replicas has changed since some active set was sized.
func (p *deploymentPass) isScalingEvent() bool {
	return slices.ContainsFunc(activeSets(p.sets), func(s *set) bool {
		desired, ok := s.intAnnotation(desiredReplicasAnnotation)
		return ok && desired != p.replicas
	})
}

// scale follows a change of replicas without advancing the rollout. Under Recreate with several active sets it does
// nothing, and the rollout stalls, as in Kubernetes.
func (p *deploymentPass) scale() {
	switch active := activeSets(p.sets); {
	case len(p.sets) == 0:
	case len(active) == 1:
		p.resize(active[0], p.replicas)
	case len(active) == 0:
		p.resize(cmp.Or(p.newSet, p.sets[len(p.sets)-1]), p.replicas)
	case p.newSetIsSaturated():
		p.emptyOldSets()
	case p.d.Spec.Strategy.Type == appsv1.RollingUpdateDeploymentStrategyType:
		p.scaleInProportion(active)
	}
}

func (p *deploymentPass) newSetIsSaturated() bool {
	if p.newSet == nil {
		return false
	}
	desired, ok := p.newSet.intAnnotation(desiredReplicasAnnotation)
	return ok && desired == p.replicas && p.newSet.size() == p.replicas && p.newSet.available() == p.replicas
}

// scaleInProportion spreads a change over the active sets, so that a bad release gains no larger share.
//
// Sets of 8 and 5, sized under a maximum of 13, are now allowed 18: they become
// round(8*18/13) = 11 and round(5*18/13) = 7. What rounding leaves over goes to the largest.
func (p *deploymentPass) scaleInProportion(sets []*set) {
	allowed := int64(0)
	if p.replicas > 0 {
		allowed = p.replicas + p.surge
	}
	delta := allowed - p.total()
	if delta > 0 { // among equals the newer one gains first, and the older one loses first
		slices.Reverse(sets)
	}
	slices.SortStableFunc(sets, func(a, b *set) int { return cmp.Compare(b.size(), a.size()) })

	planned := make([]int64, len(sets))
	left := delta
	for i, s := range sets {
		var change int64
		switch {
		case left == 0:
		case delta > 0:
			change = min(p.proportionalChange(s, allowed), left)
		default:
			change = max(p.proportionalChange(s, allowed), left)
		}
		planned[i] = s.size() + change
		left -= change
	}
	planned[0] = max(planned[0]+left, 0)
	for i, s := range sets {
		p.setReplicas(s, planned[i])
	}
}

// proportionalChange is the change of size that keeps a set's share of the allowed pods as it was when last sized.
func (p *deploymentPass) proportionalChange(s *set, allowed int64) int64 {
	if allowed == 0 {
		return -s.size()
	}
	maxReplicas, ok := s.intAnnotation(maxReplicasAnnotation)
	if !ok || maxReplicas <= 0 {
		maxReplicas = int64(p.found.Replicas)
	}
	if maxReplicas == 0 {
		return 0
	}
	return int64(math.Round(float64(s.size())*float64(allowed)/float64(maxReplicas))) - s.size()
}
