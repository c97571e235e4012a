package kruise

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// IsAlpha reports whether a set has the shape of v1alpha1.
func (s *CloneSet) IsAlpha() bool { return s.APIVersion == Group+"/"+V1Alpha1 }

// Rolling returns a set's policy and its rolling update parameters, in either version. The pointer leads into the set.
// It is nil for the strategy OnDelete without a rollingUpdate.
func (s *CloneSet) Rolling() (Policy, *Pace) {
	switch strategy := &s.Spec.UpdateStrategy; {
	case s.IsAlpha():
		return Policy(strategy.Type), &strategy.Pace
	case strategy.RollingUpdate == nil:
		return ReCreate, nil
	default:
		return strategy.RollingUpdate.PodUpdatePolicy, &strategy.RollingUpdate.Pace
	}
}

// In returns a copy of a set in a version. Fields that this version lacks have no effect, and are left out.
func (s *CloneSet) In(version string) *CloneSet {
	converted := s.DeepCopy()
	policy, params := converted.Rolling()
	strategy := UpdateStrategy{Type: RollingUpdateType}
	scale := &converted.Spec.ScaleStrategy
	if version == V1Alpha1 {
		scale.EnablePVCReuse = false
		scale.ExcludePreparingDelete = false
		strategy.Type = string(policy)
		if params != nil {
			strategy.Pace = *params
		}
	} else {
		scale.DisablePVCReuse = false
		if params != nil {
			strategy.RollingUpdate = &RollingUpdate{PodUpdatePolicy: policy, Pace: *params}
		}
	}
	if s.Spec.UpdateStrategy.Type == OnDeleteType {
		strategy.Type = OnDeleteType
	}
	converted.APIVersion = Group + "/" + version
	converted.Spec.UpdateStrategy = strategy
	return converted
}

// DeepCopyObject implements runtime.Object.
func (s *CloneSet) DeepCopyObject() runtime.Object { return s.DeepCopy() }

// DeepCopy returns a copy that shares nothing with s, except for the fields that validation refuses.
func (s *CloneSet) DeepCopy() *CloneSet {
	c := *s
	s.DeepCopyInto(&c.ObjectMeta)
	spec := &c.Spec
	s.Spec.Template.DeepCopyInto(&spec.Template)
	spec.Selector = spec.Selector.DeepCopy()
	spec.ScaleStrategy.PodsToDelete = slices.Clone(spec.ScaleStrategy.PodsToDelete)
	c.Status.Conditions = slices.Clone(c.Status.Conditions)
	detach(&spec.Replicas, &spec.RevisionHistoryLimit, &spec.ProgressDeadlineSeconds, &c.Status.CollisionCount)
	detach(&spec.ScaleStrategy.MaxUnavailable)
	detach(&spec.UpdateStrategy.RollingUpdate)
	if _, params := c.Rolling(); params != nil {
		detach(&params.Partition, &params.MaxUnavailable, &params.MaxSurge)
	}
	return &c
}

// detach points each pointer at a copy of its value.
func detach[T int32 | intstr.IntOrString | RollingUpdate](pointers ...**T) {
	for _, p := range pointers {
		if *p != nil {
			*p = new(**p)
		}
	}
}
