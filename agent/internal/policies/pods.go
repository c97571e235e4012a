package policies

import (
	"context"
	"errors"
	"net/netip"

	"k8s.io/apimachinery/pkg/types"
)

var errUnknownPod = errors.New("the pod's labels and address are not known yet")

// SetAddress implements pod.Policies. The pod takes the address over for good from any pod that had it.
func (e *Enforcer) SetAddress(uid types.UID, address netip.Addr) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.addresses[uid] == address {
		return
	}
	e.release(uid)
	e.addresses[uid] = address
	e.owners[address] = uid
	e.enqueuePod(uid)
}

// Remove implements pod.Policies.
func (e *Enforcer) Remove(uid types.UID) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.release(uid)
}

func (e *Enforcer) release(uid types.UID) {
	if address := e.addresses[uid]; e.owners[address] == uid {
		e.enqueuePod(uid)
		delete(e.owners, address)
	}
	delete(e.addresses, uid)
}

// Await implements pod.Policies.
func (e *Enforcer) Await(ctx context.Context, uid types.UID, newAddress bool) error {
	e.mu.Lock()
	address, hasAddress := e.addresses[uid]
	known := hasAddress && e.pods[uid] != nil
	hasPolicies := len(e.policies) > 0
	b := e.next
	e.mu.Unlock()
	if !known {
		return errUnknownPod
	}
	e.wakeRun()
	select {
	case <-b.done:
	case <-ctx.Done():
		return ctx.Err()
	}
	if b.err != nil || !hasPolicies || !newAddress {
		return b.err
	}
	return e.Filter.ForgetConnections(address)
}
