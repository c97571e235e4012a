package api

import (
	"net/http"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// isDryRun is for a write that does not go through transact. As there, a DELETE may ask for one in its body.
func (c call) isDryRun() (bool, error) {
	values := c.URL.Query()["dryRun"]
	if c.Method == http.MethodDelete {
		options, err := c.deleteOptions()
		if err != nil {
			return false, err
		}
		values = append(values, options.DryRun...)
	}
	if slices.ContainsFunc(values, func(value string) bool { return value != metav1.DryRunAll }) {
		return false, apierrors.NewBadRequest(`dryRun must be "All"`)
	}
	return len(values) > 0, nil
}

// refuseDryRun is for a write that cannot be rehearsed.
func (c call) refuseDryRun(message string) error {
	dryRun, err := c.isDryRun()
	if dryRun {
		return apierrors.NewBadRequest(message)
	}
	return err
}
