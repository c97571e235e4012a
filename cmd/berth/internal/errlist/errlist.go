// Package errlist collects the errors of a command that goes on to its other objects after one fails.
package errlist

import (
	"errors"
	"fmt"
	"io"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"berth/specs"
)

// List is several errors. Unlike those of errors.Join, each is printed with a prefix of its own.
type List []error

func (l List) Error() string { return errors.Join(l...).Error() }

func (l List) Unwrap() []error { return l }

// Add appends an error unless it is nil. Another List is flattened.
func (l *List) Add(err error) {
	if more, ok := err.(List); ok { //nolint:errorlint // a wrapped List is one error
		*l = append(*l, more...)
	} else if err != nil {
		*l = append(*l, err)
	}
}

// Err returns the list as an error, or nil if it is empty.
func (l List) Err() error {
	if len(l) == 0 {
		return nil
	}
	return l
}

// Print writes errors as kubectl does, since scripts look for its prefixes.
func Print(w io.Writer, err error) {
	if several, ok := err.(List); ok { //nolint:errorlint // as in Add
		for _, err := range several {
			Print(w, err)
		}
		return
	}
	prefix := "error: "
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		prefix = fmt.Sprintf("Error from server (%s): ", status.Status().Reason)
	}
	for line := range strings.SplitSeq(err.Error(), "\n") {
		_, _ = fmt.Fprintln(w, prefix+specs.Printable(line))
		prefix = ""
	}
}
