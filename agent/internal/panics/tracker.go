package panics

import (
	"fmt"
	"maps"
	"slices"

	"go.uber.org/zap"

	"berth/specs"
)

const message = "A bug in berth holds up %s; apply it again or delete it, and report the stack in the agent's log"

// Tracker reports the objects whose handling has panicked, as a problem of the node. It is not safe for concurrent use.
type Tracker struct {
	log        *zap.Logger
	setProblem func(reason string, messages ...string)
	messages   map[specs.Key]string
}

// NewTracker returns a tracker with nothing to report.
func NewTracker(log *zap.Logger, setProblem func(reason string, messages ...string)) *Tracker {
	return &Tracker{log: log, setProblem: setProblem, messages: map[specs.Key]string{}}
}

// Run does some work for one object, and reports whether the work ended without a panic.
// An object's first panic is logged, and the object is reported until Forget.
func (t *Tracker) Run(key specs.Key, work func()) (ok bool) {
	p := Catch(work)
	if p == nil {
		return true
	}
	if _, known := t.messages[key]; !known {
		p.Log(t.log, zap.Stringer("object", key))
		t.messages[key] = fmt.Sprintf(message, key)
		t.report()
	}
	return false
}

// Forget stops reporting an object.
func (t *Tracker) Forget(key specs.Key) {
	if _, known := t.messages[key]; known {
		delete(t.messages, key)
		t.report()
	}
}

func (t *Tracker) report() { t.setProblem("InternalError", slices.Sorted(maps.Values(t.messages))...) }
