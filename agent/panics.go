package agent

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"

	"berth/specs"
)

// panicRetry is how soon an object whose pass has panicked gets another.
const panicRetry = time.Minute

// contain does some work for one object, and reports whether that ended without a panic.
//
// What makes the work panic is most likely in the store, and would end every agent that started.
// So it holds up that object alone, which is reported until a pass over it succeeds.
func (l *loop) contain(key specs.Key, work func()) (ok bool) {
	defer func() {
		cause := recover()
		if cause == nil {
			return
		}
		message := fmt.Sprintf("A bug in berth holds up %s: %v; apply it again or delete it, and report the stack in the agent's log", key, cause)
		if l.panics[key] != message {
			l.Log.Error("panic", zap.Stringer("object", key), zap.String("cause", fmt.Sprint(cause)), zap.Stack("stack"))
			l.panics[key] = message
			l.reportPanics()
		}
		l.rechecks[key] = l.Store.Now().Elapsed + panicRetry
	}()
	work()
	return true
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
