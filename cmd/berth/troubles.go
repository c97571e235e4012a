package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"berth/rollout"
	"berth/specs"
)

// within reports whether something has just happened. What lies far ahead is from before a
// boot that set the clock back.
func within(span time.Duration, t metav1.Time) bool { return time.Since(t.Time).Abs() < span }

// trouble is something that a person should see to.
type trouble struct{ subject, text string }

// troubles returns what is wrong now, the node's own first, and a table of its earlier warnings.
func (v *survey) troubles() (now []trouble, earlier [][]string) {
	if fault := nodeFault(v.node); fault != nil {
		now = append(now, trouble{fault.Reason, "pods keep running, but none can start or stop: " + oneLine(fault.Message)})
	}
	shown := map[string]bool{} // by reason
	for _, c := range v.node.Status.Conditions {
		if c.Type == corev1.NodeReady || c.Status != corev1.ConditionTrue {
			continue
		}
		shown[c.Reason] = true
		for message := range strings.Lines(c.Message) {
			now = append(now, trouble{c.Reason, oneLine(message)})
		}
	}
	earlier = [][]string{{"EARLIER", "REASON", "MESSAGE"}}
	for _, obj := range slices.Backward(v.objects[specs.Events]) {
		if e := obj.(*corev1.Event); e.InvolvedObject.Kind == "Node" && e.Type == corev1.EventTypeWarning && !shown[e.Reason] {
			shown[e.Reason] = true
			earlier = append(earlier, []string{specs.Age(e.LastTimestamp, time.Now()) + " ago", e.Reason, oneLine(e.Message)})
		}
	}
	for _, obj := range slices.Concat(v.tops, v.objects[specs.Services], v.objects[specs.Claims]) {
		for _, text := range v.troublesOf(obj) {
			now = append(now, trouble{shortRef(obj) + namespaceOption(obj), text})
		}
	}
	for _, o := range findOutdated(v.images, v.objects) {
		now = append(now, trouble{shortRef(o.obj) + namespaceOption(o.obj), o.problem()})
	}
	return now, earlier
}

func (v *survey) troublesOf(obj specs.Object) (texts []string) {
	switch obj := obj.(type) {
	case *corev1.Service:
		for _, c := range obj.Status.Conditions {
			if c.Status == metav1.ConditionFalse {
				texts = append(texts, "pending: "+c.Message)
			}
		}
		selected := func(pod specs.Object) bool {
			return pod.GetNamespace() == obj.Namespace && labels.SelectorFromSet(obj.Spec.Selector).Matches(labels.Set(pod.GetLabels()))
		}
		if len(obj.Spec.Selector) > 0 && !slices.ContainsFunc(v.objects[specs.Pods], selected) {
			texts = append(texts, "no pod has its labels, "+labels.FormatLabels(obj.Spec.Selector))
		}
	case *corev1.PersistentVolumeClaim:
		texts = claimView{v.node, v.objects[specs.Volumes], v.objects[specs.Pods]}.problems(obj)
	default:
		if _, _, err := rollout.Progress(obj, 0); err != nil && specs.KindOf(obj) != specs.Pods {
			texts = append(texts, err.Error())
		}
		if a := obstacle(obj); a != nil {
			texts = append(texts, a.summary())
		}
		texts = append(texts, v.podTrouble(obj)...)
	}
	return texts
}

// podTrouble tells of the worst of a workload's pods. One that has only just been made is given time.
func (v *survey) podTrouble(obj specs.Object) []string {
	var ailments []*ailment
	for _, pod := range v.pods[specs.KeyOf(obj)] {
		if a := podAilment(pod); a != nil && (a.grave || !within(slowStart, pod.CreationTimestamp)) {
			ailments = append(ailments, a)
		}
	}
	a := worst(ailments)
	if a == nil {
		return nil
	}
	a.probe = failedProbe(v.objects[specs.Events], a.obj)
	switch {
	case a.obj == obj:
		return []string{a.summary()}
	case len(ailments) > 1:
		return []string{fmt.Sprintf("%s and %d more: %s", specs.Ref(a.obj), len(ailments)-1, a.summary())}
	}
	return []string{specs.Ref(a.obj) + ": " + a.summary()}
}
