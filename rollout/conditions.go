package rollout

import (
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/specs"
)

// progressing has the same name in every kind.
const progressing = appsv1.DeploymentProgressing

// conditionState is a condition's status and reason, which always go together.
type conditionState struct {
	status corev1.ConditionStatus
	reason string
}

// progressTimedOut is the Progressing condition of any workload that has missed its progress deadline.
var progressTimedOut = conditionState{corev1.ConditionFalse, "ProgressDeadlineExceeded"}

// conditionOf returns a workload's condition of a type. Both results are empty if it has none.
func conditionOf[Type ~string](workload specs.Object, kind Type) (v conditionState, message string) {
	c := specs.ConditionOf(workload, string(kind))
	return conditionState{corev1.ConditionStatus(c.Status), c.Reason}, c.Message
}

// setCondition reports whether it has changed anything.
func setCondition[Type ~string](
	workload specs.Object, kind Type, v conditionState, message string, now specs.Now,
) bool {
	c := metav1.Condition{
		Type: string(kind), Status: metav1.ConditionStatus(v.status), Reason: v.reason, Message: message,
	}
	return specs.SetCondition(workload, c, now.Timestamp())
}

// showHeldCondition is a controller's showHold.
func showHeldCondition(workload specs.Object) {
	setCondition(workload, HeldReason, conditionState{corev1.ConditionTrue, "StoreBehind"}, heldMessage, specs.Now{})
}

// heldError is the error of Progress for a workload that is held. A new spec, which no pass has seen, has released it.
func heldError(workload specs.Object, observedGeneration int64) error {
	if v, _ := conditionOf(workload, HeldReason); v.reason == "" || observedGeneration != workload.GetGeneration() {
		return nil
	}
	return fmt.Errorf("%s %q is held. %s", specs.KindOf(workload).Singular(), workload.GetName(), heldMessage)
}
