package agent

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"

	"berth/agent/internal/panics"
	"berth/specs"
)

// panicRetry is how soon an object whose pass has panicked gets another.
const panicRetry = time.Minute

// contain does some work for one object, and reports whether that ended without a panic.
// A panic holds up that object alone, which is reported until a pass over it succeeds.
func (l *loop) contain(key specs.Key, work func()) (ok bool) {
	p := panics.Catch(work)
	if p == nil {
		return true
	}
	if _, known := l.panics[key]; !known {
		p.Log(l.Log, zap.Stringer("object", key))
		l.panics[key] = fmt.Sprintf("A bug in berth holds up %s; apply it again or delete it, and report the stack in the agent's log", key)
		l.reportPanics()
	}
	l.rechecks[key] = l.Store.Now().Elapsed + panicRetry
	return false
}

func (l *loop) forgetPanic(key specs.Key) {
	if _, panicked := l.panics[key]; panicked {
		delete(l.panics, key)
		l.reportPanics()
	}
}

func (l *loop) reportPanics() {
	l.node.SetProblem("InternalError", slices.Sorted(maps.Values(l.panics))...)
}
