package network

import (
	"fmt"
	"maps"
	"slices"
	"strings"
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
	touched, refused := t.claims.change(changed)
	for d := range t.targets {
		touched[d] = true
	}
	t.behind = true
	return t.apply(touched, refused)
}

// Update sets some forwards and removes those that are nil, in one step, at a cost that does not depend on the others.
//
// A forward that is not valid is left out, and a front that two ask for stays with the one that had it. The error
// is then a RefusedError, and the rest is in force. Any other error means that the kernel failed the whole change,
// which is remembered, and which Keep tries again.
func (n *Network) Update(changed map[string]*Forward) error {
	t := n.table
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.apply(t.claims.change(changed))
}

// RefusedError says, by name, why some forwards are not in force, or not at all their fronts. All the others are.
type RefusedError map[string]error

func (e RefusedError) Error() string {
	var lines []string
	for _, name := range slices.Sorted(maps.Keys(e)) {
		lines = append(lines, fmt.Sprintf("%q %v", name, e[name]))
	}
	return strings.Join(lines, "\n")
}

func (t *table) apply(touched map[door]bool, refused RefusedError) error {
	if err := t.retarget(touched); err != nil {
		return err
	}
	// The change is in force even if some UDP flows or clients with affinity have not moved yet.
	_ = t.sweep() // Keep tries again, and reports a failure
	if len(refused) > 0 {
		return refused
	}
	return nil
}

// claims is which forwards ask for which doors.
type claims struct {
	doors  map[string]map[door]target // by the forward's name
	queues map[door][]string          // the first has the door
}

// change records forwards, and returns the doors that they had or ask for.
func (c claims) change(changed map[string]*Forward) (touched map[door]bool, refused RefusedError) {
	touched, refused = map[door]bool{}, RefusedError{}
	names := slices.Sorted(maps.Keys(changed))
	for _, name := range names {
		var asked map[door]target
		if forward := changed[name]; forward != nil {
			var invalid error
			asked, invalid = forward.targets()
			if invalid != nil {
				refused[name] = fmt.Errorf("is not forwarded: %w", invalid)
			}
		}
		for d := range c.doors[name] {
			touched[d] = true
			if _, kept := asked[d]; kept {
				continue
			}
			c.queues[d] = slices.DeleteFunc(c.queues[d], func(other string) bool { return other == name })
			if len(c.queues[d]) == 0 {
				delete(c.queues, d)
			}
		}
		for d := range asked {
			touched[d] = true
			if !slices.Contains(c.queues[d], name) {
				c.queues[d] = append(c.queues[d], name)
			}
		}
		c.doors[name] = asked
		if len(asked) == 0 {
			delete(c.doors, name)
		}
	}
	for _, name := range names {
		var lost []string
		for d := range c.doors[name] {
			if holder := c.queues[d][0]; holder != name {
				lost = append(lost, fmt.Sprintf("%s, because %q has it", d, holder))
			}
		}
		if len(lost) > 0 {
			slices.Sort(lost)
			refused[name] = fmt.Errorf("does not get %s", strings.Join(lost, ", or "))
		}
	}
	return touched, refused
}

func (c claims) target(d door) (target, bool) {
	if len(c.queues[d]) == 0 {
		return target{}, false
	}
	return c.doors[c.queues[d][0]][d], true
}
