package route

import (
	"net/http"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"berth/specs"
)

// closed answers for a route that cannot be served as safely as it asks.
var closed = &Refusal{http.StatusForbidden, "this route is closed"}

func (r *Rule) close() { *r = Rule{Source: r.Source, Match: r.Match, Refusal: closed} }

// whyClosed is empty for a route that may be served. A stored route has errors if another release has admitted it.
func whyClosed(route specs.Object, errs field.ErrorList) string {
	switch {
	case specs.IsClosed(route):
		return "it is closed, by the annotation " + specs.ClosedAnnotation
	case len(errs) > 0:
		return "it is closed: " + errs[0].Field + ": " + specs.Explain(errs[0])
	default:
		return ""
	}
}
