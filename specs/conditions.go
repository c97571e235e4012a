package specs

import (
	"reflect"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Each kind has a Go type of its own for its conditions, with the same fields. These functions take any of them.

// RolledBackCondition is on a workload from an automatic rollback until its next change.
const RolledBackCondition = "RolledBack"

func conditionList(obj Object) reflect.Value {
	status := structField(obj, "Status")
	if !status.IsValid() {
		return status
	}
	return status.FieldByName("Conditions")
}

// ConditionsOf returns the conditions in an object's status, without their times.
func ConditionsOf(obj Object) (conditions []metav1.Condition) {
	list := conditionList(obj)
	if !list.IsValid() {
		return nil
	}
	for _, c := range list.Seq2() {
		text := func(name string) string { return reflect.Indirect(c).FieldByName(name).String() }
		conditions = append(conditions, metav1.Condition{
			Type:    text("Type"),
			Status:  metav1.ConditionStatus(text("Status")),
			Reason:  text("Reason"),
			Message: text("Message"),
		})
	}
	return conditions
}

func findCondition(obj Object, conditionType string) (index int, found metav1.Condition) {
	conditions := ConditionsOf(obj)
	index = slices.IndexFunc(conditions, func(c metav1.Condition) bool { return c.Type == conditionType })
	if index >= 0 {
		found = conditions[index]
	}
	return index, found
}

// ConditionOf returns an object's condition of a type, without its times. It is empty if there is none.
func ConditionOf(obj Object, conditionType string) metav1.Condition {
	_, found := findCondition(obj, conditionType)
	return found
}

// SetCondition adds a condition to a workload or changes it in place, and reports whether it differed.
// The time of transition moves only with the condition's status.
func SetCondition(workload Object, c metav1.Condition, now metav1.Time) (changed bool) {
	i, old := findCondition(workload, c.Type)
	if old == c {
		return false
	}
	list := conditionList(workload)
	if i < 0 {
		i = list.Len()
		list.Set(reflect.Append(list, reflect.Zero(list.Type().Elem())))
	}
	field := list.Index(i).FieldByName
	field("Type").SetString(c.Type)
	field("Status").SetString(string(c.Status))
	field("Reason").SetString(c.Reason)
	field("Message").SetString(c.Message)
	if old.Status != c.Status {
		field("LastTransitionTime").Set(reflect.ValueOf(now))
	}
	if updated := field("LastUpdateTime"); updated.IsValid() {
		updated.Set(reflect.ValueOf(now))
	}
	return true
}

// SetConditionMessage rewords a condition that a workload has, in place. Its times stay.
func SetConditionMessage(workload Object, conditionType, message string) {
	if i, _ := findCondition(workload, conditionType); i >= 0 {
		conditionList(workload).Index(i).FieldByName("Message").SetString(message)
	}
}

// RemoveCondition takes the condition of a type off a workload, in place.
func RemoveCondition(workload Object, conditionType string) {
	if i, _ := findCondition(workload, conditionType); i >= 0 {
		list := conditionList(workload)
		list.Set(reflect.AppendSlice(list.Slice(0, i), list.Slice(i+1, list.Len())))
	}
}

// progressMilestone is the milestone of a workload with rollouts.
func progressMilestone[T Object](workload T) string {
	return ConditionOf(workload, string(appsv1.DeploymentProgressing)).Reason
}
