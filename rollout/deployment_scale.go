package rollout

import (
	"cmp"
	"math"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
)

// The stamps: a Deployment's replicas, and those plus its surge, when it last sized a set.
const (
	sizedForAnnotation = "deployment.kubernetes.io/desired-replicas"
	ceilingAnnotation  = "deployment.kubernetes.io/max-replicas"
)

func (s *set) number(annotation string) (int64, bool) {
	n, err := strconv.ParseInt(s.Annotations[annotation], 10, 64)
	return n, err == nil
}

// rescaled reports whether replicas has changed since some live set was sized.
func (p *deploymentPass) rescaled() bool {
	return slices.ContainsFunc(live(p.sets), func(s *set) bool {
		sizedFor, ok := s.number(sizedForAnnotation)
		return ok && sizedFor != p.replicas
	})
}

// scale follows a change of replicas without moving the rollout on. Under
// Recreate with several live sets it does nothing, and the rollout stalls, as in Kubernetes.
func (p *deploymentPass) scale() {
	switch liveSets := live(p.sets); {
	case len(p.sets) == 0:
	case len(liveSets) == 1:
		p.resize(liveSets[0], p.replicas)
	case len(liveSets) == 0:
		p.resize(cmp.Or(p.newSet, p.sets[len(p.sets)-1]), p.replicas)
	case p.newSetIsFull():
		p.emptyOldSets()
	case p.d.Spec.Strategy.Type == appsv1.RollingUpdateDeploymentStrategyType:
		p.scaleInProportion(liveSets)
	}
}

func (p *deploymentPass) newSetIsFull() bool {
	if p.newSet == nil {
		return false
	}
	sizedFor, ok := p.newSet.number(sizedForAnnotation)
	return ok && sizedFor == p.replicas && p.newSet.size() == p.replicas && p.newSet.available() == p.replicas
}

// scaleInProportion spreads a change over the live sets, so that a bad release gains no larger share.
//
// Sets of 8 and 5, sized under a ceiling of 13, are now allowed 18: they become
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

	planned, left := make([]int64, len(sets)), delta
	for i, s := range sets {
		var change int64
		switch {
		case left == 0:
		case delta > 0:
			change = min(p.fairChange(s, allowed), left)
		default:
			change = max(p.fairChange(s, allowed), left)
		}
		planned[i] = s.size() + change
		left -= change
	}
	planned[0] = max(planned[0]+left, 0)
	for i, s := range sets {
		p.stamp(s, planned[i])
	}
}

// fairChange is what keeps a set's share of the allowed pods as it was when it was last sized.
func (p *deploymentPass) fairChange(s *set, allowed int64) int64 {
	if allowed == 0 {
		return -s.size()
	}
	ceiling, ok := s.number(ceilingAnnotation)
	if !ok || ceiling <= 0 {
		ceiling = int64(p.found.Replicas)
	}
	if ceiling == 0 {
		return 0
	}
	return int64(math.Round(float64(s.size())*float64(allowed)/float64(ceiling))) - s.size()
}
