package network

import (
	"errors"
	"fmt"
	"maps"
	"slices"
)

// Replace makes these the only forwards, in one step. Connections that are open go on. See Update for the errors.
func (n *Network) Replace(all map[string]Forward) error {
	changed := make(map[string]*Forward, len(all))
	for name, forward := range all {
		changed[name] = &forward
	}
	t := n.table
	t.mu.Lock()
	defer t.mu.Unlock()
	for name := range t.claims.doors {
		if changed[name] == nil {
			changed[name] = nil
		}
	}
	touched, err := t.claims.change(changed)
	for d := range t.targets {
		touched[d] = true
	}
	t.behind = true
	return errors.Join(err, t.retarget(touched))
}

// Update sets some forwards and removes those that are nil, in one step, at a cost that does not depend on the others.
//
// A forward that is not valid is left out, and a front that two ask for stays with the one that had it. The error
// names them, and the rest takes effect. If the kernel fails the change, it is remembered and Keep tries again.
func (n *Network) Update(changed map[string]*Forward) error {
	t := n.table
	t.mu.Lock()
	defer t.mu.Unlock()
	touched, err := t.claims.change(changed)
	return errors.Join(err, t.retarget(touched))
}

// claims is which forwards ask for which doors.
type claims struct {
	doors  map[string]map[door]target // by the forward's name
	queues map[door][]string          // the first has the door
}

// change records forwards, and returns the doors that they had or ask for.
func (c claims) change(changed map[string]*Forward) (touched map[door]bool, err error) {
	touched = map[door]bool{}
	names := slices.Sorted(maps.Keys(changed))
	for _, name := range names {
		var asked map[door]target
		if forward := changed[name]; forward != nil {
			var invalid error
			if asked, invalid = forward.targets(); invalid != nil {
				err = errors.Join(err, fmt.Errorf("%q is not forwarded: %w", name, invalid))
			}
		}
		for d := range c.doors[name] {
			touched[d] = true
			if _, kept := asked[d]; kept {
				continue
			}
			if c.queues[d] = slices.DeleteFunc(c.queues[d], func(other string) bool { return other == name }); len(c.queues[d]) == 0 {
				delete(c.queues, d)
			}
		}
		for d := range asked {
			touched[d] = true
			if !slices.Contains(c.queues[d], name) {
				c.queues[d] = append(c.queues[d], name)
			}
		}
		if c.doors[name] = asked; len(asked) == 0 {
			delete(c.doors, name)
		}
	}
	for _, name := range names {
		for d := range c.doors[name] {
			if holder := c.queues[d][0]; holder != name {
				err = errors.Join(err, fmt.Errorf("%q does not get %s, because %q has it", name, d, holder))
			}
		}
	}
	return touched, err
}

func (c claims) target(d door) (target, bool) {
	if len(c.queues[d]) == 0 {
		return target{}, false
	}
	return c.doors[c.queues[d][0]][d], true
}
