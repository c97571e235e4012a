package client

import (
	"cmp"
	"context"
	"encoding/json"
	"iter"
	"time"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"berth/agent/api"
	"berth/internal/sleep"
	"berth/specs"
)

// restartTimeout is how long Follow waits for an agent that has gone to come back.
const restartTimeout = 30 * time.Second

// Change is a change to one object.
type Change = api.WatchEvent[specs.Object]

// Named is the query for one object.
func Named(key specs.Key) Query {
	byName := fields.OneTermEqualSelector("metadata.name", key.Name)
	return Query{Kind: key.Kind, Namespace: key.Namespace, Fields: byName.String()}
}

// Follow yields what a query selects now, in one batch that may be empty, and
// then the changes to it. It carries on across a restart of the agent. An error is the last thing that it yields.
func (c *Client) Follow(ctx context.Context, q Query) iter.Seq2[[]Change, error] {
	return func(yield func([]Change, error) bool) {
		known := map[types.UID]specs.Object{}
		var lastContact time.Time
		for {
			objects, version, err := c.list(ctx, q)
			if err == nil {
				changes := differences(known, objects)
				if (len(changes) > 0 || lastContact.IsZero()) && !yield(changes, nil) {
					return
				}
				for change := range c.watch(ctx, q, version) {
					known[change.Object.GetUID()] = change.Object
					if change.Type == watch.Deleted {
						delete(known, change.Object.GetUID())
					}
					if !yield([]Change{change}, nil) {
						return
					}
				}
				lastContact = time.Now()
			} else if ctx.Err() != nil || time.Since(lastContact) > restartTimeout {
				yield(nil, cmp.Or(context.Cause(ctx), err))
				return
			}
			sleep.For(ctx, 100*time.Millisecond)
		}
	}
}

// differences updates known from a fresh list, and returns the changes that it made.
func differences(known map[types.UID]specs.Object, objects []specs.Object) (changes []Change) {
	listed := map[types.UID]bool{}
	for _, obj := range objects {
		listed[obj.GetUID()] = true
	}
	for uid, obj := range known {
		if !listed[uid] {
			changes = append(changes, Change{Type: watch.Deleted, Object: obj})
			delete(known, uid)
		}
	}
	for _, obj := range objects {
		if before, ok := known[obj.GetUID()]; !ok {
			changes = append(changes, Change{Type: watch.Added, Object: obj})
		} else if before.GetResourceVersion() != obj.GetResourceVersion() {
			changes = append(changes, Change{Type: watch.Modified, Object: obj})
		}
		known[obj.GetUID()] = obj
	}
	return changes
}

// watch yields changes until the watch breaks off, for whatever reason: a new list recovers from all of them.
func (c *Client) watch(ctx context.Context, q Query, version string) iter.Seq[Change] {
	return func(yield func(Change) bool) {
		r := q.request()
		r.query.Set("watch", "true")
		r.query.Set("resourceVersion", version)
		body, err := c.open(ctx, r)
		if err != nil {
			return
		}
		defer func() { _ = body.Close() }()
		for decoder := json.NewDecoder(body); ; {
			change := Change{Object: q.Kind.New()}
			if decoder.Decode(&change) != nil || change.Type == watch.Error || !yield(change) {
				return
			}
		}
	}
}
