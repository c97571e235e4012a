package status

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"berth/cmd/berth/internal/diagnose"
	"berth/cmd/berth/internal/human"
	"berth/cmd/berth/internal/workload"
	"berth/rollout"
	"berth/specs"
)

// Problem is something that an operator should fix.
type Problem struct{ Subject, Text string }

// Problems returns what is wrong now, the node's own problems first.
func (s *Snapshot) Problems() []Problem {
	problems := s.nodeProblems()
	add := func(obj specs.Object, texts ...string) {
		for _, text := range texts {
			problems = append(problems, Problem{human.NamespacedRef(obj), text})
		}
	}
	for _, tree := range s.trees {
		add(tree.Root, rolloutProblems(tree.Root)...)
		add(tree.Root, jobProblems(tree)...)
		add(tree.Root, s.podProblems(tree)...)
	}
	for _, service := range s.services {
		add(service, s.serviceProblems(service.(*corev1.Service))...)
	}
	storage := diagnose.Storage{Node: s.node, Volumes: s.volumes, Pods: s.pods, Events: s.events}
	for _, claim := range s.claims {
		add(claim, storage.Problems(claim.(*corev1.PersistentVolumeClaim))...)
	}
	for _, outdated := range diagnose.FindOutdated(s.images, s.trees) {
		add(outdated.Object, outdated.Message())
	}
	return problems
}

func (s *Snapshot) nodeProblems() (problems []Problem) {
	if fault := diagnose.NodeFault(s.node); fault != nil {
		text := "pods keep running, but none can start or stop: " + human.OneLine(fault.Message)
		problems = append(problems, Problem{fault.Reason, text})
	}
	for _, c := range s.problemConditions() {
		for message := range strings.Lines(c.Message) {
			problems = append(problems, Problem{c.Reason, human.OneLine(message)})
		}
	}
	return problems
}

// problemConditions returns the node's conditions that are true, other than Ready.
func (s *Snapshot) problemConditions() []corev1.NodeCondition {
	return slices.DeleteFunc(slices.Clone(s.node.Status.Conditions), func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady || c.Status != corev1.ConditionTrue
	})
}

// earlierRows is a table of the node's latest warning for each reason that is not a problem now.
func (s *Snapshot) earlierRows() [][]string {
	shown := map[string]bool{} // by reason
	for _, c := range s.problemConditions() {
		shown[c.Reason] = true
	}
	rows := [][]string{{"EARLIER", "REASON", "MESSAGE"}}
	for _, obj := range slices.Backward(s.events) {
		e := obj.(*corev1.Event)
		if e.InvolvedObject.Kind == "Node" && e.Type == corev1.EventTypeWarning && !shown[e.Reason] {
			shown[e.Reason] = true
			age := specs.Age(e.LastTimestamp, time.Now())
			rows = append(rows, []string{age + " ago", e.Reason, human.OneLine(e.Message)})
		}
	}
	return rows
}

func (s *Snapshot) serviceProblems(service *corev1.Service) (texts []string) {
	for _, c := range service.Status.Conditions {
		if c.Status == metav1.ConditionFalse {
			texts = append(texts, "pending: "+c.Message)
		}
	}
	selector := labels.SelectorFromSet(service.Spec.Selector)
	selected := func(pod specs.Object) bool {
		return pod.GetNamespace() == service.Namespace && selector.Matches(labels.Set(pod.GetLabels()))
	}
	if len(service.Spec.Selector) > 0 && !slices.ContainsFunc(s.pods, selected) {
		texts = append(texts, "no pod has its labels, "+labels.FormatLabels(service.Spec.Selector))
	}
	return texts
}

func rolloutProblems(obj specs.Object) (texts []string) {
	kind := specs.KindOf(obj)
	if _, _, err := rollout.Progress(obj, 0); err != nil && kind.HasPodTemplate() && kind != specs.Jobs {
		texts = append(texts, err.Error())
	}
	if problem := diagnose.Blocked(obj); problem != nil {
		texts = append(texts, problem.Summary())
	}
	return texts
}

// podProblems reports the worst of a workload's pods. A pod that has only just been created is given time.
func (s *Snapshot) podProblems(tree *workload.Tree) []string {
	var problems []*diagnose.Problem
	for _, pod := range tree.Pods {
		if workload.IsFinished(pod) {
			continue
		}
		p := diagnose.Pod(pod)
		if p != nil && (p.Severe || !within(diagnose.SlowStart, pod.CreationTimestamp)) {
			problems = append(problems, p)
		}
	}
	worst := diagnose.Worst(problems)
	if worst == nil {
		return nil
	}
	worst.AddProbeFailure(s.events)
	switch {
	case worst.Object == tree.Root:
		return []string{worst.Summary()}
	case len(problems) > 1:
		return []string{fmt.Sprintf("%s and %d more: %s", specs.Ref(worst.Object), len(problems)-1, worst.Summary())}
	}
	return []string{specs.Ref(worst.Object) + ": " + worst.Summary()}
}

// within reports whether something has just happened. A time far in the future is from before a
// boot that set the clock back.
func within(span time.Duration, t metav1.Time) bool { return time.Since(t.Time).Abs() < span }
