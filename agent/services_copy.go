package agent

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"

	"berth/rollout"
	"berth/specs"
	"berth/store"
)

// Pods can be rebuilt from their containers, but Services not from their rules. So a
// copy of the Services lives as long as those rules do, in a file that a reboot voids.

// keepServices writes the copy after each change, until ctx ends.
func (l *loop) keepServices(ctx context.Context) {
	var written []byte
	for {
		select {
		case <-ctx.Done():
			return
		case <-l.servicesChanged:
		}
		var services []specs.Object
		records, _ := l.Store.List(specs.Services, "")
		for _, record := range records {
			services = append(services, record.Object)
		}
		text, err := json.Marshal(services)
		if err == nil && bytes.Equal(text, written) {
			continue
		}
		if err == nil {
			err = os.WriteFile(l.ServicesFile+".new", text, 0o600)
		}
		if err == nil {
			err = os.Rename(l.ServicesFile+".new", l.ServicesFile)
		}
		if err != nil {
			l.Log.Warn("cannot keep a copy of the Services", zap.Error(err))
			continue
		}
		written = text
	}
}

// recoverServices puts the copy into a store that is new or has fallen back, and reports whether
// there was anything in it.
func recoverServices(objects *store.Store, path string) (recovered bool, err error) {
	if !objects.IsNew() && objects.Setting(store.OriginSetting) != store.FromCopy {
		return false, nil
	}
	var services []*corev1.Service
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err = errors.Join(err, json.Unmarshal(text, &services)); err != nil {
		return false, err
	}
	return len(services) > 0, objects.Update(func(tx *store.Tx) error {
		tx.UseReserve()
		for _, s := range services {
			if record, known := tx.Get(specs.KeyOf(s)); known {
				record.Object = s
				tx.Put(record)
				continue
			}
			rollout.Perform(tx, rollout.EnsureNamespace(tx, s.Namespace))
			tx.Create(specs.Record{Object: s})
			recordEvents(tx, []event{{s, corev1.EventTypeWarning, "Recovered", "The store had no record of this Service; it was kept as it was in force", ""}})
		}
		return nil
	})
}
