package api

import (
	"berth/agent/internal/admission"
	"berth/rollout"
	"berth/specs"
	"berth/store"
)

// Outcome is what a write did to an object, in the words that apply prints.
type Outcome string

// The outcomes.
const (
	Created    Outcome = "created"
	Configured Outcome = "configured"
	Unchanged  Outcome = "unchanged"
)

// written is the result of admit.
type written struct {
	object   specs.Object
	outcome  Outcome
	warnings []string
}

func (p Parts) admitter() admission.Admitter {
	return admission.Admitter{
		Store:          p.Store,
		MaxPods:        p.MaxPods,
		MaxStoreBytes:  p.MaxStoreBytes,
		ServiceRange:   p.ServiceRange,
		RuntimeClasses: p.RuntimeClasses,
		Node:           specs.LocalNode(p.NodeName),
	}
}

// admit creates a user's object, or replaces the one of its name.
func (p Parts) admit(tx *store.Tx, next specs.Object) (written, error) {
	result, err := p.admitter().Write(tx, next)
	if err != nil {
		return written{}, err
	}
	w := written{result.Object, Unchanged, result.Warnings}
	switch result.Verb {
	case rollout.Create:
		w.outcome = Created
	case rollout.Update:
		w.outcome = Configured
	}
	return w, nil
}
