package traffic

import (
	"fmt"
	"regexp"

	"berth/agent/internal/panics"
	"berth/specs"
)

// panicError is a panic that was recovered.
type panicError struct{ *panics.Panic }

// panicPlace matches the file and line of the first frame below the panic that is not the Go runtime's.
var panicPlace = regexp.MustCompile(`(?m)^panic\(.*\n.*\n(?:runtime\..*\n.*\n)*.*\n\t(?:.*/)?(\S+)`)

// Error quotes the panic's value. That is safe here, because the router never reads a Secret.
func (e panicError) Error() string {
	place := "an unknown place"
	if match := panicPlace.FindSubmatch(e.Stack); match != nil {
		place = string(match[1])
	}
	return fmt.Sprintf("a bug in berth: panic at %s: %s", place, e.Value)
}

// catch turns a panic of work into its error. work must release its locks with defer.
func catch(work func() error) (err error) {
	if p := panics.Catch(func() { err = work() }); p != nil {
		return panicError{p}
	}
	return err
}

// catchFor does work for one object, and reports a panic as a warning event on that object.
func (r *Router) catchFor(about specs.Object, work func()) {
	err := catch(func() error {
		work()
		return nil
	})
	if err != nil {
		r.node.Warn(about, failedToRoute, err.Error())
	}
}
