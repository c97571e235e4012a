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
	for name := range t.claims.frontends {
		if changed[name] == nil {
			changed[name] = nil
		}
	}
	touched, refused := t.claims.change(changed)
	for fk := range t.targets {
		touched[fk] = true
	}
	t.dirty = true
	return t.apply(touched, refused)
}

// Update sets some forwards and removes those that are nil, in one step, at a cost that does not depend on the others.
//
// An invalid forward is left out, and a frontend that two forwards ask for stays with the one that had it. The error is
// then a RefusedError, and the rest is in force. Any other error means that the kernel failed the whole change. The
// change is remembered, and Maintain retries it.
func (n *Network) Update(changed map[string]*Forward) error {
	t := n.table
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.apply(t.claims.change(changed))
}

// RefusedError says, by name, why some forwards are not in force, or not at all their frontends. All the others are.
type RefusedError map[string]error

func (e RefusedError) Error() string {
	var lines []string
	for _, name := range slices.Sorted(maps.Keys(e)) {
		lines = append(lines, fmt.Sprintf("%q %v", name, e[name]))
	}
	return strings.Join(lines, "\n")
}

func (t *table) apply(touched map[frontendKey]bool, refused RefusedError) error {
	if err := t.retarget(touched); err != nil {
		return err
	}
	// The change is in force even if some UDP flows or clients with affinity have not moved yet.
	_ = t.sweep() // Maintain tries again, and reports a failure
	if len(refused) > 0 {
		return refused
	}
	return nil
}

// claims records which forwards ask for which frontends.
type claims struct {
	frontends map[string]map[frontendKey]target // by the forward's name
	queues    map[frontendKey][]string          // the first has the frontend
}

// change records forwards, and returns the frontends that they had or ask for.
func (c claims) change(changed map[string]*Forward) (touched map[frontendKey]bool, refused RefusedError) {
	touched, refused = map[frontendKey]bool{}, RefusedError{}
	names := slices.Sorted(maps.Keys(changed))
	for _, name := range names {
		var asked map[frontendKey]target
		if forward := changed[name]; forward != nil {
			var invalid error
			asked, invalid = forward.targets()
			if invalid != nil {
				refused[name] = fmt.Errorf("is not forwarded: %w", invalid)
			}
		}
		for fk := range c.frontends[name] {
			touched[fk] = true
			if _, kept := asked[fk]; kept {
				continue
			}
			c.queues[fk] = slices.DeleteFunc(c.queues[fk], func(other string) bool { return other == name })
			if len(c.queues[fk]) == 0 {
				delete(c.queues, fk)
			}
		}
		for fk := range asked {
			touched[fk] = true
			if !slices.Contains(c.queues[fk], name) {
				c.queues[fk] = append(c.queues[fk], name)
			}
		}
		c.frontends[name] = asked
		if len(asked) == 0 {
			delete(c.frontends, name)
		}
	}
	for _, name := range names {
		var lost []string
		for fk := range c.frontends[name] {
			if holder := c.queues[fk][0]; holder != name {
				lost = append(lost, fmt.Sprintf("%s, because %q has it", fk, holder))
			}
		}
		if len(lost) > 0 {
			slices.Sort(lost)
			refused[name] = fmt.Errorf("does not get %s", strings.Join(lost, ", or "))
		}
	}
	return touched, refused
}

func (c claims) target(fk frontendKey) (target, bool) {
	if len(c.queues[fk]) == 0 {
		return target{}, false
	}
	return c.frontends[c.queues[fk][0]][fk], true
}
