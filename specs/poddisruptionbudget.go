package specs

import (
	"time"

	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// DisruptionBudgets hold nothing back: the API has no evictions.
var DisruptionBudgets = define(
	storedKind(policyv1.SchemeGroupVersion.WithKind("PodDisruptionBudget"), "poddisruptionbudgets", "pdb",
		"Min Available,Max Unavailable"),
	rules[*policyv1.PodDisruptionBudget]{
		validate:   validateDisruptionBudget,
		initStatus: func(b *policyv1.PodDisruptionBudget) { b.Generation = 1 },
		observe:    func(b *policyv1.PodDisruptionBudget) { b.Status.ObservedGeneration = b.Generation },
		row:        disruptionBudgetRow,
	})

func validateDisruptionBudget(budget *policyv1.PodDisruptionBudget) field.ErrorList {
	var c checks
	if budget.Spec.MinAvailable != nil && budget.Spec.MaxUnavailable != nil {
		c.add(field.Forbidden(specPath, "minAvailable and maxUnavailable cannot be both set"))
	}
	c.budgetAmount(specPath.Child("minAvailable"), budget.Spec.MinAvailable)
	c.budgetAmount(specPath.Child("maxUnavailable"), budget.Spec.MaxUnavailable)
	c.labelSelector(specPath.Child("selector"), budget.Spec.Selector)
	return c.errs
}

func (c *checks) budgetAmount(path *field.Path, amount *intstr.IntOrString) {
	if amount == nil {
		return
	}
	n, err := intstr.GetScaledValueFromIntOrPercent(amount, 100, false)
	if err != nil || n < 0 || amount.Type == intstr.String && n > 100 {
		c.add(field.Invalid(path, amount.String(), "must be a number of pods, or from 0% to 100%"))
	}
}

func disruptionBudgetRow(b *policyv1.PodDisruptionBudget, now time.Time) []string {
	cell := func(amount *intstr.IntOrString) string {
		if amount == nil {
			return "N/A"
		}
		return amount.String()
	}
	return storedRow(b.ObjectMeta, now, cell(b.Spec.MinAvailable), cell(b.Spec.MaxUnavailable))
}
