package containerd

import (
	"context"
	"sync"
	"time"

	"github.com/containerd/containerd/v2/core/leases"
)

// leaseLabel marks berth's leases.
const leaseLabel = "berth/lease"

// leasesInUse is the IDs of the leases whose work is under way.
type leasesInUse struct {
	mu  sync.Mutex
	ids map[string]bool
}

func (l *leasesInUse) set(id string, inUse bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ids[id] = true; !inUse {
		delete(l.ids, id)
	}
}

func (l *leasesInUse) has(id string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.ids[id]
}

// withLease keeps what work brings in from being collected before an image refers to it.
func (r *Runtime) withLease(ctx context.Context, work func(context.Context) error) error {
	id := randomID()
	r.leases.set(id, true)
	defer r.leases.set(id, false)
	leased, release, err := r.client.WithLease(ctx, leases.WithID(id), leases.WithExpiration(24*time.Hour), leases.WithLabel(leaseLabel, "true"))
	if err != nil {
		return err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), quickCall)
		defer cancel()
		_ = release(ctx) // if containerd is away, dropOldLeases sees to it
	}()
	return work(leased)
}

// dropOldLeases releases the leases that were left when the agent or containerd was killed.
func (r *Runtime) dropOldLeases(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, quickCall)
	defer cancel()
	all, err := r.client.LeasesService().List(ctx, `labels."`+leaseLabel+`"`)
	if err != nil {
		return translate(err)
	}
	for _, lease := range all {
		if !r.leases.has(lease.ID) {
			_ = r.client.LeasesService().Delete(ctx, lease) // it expires by itself, and a full disk must not stop the agent here
		}
	}
	return nil
}
