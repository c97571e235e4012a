package specs

import (
	"encoding/json"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"berth/internal/routespec"
)

// ClosedAnnotation with the value "true" makes a route refuse every request. Such a route may have access rules that
// berth does not enforce.
const ClosedAnnotation = "berth/closed"

// IsClosed reports whether an object is a route with ClosedAnnotation.
func IsClosed(obj Object) bool {
	return isRoute(obj) && obj.GetAnnotations()[ClosedAnnotation] == "true"
}

func isRoute(obj Object) bool { return KindOf(obj) == Ingresses || KindOf(obj) == HTTPRoutes }

// IsRouting reports whether a kind says which requests the ingress takes, and where they go.
func (k *Kind) IsRouting() bool {
	return k == Ingresses || k == HTTPRoutes || k == Gateways || k == ReferenceGrants
}

// OnlyRoutesRefused reports whether there are problems, and each is about a routing kind or a policy for routes.
func (r *Reader) OnlyRoutesRefused() bool {
	return len(r.Problems) > 0 && !slices.ContainsFunc(r.Problems, func(p Problem) bool { return !r.aboutRoutes[p] })
}

// noteRouteProblems is given the problems of one document.
func (r *Reader) noteRouteProblems(problems Problems, kind string, rule kindRule) {
	_, isRouting := findKind(func(k *Kind) bool { return k.Kind == kind && k.IsRouting() })
	if r.aboutRoutes == nil {
		r.aboutRoutes = map[Problem]bool{}
	}
	for _, problem := range problems {
		r.aboutRoutes[problem] = isRouting || rule == routePolicy
	}
}

func isUnenforced(err *field.Error) bool { return strings.Contains(err.Detail, routespec.NotEnforced) }

// closedForm returns the manifest of a route with ClosedAnnotation added, if only its access rules are refused.
func closedForm(refused Manifest, errs field.ErrorList) (closed Manifest, ok bool) {
	isOther := func(err *field.Error) bool { return !isUnenforced(err) }
	if len(errs) == 0 || !isRoute(refused.Object) || slices.ContainsFunc(errs, isOther) {
		return Manifest{}, false
	}
	data := editAt(refused.JSON, []string{"metadata", "annotations"}, func(annotations members) {
		annotations[ClosedAnnotation] = quote("true")
	})
	obj, _ := KindOf(refused.Object).Decode(data) // it has been decoded without the annotation
	Default(obj)
	return Manifest{refused.Place, data, obj}, true
}

var routePolicy = kindRule{skippable, "berth would serve the routes that it protects without it"}

// isRoutePolicy reports whether a custom resource attaches access rules to an HTTPRoute or a Gateway, as Envoy's
// SecurityPolicy and Istio's AuthorizationPolicy do.
func isRoutePolicy(kind string, document json.RawMessage) bool {
	isInName := func(word string) bool { return strings.Contains(kind, word) }
	if !slices.ContainsFunc([]string{"Security", "Auth", "Access", "JWT", "OIDC", "WAF"}, isInName) {
		return false
	}
	type target struct{ Kind string }
	var policy struct {
		Spec struct {
			TargetRef                   target
			TargetRefs, TargetSelectors []target
		}
	}
	_ = json.Unmarshal(document, &policy) // what has another form is no such policy
	targets := slices.Concat(policy.Spec.TargetRefs, policy.Spec.TargetSelectors, []target{policy.Spec.TargetRef})
	return slices.Contains(targets, target{"HTTPRoute"}) || slices.Contains(targets, target{"Gateway"})
}
