package services

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"

	"berth/agent/internal/changefeed"
	"berth/agent/internal/events"
	"berth/rollout"
	"berth/specs"
	"berth/store"
)

// Copy is a copy of the Services in a file. Pods can be rebuilt from their containers, but Services cannot be rebuilt
// from their rules in the kernel. The copy must last as long as those rules, so a reboot must clear the file.
type Copy struct {
	store   *store.Store
	path    string
	log     *zap.Logger
	changed chan struct{}
	written []byte // belongs to Run
}

// NewCopy returns a copy that is not written until it is first notified.
func NewCopy(objects *store.Store, path string, log *zap.Logger) *Copy {
	return &Copy{store: objects, path: path, log: log, changed: make(chan struct{}, 1)}
}

// Notify implements changefeed.Subscriber. Namespaces count too: every resync has one, so the file is also
// brought up to date on a node without Services.
func (c *Copy) Notify(_ context.Context, batch changefeed.Batch) {
	batch.Each(func(change store.Change) {
		if change.Key.Kind != specs.Services && change.Key.Kind != specs.Namespaces {
			return
		}
		select {
		case c.changed <- struct{}{}:
		default:
		}
	})
}

// Run writes the copy after each change, until ctx ends.
func (c *Copy) Run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.changed:
		}
		if err := c.write(); err != nil {
			c.log.Warn("cannot keep a copy of the Services", zap.Error(err))
		}
	}
}

func (c *Copy) write() error {
	var services []specs.Object
	records, _ := c.store.List(specs.Services, "")
	for _, record := range records {
		services = append(services, record.Object)
	}
	text, err := json.Marshal(services)
	if err != nil || bytes.Equal(text, c.written) {
		return err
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

// Recover puts the Services in the file into a store that is new, or was restored from its own copy.
// It reports whether the file had any.
func (c *Copy) Recover() (recovered bool, err error) {
	if !c.store.IsNew() && c.store.Setting(store.OriginSetting) != store.FromCopy {
		return false, nil
	}
	text, err := os.ReadFile(c.path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	var services []*corev1.Service
	if err := json.Unmarshal(text, &services); err != nil {
		return false, err
	}
	err = c.store.Update(func(tx *store.Tx) error {
		tx.UseReserve()
		for _, s := range services {
			recoverService(tx, s)
		}
		return nil
	})
	return len(services) > 0, err
}

func recoverService(tx *store.Tx, s *corev1.Service) {
	if record, known := tx.Get(specs.KeyOf(s)); known {
		record.Object = s
		tx.Put(record)
		return
	}
	rollout.Perform(tx, rollout.EnsureNamespace(tx, s.Namespace))
	tx.Create(specs.Record{Object: s})
	const message = "The store had no record of this Service; it was kept as it was in force"
	events.Record(tx, events.Warning(s, "Recovered", message))
}
