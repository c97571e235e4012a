package describe

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/cmd/berth/internal/diagnose"
	"berth/cmd/berth/internal/human"
	"berth/rollout"
	"berth/specs"
)

// generic describes an object of any kind by its abilities.
func (w writer) generic(obj specs.Object, dependents []specs.Object) {
	template, isWorkload := specs.PodTemplateOf(obj)
	if !isWorkload {
		w.columns(obj)
		if len(specs.ConditionsOf(obj)) > 0 {
			w.conditions(obj, "Type", "Status", "Reason", "Message")
		}
		return
	}
	w.columns(obj, "Containers", "Images", "Selector") // shown by the template and the metadata
	if owned := rollout.OwnedKind(obj); owned == specs.Pods {
		w.podCounts(dependents)
	} else if owned != nil {
		w.list(owned.Kind+"s", names(dependents))
	}
	w.template(template)
	w.conditions(obj, "Type", "Status", "Reason", "Message")
}

func names(objects []specs.Object) (all []string) {
	for _, obj := range objects {
		all = append(all, obj.GetName())
	}
	return all
}

func (w writer) metadata(obj specs.Object) {
	w.field("Name", obj.GetName())
	w.optional("Namespace", obj.GetNamespace())
	w.time("CreationTimestamp", obj.GetCreationTimestamp())
	w.pairs("Labels", "=", obj.GetLabels())
	w.pairs("Annotations", ": ", obj.GetAnnotations())
	if owner := metav1.GetControllerOf(obj); owner != nil {
		w.field("Controlled By", owner.Kind+"/"+owner.Name)
	}
	if specs.KindOf(obj).HasSelector() {
		w.field("Selector", specs.SelectorOf(obj).String())
	}
}

// columns writes as fields what "get -o wide" shows of an object, except for its name, its age and those to skip.
func (w writer) columns(obj specs.Object, skip ...string) {
	for i, cell := range specs.Row(obj, time.Now()) {
		name := specs.KindOf(obj).Columns[i].Name
		if name != "Name" && name != "Age" && !slices.Contains(skip, name) {
			w.field(name, cell)
		}
	}
}

// conditions writes a table of an object's conditions. The header is the first few of Type, Status, Reason and Message.
func (w writer) conditions(obj specs.Object, header ...string) {
	var rows [][]string
	for _, c := range specs.ConditionsOf(obj) {
		message, _ := rollout.SplitLog(c.Message)
		row := []string{c.Type, string(c.Status), c.Reason, message}
		rows = append(rows, row[:len(header)])
	}
	w.table("Conditions", header, rows)
	w.rollback(obj)
}

// rollback says why a workload was rolled back, if it was.
func (w writer) rollback(obj specs.Object) {
	cause, log := rollout.SplitLog(specs.ConditionOf(obj, specs.RolledBackCondition).Message)
	w.optional("Rollback", cause)
	if log != "" {
		w.list("Last Log Lines", diagnose.LogLines(log))
	}
}

func (w writer) podCounts(pods []specs.Object) {
	phases := map[corev1.PodPhase]int{}
	for _, pod := range pods {
		phases[pod.(*corev1.Pod).Status.Phase]++
	}
	w.field("Pods Status", fmt.Sprintf("%d Running / %d Waiting / %d Succeeded / %d Failed",
		phases[corev1.PodRunning], phases[corev1.PodPending], phases[corev1.PodSucceeded], phases[corev1.PodFailed]))
}

func (w writer) events(events []specs.Object) {
	var rows [][]string
	for _, obj := range events {
		e := obj.(*corev1.Event)
		rows = append(rows, []string{e.Type, e.Reason, human.LastSeen(e), e.Source.Component, e.Message})
	}
	w.table("Events", []string{"Type", "Reason", "Age", "From", "Message"}, rows)
}
