package containerd

import (
	"context"
	"sync"
	"time"

	"github.com/containerd/containerd/v2/core/leases"
	"github.com/containerd/errdefs"
	"github.com/opencontainers/go-digest"
)

// leaseLabel marks berth's leases.
const leaseLabel = "berth/lease"

// idSet is safe for concurrent use. The zero value is empty.
type idSet struct{ ids sync.Map }

func (s *idSet) set(id string, member bool) {
	if member {
		s.ids.Store(id, true)
	} else {
		s.ids.Delete(id)
	}
}

func (s *idSet) has(id string) bool {
	_, ok := s.ids.Load(id)
	return ok
}

// withLease protects the content that work adds from garbage collection, until an image refers to it.
func (r *Runtime) withLease(ctx context.Context, work func(context.Context) error) error {
	id := randomID()
	r.leases.set(id, true)
	defer r.leases.set(id, false)
	leased, release, err := r.client.WithLease(ctx,
		leases.WithID(id), leases.WithExpiration(24*time.Hour), leases.WithLabel(leaseLabel, "true"))
	if err != nil {
		return err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shortTimeout)
		defer cancel()
		_ = release(ctx) // if containerd is unavailable, dropOldLeases does it later
	}()
	return work(leased)
}

// withPullLease is withLease for a pull. If the pull is interrupted after it has received something, the lease stays
// for a day, so that the next try resumes from there.
func (r *Runtime) withPullLease(
	ctx context.Context, image string, work func(context.Context) (worthKeeping bool, err error),
) error {
	lease := leases.Lease{ID: "pull-" + digest.FromString(image).Encoded()[:32]}
	_, err := r.client.LeasesService().Create(ctx, leases.WithID(lease.ID), leases.WithExpiration(24*time.Hour))
	resumed := errdefs.IsAlreadyExists(err)
	if err != nil && !resumed {
		return err
	}
	worthKeeping, err := work(leases.WithLease(ctx, lease.ID))
	if err == nil || !worthKeeping && !resumed {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shortTimeout)
		defer cancel()
		_ = r.client.LeasesService().Delete(ctx, lease) // or else it expires
	}
	return err
}

// dropOldLeases releases the leases that were left when the agent or containerd was killed.
func (r *Runtime) dropOldLeases(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, shortTimeout)
	defer cancel()
	all, err := r.client.LeasesService().List(ctx, `labels."`+leaseLabel+`"`)
	if err != nil {
		return convertError(err)
	}
	for _, lease := range all {
		if !r.leases.has(lease.ID) {
			// The lease expires by itself, and a full disk must not stop the agent here.
			_ = r.client.LeasesService().Delete(ctx, lease)
		}
	}
	return nil
}
