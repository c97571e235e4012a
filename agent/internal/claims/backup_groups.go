package claims

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"berth/specs"
)

// maxOwnerDepth ends a walk through owner references that form a cycle.
const maxOwnerDepth = 8

// groupByWorkload divides claims into sorted groups that must be copied at one moment: those that one workload
// writes to, or that share a folder, are in the same.
func (c *Controller) groupByWorkload(claims []owner) (groups [][]owner) {
	slices.SortFunc(claims, func(a, b owner) int { return a.claim().Compare(b.claim()) })
	sets := disjointSets{}
	byFolder := map[string]specs.Key{}
	for _, o := range claims {
		if other, shared := byFolder[c.path(o)]; shared {
			sets.join(o.claim(), other)
		}
		byFolder[c.path(o)] = o.claim()
	}
	for obj := range c.podsAndWorkloads {
		for _, claim := range claimsWrittenBy(obj) {
			sets.join(claim, c.topOwnerOf(obj))
		}
	}
	indexes := map[specs.Key]int{}
	for _, o := range claims {
		set := sets.find(o.claim())
		if _, ok := indexes[set]; !ok {
			indexes[set] = len(groups)
			groups = append(groups, nil)
		}
		groups[indexes[set]] = append(groups[indexes[set]], o)
	}
	return groups
}

func (c *Controller) podsAndWorkloads(yield func(specs.Object) bool) {
	for _, kind := range specs.Kinds() {
		if !kind.HasPodSpec() {
			continue
		}
		records, _ := c.store.List(kind, "")
		for _, record := range records {
			if !yield(record.Object) {
				return
			}
		}
	}
}

// claimsWrittenBy takes a pod or a workload. A template counts, since its pod may run between two copies.
func claimsWrittenBy(obj specs.Object) []specs.Key {
	pod, isPod := obj.(*corev1.Pod)
	if !isPod {
		template, ok := specs.PodTemplateOf(obj)
		if !ok || template == nil {
			return nil
		}
		pod = &corev1.Pod{Spec: template.Spec}
		pod.Namespace = obj.GetNamespace()
	}
	return specs.WrittenClaimsOf(pod)
}

func (c *Controller) topOwnerOf(obj specs.Object) specs.Key {
	for range maxOwnerDepth {
		key, _, owned := specs.OwnerOf(obj)
		record, exists := c.store.Get(key)
		if !owned || !exists {
			break
		}
		obj = record.Object
	}
	return specs.KeyOf(obj)
}

// disjointSets is a union-find. It maps a key to another of its set, except for the one that stands for the set.
type disjointSets map[specs.Key]specs.Key

func (s disjointSets) find(key specs.Key) specs.Key {
	parent, ok := s[key]
	if !ok {
		return key
	}
	s[key] = s.find(parent)
	return s[key]
}

func (s disjointSets) join(a, b specs.Key) {
	if a, b := s.find(a), s.find(b); a != b {
		s[a] = b
	}
}
