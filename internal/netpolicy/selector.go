package netpolicy

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// Namespaces has the labels of namespaces by their names. A namespace always has the label
// kubernetes.io/metadata.name, even if it is not listed.
type Namespaces map[string]labels.Set

func (n Namespaces) labelsOf(name string) labels.Set {
	return labels.Merge(n[name], labels.Set{corev1.LabelMetadataName: name})
}

// selector picks pods by their labels and their namespace.
type selector struct {
	namespace  string // empty for any
	namespaces labels.Selector
	pods       labels.Selector
	required   labels.Set // some labels that each of its pods has
}

// newSelector picks pods in the policy's own namespace, unless it is given a selector of namespaces.
func newSelector(own string, namespaces, pods *metav1.LabelSelector) selector {
	pods = cmp.Or(pods, &metav1.LabelSelector{})
	s := selector{namespace: own, namespaces: labels.Everything(), pods: parse(pods), required: pods.MatchLabels}
	if namespaces != nil {
		s.namespace = namespaces.MatchLabels[corev1.LabelMetadataName]
		s.namespaces = parse(namespaces)
	}
	return s
}

func parse(s *metav1.LabelSelector) labels.Selector {
	if len(s.MatchExpressions) == 0 {
		return labels.SelectorFromValidatedSet(s.MatchLabels)
	}
	parsed, err := metav1.LabelSelectorAsSelector(s)
	if err != nil { // validation has refused it
		return labels.Nothing()
	}
	return parsed
}

// String ends each part with a semicolon, which no valid name or label has.
func (s selector) String() string {
	return s.namespace + ";" + s.namespaces.String() + ";" + s.pods.String() + ";"
}

func (s selector) matches(pod *corev1.Pod, namespace labels.Set) bool {
	return (s.namespace == "" || s.namespace == pod.Namespace) &&
		s.namespaces.Matches(namespace) && s.pods.Matches(labels.Set(pod.Labels))
}

// selectorIndex has each selector under its namespace and one label that it requires, where it has those. So a pod is
// not compared with the selectors of other applications.
type selectorIndex map[indexKey][]setSelector

type indexKey struct{ namespace, label, value string }

// setSelector puts the pods that it picks into a set.
type setSelector struct {
	selector
	set string
}

// add files a selector under the label that has the fewest so far: charts share labels such as managed-by.
func (index selectorIndex) add(s selector, set string) {
	best := indexKey{namespace: s.namespace}
	for i, label := range slices.Sorted(maps.Keys(s.required)) {
		key := indexKey{s.namespace, label, s.required[label]}
		if i == 0 || len(index[key]) < len(index[best]) {
			best = key
		}
	}
	index[best] = append(index[best], setSelector{s, set})
}

// candidates returns the selectors that may match a pod.
func (index selectorIndex) candidates(pod *corev1.Pod) (found []setSelector) {
	for _, namespace := range []string{pod.Namespace, ""} {
		found = append(found, index[indexKey{namespace: namespace}]...)
		for label, value := range pod.Labels {
			found = append(found, index[indexKey{namespace, label, value}]...)
		}
	}
	return found
}
