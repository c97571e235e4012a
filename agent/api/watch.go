package api

import (
	"cmp"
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

// beginWatch returns a context that ends when the watch is to.
func (c call) beginWatch() (context.Context, context.CancelFunc, error) {
	timeout, err := c.number("timeoutSeconds")
	if err != nil {
		return nil, nil, err
	}
	c.ResponseWriter.Header().Set("Content-Type", "application/json")
	const forever = 1 << 31
	ctx, cancel := context.WithTimeout(c.Context(), time.Duration(min(cmp.Or(timeout, forever), forever))*time.Second)
	return ctx, cancel, nil
}

func (s *server) watch(c call, f filter) error {
	version, err := c.number("resourceVersion")
	if err != nil {
		return err
	}
	ctx, cancel, err := c.beginWatch()
	if err != nil {
		return err
	}
	defer cancel()
	// A client may say whether to begin with what there is. Otherwise that goes by whether it knows a version.
	initial := c.flag("sendInitialEvents") || version == 0 && c.param("sendInitialEvents") == ""
	if initial || version == 0 {
		var records []specs.Record
		records, version = s.Store.List(c.key.Kind, c.key.Namespace)
		if initial && c.sendInitial(f, records, version) != nil {
			return nil // the client has gone
		}
	}
	var changes []store.Change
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
			if len(changes) == 0 { // so that the next watch need not begin at a version that has expired meanwhile
				_ = c.sendBookmark(c.watched(), store.FormatVersion(version), nil)
			}
			return nil
		}
	}
}

func (c call) sendInitial(f filter, records []specs.Record, version uint64) error {
	for _, obj := range f.pick(records) {
		if err := c.sendChange(f, store.Change{Version: version, After: obj}); err != nil {
			return err
		}
	}
	return c.endInitial(c.watched(), store.FormatVersion(version))
}

func (c call) watched() metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: c.apiVersion(), Kind: c.key.Kind.Kind}
}

// endInitial tells a client that asked for what there is that it has it all.
func (c call) endInitial(of metav1.TypeMeta, version string) error {
	if !c.flag("sendInitialEvents") {
		return nil
	}
	return c.sendBookmark(of, version, map[string]string{metav1.InitialEventsAnnotationKey: "true"})
}

// sendBookmark tells a client that asked for it how far its watch has come.
func (c call) sendBookmark(of metav1.TypeMeta, version string, annotations map[string]string) error {
	if !c.flag("allowWatchBookmarks") || c.wantsTable() {
		return nil
	}
	return stream(c, WatchEvent[metav1.PartialObjectMetadata]{watch.Bookmark, metav1.PartialObjectMetadata{
		TypeMeta: of, ObjectMeta: metav1.ObjectMeta{ResourceVersion: version, Annotations: annotations},
	}})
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
