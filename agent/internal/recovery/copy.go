package recovery

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"go.uber.org/zap"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/agent/internal/changefeed"
	"berth/agent/internal/events"
	"berth/rollout"
	"berth/specs"
	"berth/store"
)

// Copy is a copy of the objects of some kinds in a file. Pods can be rebuilt from their containers, but Services and
// policies cannot be rebuilt from their rules in the kernel. The copy must last as long as those rules, so a reboot
// must clear the file.
type Copy struct {
	store   *store.Store
	path    string
	log     *zap.Logger
	kinds   []*specs.Kind
	changed chan struct{}
	// These belong to Run. encoded has each object's part of written, since most are the same at the next write.
	written []byte
	encoded map[specs.Object][]byte
}

// NewCopy returns a copy that is not written until it is first notified. Without a path, it keeps nothing.
// It is empty while there is no object of the first kind: the others only serve those.
func NewCopy(objects *store.Store, path string, log *zap.Logger, kinds ...*specs.Kind) *Copy {
	return &Copy{store: objects, path: path, log: log, kinds: kinds, changed: make(chan struct{}, 1)}
}

// Notify implements changefeed.Subscriber. Namespaces count too: every resync has one, so the file is also
// brought up to date on a node without such objects.
func (c *Copy) Notify(_ context.Context, batch changefeed.Batch) {
	batch.Each(func(change store.Change) {
		if !slices.Contains(c.kinds, change.Key.Kind) && change.Key.Kind != specs.Namespaces || change.IsDiagnostic() {
			return
		}
		select {
		case c.changed <- struct{}{}:
		default:
		}
	})
}

// Copies is a changefeed.Subscriber for several copies.
type Copies []*Copy

// Notify implements changefeed.Subscriber.
func (all Copies) Notify(ctx context.Context, batch changefeed.Batch) {
	for _, c := range all {
		c.Notify(ctx, batch)
	}
}

// Run writes the copy after each change, until ctx ends.
func (c *Copy) Run(ctx context.Context) {
	for c.path != "" {
		select {
		case <-ctx.Done():
			return
		case <-c.changed:
		}
		if err := c.write(); err != nil {
			c.log.Warn("cannot keep a copy of the "+c.kinds[0].Resource, zap.Error(err))
		}
	}
}

func (c *Copy) write() error {
	var objects []specs.Object
	for _, kind := range c.kinds {
		records, _ := c.store.List(kind, "")
		for _, record := range records {
			if !specs.IsDiagnostic(record.Object) {
				objects = append(objects, record.Object)
			}
		}
		if len(objects) == 0 {
			break
		}
	}
	text, encoded, err := c.encode(objects)
	if err != nil {
		return err
	}
	c.encoded = encoded
	if bytes.Equal(text, c.written) {
		c.written = text // so that only one is kept
		return nil
	}
	if err := os.WriteFile(c.path+".new", text, 0o600); err != nil {
		return err
	}
	if err := os.Rename(c.path+".new", c.path); err != nil {
		return err
	}
	c.written = text
	return nil
}

// encode returns a JSON array, and each object's part of it. A stored object never changes, so it is encoded once.
func (c *Copy) encode(objects []specs.Object) (text []byte, parts map[specs.Object][]byte, err error) {
	items := make([][]byte, len(objects))
	for i, obj := range objects {
		items[i] = c.encoded[obj]
		if items[i] != nil {
			continue
		}
		items[i], err = json.Marshal(obj)
		if err != nil {
			return nil, nil, err
		}
	}
	text = slices.Concat([]byte("["), bytes.Join(items, []byte(",")), []byte("]"))
	parts = make(map[specs.Object][]byte, len(objects))
	rest := text
	for i, obj := range objects {
		rest = rest[1:] // the bracket, or a comma
		parts[obj], rest = rest[:len(items[i])], rest[len(items[i]):]
	}
	return text, parts, nil
}

// Recover puts the copies' objects into a store that IsLost. It reports whether there were any.
func (all Copies) Recover() (recovered bool) {
	for _, c := range all {
		found, err := c.restore()
		if err != nil {
			c.log.Error("cannot recover the "+c.kinds[0].Resource+" that were in force", zap.Error(err))
		}
		recovered = recovered || found
	}
	return recovered
}

func (c *Copy) restore() (found bool, err error) {
	objects, err := c.read()
	if len(objects) == 0 {
		return false, err
	}
	return true, c.store.Update(func(tx *store.Tx) error {
		tx.UseReserve()
		for _, obj := range objects {
			recoverObject(tx, obj)
		}
		return nil
	})
}

func (c *Copy) read() (objects []specs.Object, err error) {
	text, err := os.ReadFile(c.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var items []json.RawMessage
	if err := json.Unmarshal(text, &items); err != nil {
		return nil, err
	}
	for _, item := range items {
		var meta metav1.TypeMeta
		if err := json.Unmarshal(item, &meta); err != nil {
			return nil, err
		}
		kind, known := specs.KindFor(meta.APIVersion, meta.Kind)
		if !known {
			return nil, fmt.Errorf("%s has an object of the unknown kind %q", c.path, meta.Kind)
		}
		obj := kind.New()
		if err := json.Unmarshal(item, obj); err != nil {
			return nil, err
		}
		objects = append(objects, obj)
	}
	return objects, nil
}

func recoverObject(tx *store.Tx, obj specs.Object) {
	kind := specs.KindOf(obj)
	if kind == specs.Namespaces { // only its labels count: a deletion must not go on to take recovered pods
		rollout.Perform(tx, rollout.EnsureNamespace(tx, obj.GetName()))
		record, _ := tx.Get(specs.KeyOf(obj))
		record.Object = specs.Copy(record.Object)
		record.Object.SetLabels(obj.GetLabels())
		tx.Put(record)
		return
	}
	if specs.IsNodeDNS(obj) { // the agent makes it anew
		return
	}
	if record, known := tx.Get(specs.KeyOf(obj)); known {
		record.Object = obj
		tx.Put(record)
		return
	}
	rollout.Perform(tx, rollout.EnsureNamespace(tx, obj.GetNamespace()))
	tx.Create(specs.Record{Object: obj, Marks: specs.Marks{Recovered: true}})
	message := "The store had no record of this " + kind.Kind + "; it was kept as it was in force"
	events.Record(tx, events.Warning(obj, "Recovered", message))
}
