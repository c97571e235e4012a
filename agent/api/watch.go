package api

import (
	"cmp"
	"context"
	"errors"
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

// beginWatch returns a context that ends when the watch should end.
func (c call) beginWatch() (context.Context, context.CancelFunc, error) {
	timeout, err := c.number("timeoutSeconds")
	if err != nil {
		return nil, nil, err
	}
	c.ResponseWriter.Header().Set("Content-Type", "application/json")
	const forever = 1 << 31
	seconds := min(cmp.Or(timeout, forever), forever)
	ctx, cancel := context.WithTimeout(c.Context(), time.Duration(seconds)*time.Second)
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
	// A client may say whether it wants the existing objects first. By default it does unless it gives a version.
	initial := c.flag("sendInitialEvents") || version == 0 && c.param("sendInitialEvents") == ""
	w := watcher{call: c, filter: f, version: version}
	if initial {
		err = w.sendInitial(ctx)
	} else if version == 0 {
		_, w.version = s.Store.List(c.key.Kind, c.key.Namespace)
	}
	if err == nil {
		err = w.follow(ctx)
	}
	if errors.Is(err, store.ErrExpired) {
		expired := apierrors.NewResourceExpired(fmt.Sprintf("%v: %d", err, w.version))
		_ = stream(c, WatchEvent[*metav1.Status]{watch.Error, StatusOf(expired)})
	}
	return nil // otherwise the time is up, or the client has gone
}

// watcher is a watch that has been sent everything up to a version.
type watcher struct {
	call
	filter  filter
	version uint64
}

// batch is the changes that a watcher is to be sent next, and the version that they bring it to.
type batch struct {
	changes        []store.Change
	version        uint64
	total, largest int
}

// add appends a change as the filter sees it, with only the object that will be sent:
// one that stops matching is deleted, and has no After.
func (b *batch) add(f filter, change store.Change) {
	was, is := f.matches(change.Before), f.matches(change.After)
	switch {
	case !was && !is:
		return
	case !was:
		change.Before = nil
	case !is:
		change.After = nil
	default:
		change.Before = change.After
	}
	size := specs.Size(cmp.Or(change.After, change.Before))
	b.changes = append(b.changes, change)
	b.total += size
	b.largest = max(b.largest, size)
}

func (b *batch) bytes() int { return min(b.total, batchBytes) + 2*b.largest }

func (w *watcher) sendInitial(ctx context.Context) error {
	err := w.sendBatch(ctx, func() (b batch, _ error) {
		var records []specs.Record
		records, b.version = w.objects.List(w.key.Kind, w.key.Namespace)
		for _, obj := range w.filter.pick(records) {
			b.add(w.filter, store.Change{After: obj})
		}
		return b, nil
	})
	if err != nil {
		return err
	}
	return w.endInitial(w.watched(), store.FormatVersion(w.version))
}

func (w *watcher) follow(ctx context.Context) error {
	var more <-chan struct{}
	next := func() (b batch, err error) {
		var changes []store.Change
		changes, more, err = w.objects.Since(w.version)
		b.version = w.version
		for _, change := range changes {
			if b.total >= batchBytes {
				break
			}
			b.add(w.filter, change)
			b.version = change.Version
		}
		return b, err
	}
	for ctx.Err() == nil {
		from := w.version
		if err := w.sendBatch(ctx, next); err != nil {
			return err
		}
		if w.version != from {
			continue
		}
		_ = w.flush() // the headers, if nothing else has been sent
		select {
		case <-more:
		case <-ctx.Done():
		}
	}
	// So that the next watch need not begin at a version that has expired meanwhile.
	return w.sendBookmark(w.watched(), store.FormatVersion(w.version), nil)
}

// sendBatch sends what next returns. It holds no objects while it waits for the memory, and asks for them again.
func (w *watcher) sendBatch(ctx context.Context, next func() (batch, error)) error {
	release := func() {}
	granted := 0
	defer func() { release() }()
	for {
		b, err := next()
		if err != nil {
			return err
		}
		if wanted := b.bytes(); wanted > granted {
			release()
			granted = wanted
			var ok bool
			release, ok = w.held.watches.tryAcquire(&w.held.progress, wanted)
			if !ok {
				release, err = w.held.watches.acquire(ctx, &w.held.progress, wanted)
				if err != nil {
					return err
				}
				continue
			}
		}
		for _, change := range b.changes {
			if err := w.sendChange(change); err != nil {
				return err
			}
		}
		w.version = b.version
		return nil
	}
}

func (c call) watched() metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: c.apiVersion(), Kind: c.key.Kind.Kind}
}

// endInitial tells a client that asked for the existing objects that it has them all.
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

// sendChange sends one change of a batch.
func (c call) sendChange(change store.Change) error {
	event := WatchEvent[specs.Object]{watch.Modified, change.After}
	switch {
	case change.Before == nil:
		event.Type = watch.Added
	case change.After == nil:
		event.Type = watch.Deleted
		event.Object = specs.Copy(change.Before)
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
		message := fmt.Sprintf("%s must be a whole number of 0 or more, not %q", name, c.param(name))
		return 0, apierrors.NewBadRequest(message)
	}
	return n, nil
}
