package traffic

import (
	"fmt"
	"path"
	"runtime"
	"strings"

	"berth/specs"
)

// panicError is a panic that was recovered.
type panicError struct{ value, place string }

func (e panicError) Error() string {
	return fmt.Sprintf("a bug in berth: panic at %s: %s", e.place, e.value)
}

// catch turns a panic of work into its error. work must release its locks with defer.
func catch(work func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = panicError{fmt.Sprint(value), panicPlace()}
		}
	}()
	return work()
}

// panicPlace returns the file and line of the panic that its caller is recovering.
func panicPlace() string {
	const skipped = 3 // Callers, this function and the deferred one
	callers := make([]uintptr, 16)
	frames := runtime.CallersFrames(callers[:runtime.Callers(skipped, callers)])
	for {
		frame, more := frames.Next()
		if !more || !strings.HasPrefix(frame.Function, "runtime.") {
			return fmt.Sprintf("%s:%d", path.Base(frame.File), frame.Line)
		}
	}
}

// catchFor does work for one object, and tells that object of a panic.
func (r *Router) catchFor(about specs.Object, work func()) {
	err := catch(func() error {
		work()
		return nil
	})
	if err != nil {
		r.node.Warn(about, failedToRoute, err.Error())
	}
}
