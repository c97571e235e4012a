package specs

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/util/validation/field"
)

// Problem is an error or a warning about a manifest, with its location.
type Problem struct {
	Source  string // the file
	Line    int    // set for bad syntax, and for an object that has no name
	Object  string // as in `Deployment "web"`
	Field   string
	Message string
}

// String puts a problem on one line, from the file down to the message.
func (p Problem) String() string {
	line := ""
	if p.Line > 0 {
		line = fmt.Sprintf("line %d", p.Line)
	}
	parts := []string{shorten(p.Source), line, p.Object, p.Field, p.Message}
	return Printable(strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), ": "))
}

// Printable makes users' text safe to show on one line of a terminal, by escaping its control characters.
func Printable(text string) string {
	var safe strings.Builder
	for _, r := range text {
		if unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) {
			safe.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		} else {
			safe.WriteRune(r)
		}
	}
	return safe.String()
}

// WithMessage returns a problem at the same place as p, with a message.
func (p Problem) WithMessage(field, message string) Problem {
	p.Field = shorten(field)
	p.Message = shorten(message)
	return p
}

// shorten leaves out the middle of a text that quotes a long value.
func shorten(text string) string {
	const kept = 500
	if len(text) <= 2*kept {
		return text
	}
	return strings.ToValidUTF8(text[:kept]+" ... "+text[len(text)-kept:], "")
}

func (p Problem) withError(err *field.Error) Problem { return p.WithMessage(err.Field, Explain(err)) }

// Explain is a field error's text without its path.
func Explain(err *field.Error) string {
	if err.Type == field.ErrorTypeForbidden {
		return err.Detail
	}
	return err.ErrorBody()
}

// Problems is everything that is wrong with a set of manifests.
type Problems []Problem

// Error lists the problems, one to a line.
func (ps Problems) Error() string {
	if len(ps) == 1 {
		return ps[0].String()
	}
	var text strings.Builder
	fmt.Fprintf(&text, "%d problems:", len(ps))
	for _, p := range ps {
		text.WriteString("\n  " + p.String())
	}
	return text.String()
}
