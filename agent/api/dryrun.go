package api

import (
	"net/http"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/store"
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

// refuseDryRun is for a write that has no dry run.
func (c call) refuseDryRun(message string) error {
	dryRun, err := c.isDryRun()
	if dryRun {
		return apierrors.NewBadRequest(message)
	}
	return err
}

// transact runs a write, and discards its changes if the request asks for a dry run.
func (s *server) transact(c call, dryRun []string, work func(*store.Tx) error) error {
	if given := work; c.Method == http.MethodDelete {
		work = func(tx *store.Tx) error {
			tx.UseReserve()
			return given(tx)
		}
	}
	dryRun = append(c.URL.Query()["dryRun"], dryRun...)
	switch {
	case len(dryRun) == 0:
		return s.Store.Update(work)
	case slices.ContainsFunc(dryRun, func(value string) bool { return value != metav1.DryRunAll }):
		return apierrors.NewBadRequest(`dryRun must be "All"`)
	}
	return s.Store.DryRun(work)
}
