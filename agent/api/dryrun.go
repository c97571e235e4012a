package api

import (
	"net/http"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/store"
)

// asksForDryRun reads the query, and the values that a DELETE has in its body.
func (c call) asksForDryRun(inBody []string) (bool, error) {
	values := append(c.URL.Query()["dryRun"], inBody...)
	if slices.ContainsFunc(values, func(value string) bool { return value != metav1.DryRunAll }) {
		return false, apierrors.NewBadRequest(`dryRun must be "All"`)
	}
	return len(values) > 0, nil
}

// isDryRun is for a write that does not go through transact.
func (c call) isDryRun() (bool, error) {
	if c.Method != http.MethodDelete {
		return c.asksForDryRun(nil)
	}
	options, err := c.deleteOptions()
	if err != nil {
		return false, err
	}
	return c.asksForDryRun(options.DryRun)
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
func (s *server) transact(c call, dryRunInBody []string, work func(*store.Tx) error) error {
	dryRun, err := c.asksForDryRun(dryRunInBody)
	if err != nil {
		return err
	}
	if dryRun {
		return s.Store.DryRun(work)
	}
	return s.Store.Update(func(tx *store.Tx) error {
		if c.Method == http.MethodDelete {
			tx.UseReserve()
		}
		return work(tx)
	})
}
