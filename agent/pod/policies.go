package pod

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/types"
)

// Policies is what workers need of the NetworkPolicies. It is not told of pods on the host's network.
type Policies interface {
	// SetAddress and Remove return at once.
	SetAddress(types.UID, netip.Addr)
	Remove(types.UID)
	// Await returns nil once the kernel enforces the current policies for a pod. newAddress says that the pod has not
	// used its address yet, so that any connection of that address is a previous owner's.
	Await(ctx context.Context, uid types.UID, newAddress bool) error
}

// noPolicies stands in for the Policies of a manager that was given none.
type noPolicies struct{}

func (noPolicies) SetAddress(types.UID, netip.Addr)             {}
func (noPolicies) Remove(types.UID)                             {}
func (noPolicies) Await(context.Context, types.UID, bool) error { return nil }

func (w *worker) announceAddress() {
	if address, err := netip.ParseAddr(w.sandbox.IP); err == nil && !w.pod.Spec.HostNetwork {
		w.policies.SetAddress(w.uid, address)
	}
}

// awaitPolicies comes before each container's creation, so that no process sends a packet outside its policies.
func (w *worker) awaitPolicies(ctx context.Context) error {
	if w.pod.Spec.HostNetwork {
		return nil
	}
	used := slices.ContainsFunc(w.containers, func(c *container) bool {
		return c.attempt != nil && w.sandbox.holds(c.attempt.id)
	})
	if err := w.policies.Await(ctx, w.uid, !used); err != nil {
		err = fmt.Errorf("its NetworkPolicies cannot be put in force: %w", err)
		return &setupError{reasonCreating, "FailedNetworkPolicy", err}
	}
	return nil
}
