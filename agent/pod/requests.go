package pod

import (
	"context"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// Ingress is what workers need of the ingress.
type Ingress interface {
	// MayHaveRequests reports false if a pod that has left its Services certainly has no request through the ingress.
	MayHaveRequests(types.UID) bool
	// AwaitDrained returns when such a pod has no request and will get none, or when ctx has ended.
	AwaitDrained(context.Context, types.UID)
}

// requests is a stop's wait for the requests that reach its pod through the ingress.
type requests struct {
	watched bool
	pending atomic.Bool
}

// hasRequests reports whether the pod may still be answering through the ingress. The worker is woken when it is not.
func (w *worker) hasRequests(ctx context.Context, s *stop, deadline time.Time) bool {
	if !s.requests.watched && w.ingress != nil && w.ingress.MayHaveRequests(w.uid) {
		s.requests.pending.Store(true)
		w.helpers.Go(func() {
			ctx, cancel := context.WithDeadline(ctx, deadline)
			defer cancel()
			w.ingress.AwaitDrained(ctx, w.uid)
			s.requests.pending.Store(false)
			w.notify()
		})
	}
	s.requests.watched = true
	return s.requests.pending.Load()
}
