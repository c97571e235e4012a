package api

import (
	"context"
	"fmt"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"berth/specs"
	"berth/store"
)

// WatchEvent is one line of a watch.
type WatchEvent[T any] struct {
	Type   watch.EventType `json:"type"`
	Object T               `json:"object"`
}

func (s *server) watch(c call, f filter) error {
	if c.flag("sendInitialEvents") {
		return apierrors.NewBadRequest("sendInitialEvents is not supported; list, then watch from the list's resourceVersion")
	}
	version, err := c.number("resourceVersion")
	if err != nil {
		return err
	}
	timeout, err := c.number("timeoutSeconds")
	if err != nil {
		return err
	}
	ctx := c.Context()
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Duration(min(timeout, 1<<31))*time.Second)
		defer cancel()
	}

	var changes []store.Change
	if version == 0 { // begin with what there is
		var records []specs.Record
		records, version = s.Store.List(c.key.Kind, c.key.Namespace)
		for _, obj := range f.pick(records) {
			changes = append(changes, store.Change{Version: version, After: obj})
		}
	}
	c.ResponseWriter.Header().Set("Content-Type", "application/json")
	var more <-chan struct{}
	for {
		for _, change := range changes {
			if c.sendChange(f, change) != nil {
				return nil // the client has gone
			}
			version = change.Version
		}
		if changes, more, err = s.Store.Since(version); err != nil {
			_ = stream(c, WatchEvent[*metav1.Status]{watch.Error, StatusOf(apierrors.NewResourceExpired(fmt.Sprintf("%v: %d", err, version)))})
			return nil
		}
		if len(changes) > 0 && ctx.Err() == nil {
			continue
		}
		_ = c.flush() // the headers, if nothing else has been sent
		select {
		case <-more:
		case <-ctx.Done():
			return nil
		}
	}
}

// sendChange tells a change as the filter sees it: an object that stops matching is deleted.
func (c call) sendChange(f filter, change store.Change) error {
	event := WatchEvent[specs.Object]{watch.Modified, change.After}
	switch was, is := f.matches(change.Before), f.matches(change.After); {
	case !was && !is:
		return nil
	case !was:
		event.Type = watch.Added
	case !is:
		event.Type, event.Object = watch.Deleted, specs.Copy(change.Before)
		event.Object.SetResourceVersion(store.FormatVersion(change.Version))
	}
	if c.wantsTable() {
		return stream(c, WatchEvent[table]{event.Type, c.table(event.Object.GetResourceVersion(), event.Object)})
	}
	return stream(c, WatchEvent[specs.Object]{event.Type, c.versioned(event.Object)})
}

// number reads a query parameter that is 0 if absent.
func (c call) number(name string) (uint64, error) {
	if c.param(name) == "" {
		return 0, nil
	}
	n, err := strconv.ParseUint(c.param(name), 10, 63)
	if err != nil {
		return 0, apierrors.NewBadRequest(fmt.Sprintf("%s must be a whole number of 0 or more, not %q", name, c.param(name)))
	}
	return n, nil
}
