package route

import (
	"net/http"
	"net/netip"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"berth/internal/routespec"
	"berth/specs"
)

// httpRouteCompiler compiles one HTTPRoute.
type httpRouteCompiler struct {
	*compiler
	record   specs.Record
	route    *gatewayv1.HTTPRoute
	resolved metav1.Condition
	// backendProblems count only if it is served.
	backendProblems []string
}

func (c *compiler) httpRoute(record specs.Record) {
	route := record.Object.(*gatewayv1.HTTPRoute)
	h := httpRouteCompiler{compiler: c, record: record, route: route, resolved: isTrue("ResolvedRefs", "")}
	attachments, parents := c.attach(route)
	rejectAll := func(problem string) {
		c.report(route, problem)
		for i := range parents {
			parents[i].accepted = isFalse("Accepted", "UnsupportedValue", problem)
		}
	}
	for _, p := range parents {
		if p.accepted.Status == metav1.ConditionFalse {
			c.report(route, p.accepted.Message)
		}
	}
	rules := h.allRules()
	errs, _ := specs.Validate(route)
	if why := whyClosed(route, errs); why != "" {
		rejectAll(why)
		for i := range rules {
			rules[i].close()
		}
	}
	if attached, err := attachRules(rules, attachments); err != nil {
		rejectAll("it is not served: " + err.Error())
	} else {
		c.addRules(attached)
	}
	if len(attachments) > 0 {
		c.isServed = true
		for _, problem := range h.backendProblems {
			c.report(route, problem)
		}
	}
	resolved := h.resolved // the cache keeps this function, which must not keep the view
	c.setStatus = func(obj specs.Object, _ *Compiled, _ []netip.Addr, now metav1.Time) {
		setRouteStatus(obj.(*gatewayv1.HTTPRoute), parents, resolved, now)
	}
}

// attachRules repeats a route's rules for each of its hosts and schemes.
func attachRules(rules []rankedRule, attachments []attachment) (attached []rankedRule, err error) {
	var size budget
	for _, a := range attachments {
		for _, r := range rules {
			r.Match.Host, r.Match.Scheme, r.Match.AnyDepth = a.host, a.scheme, true
			switch {
			case a.exposure == behindClosedGateway:
				r.close()
			case a.exposure == withoutGateway && r.onlyRedirectsToHTTPS():
				// It was written for a plain listener, beside a route for an HTTPS one. Now both are on both ports.
				if a.scheme == "https" {
					continue
				}
				r.Match.Scheme, r.preferred = "http", true
			}
			if err := size.spend(r.Rule); err != nil {
				return nil, err
			}
			attached = append(attached, r)
		}
	}
	return attached, nil
}

func (r *Rule) onlyRedirectsToHTTPS() bool {
	to := r.Filters.Redirect
	return to != nil && to.Scheme == "https" && to.Host == "" && to.Path == nil && (to.Port == 0 || to.Port == 443)
}

// allRules returns a rule for each match, without its host.
func (h *httpRouteCompiler) allRules() (rules []rankedRule) {
	for _, spec := range h.route.Spec.Rules {
		r := rankedRule{Rule: Rule{Source: sourceOf(h.route), Filters: filtersOf(spec.Filters)}, owner: h.record}
		for _, ref := range spec.BackendRefs {
			target := h.backend(ref.BackendObjectReference)
			target.Weight, target.Filters = int(*ref.Weight), filtersOf(ref.Filters)
			if target.Weight > 0 {
				r.Targets = append(r.Targets, target)
			}
		}
		if timeouts := spec.Timeouts; timeouts != nil {
			r.Limits = Limits{Request: duration(timeouts.Request), BackendRequest: duration(timeouts.BackendRequest)}
		}
		for _, match := range spec.Matches {
			rules = append(rules, r.withMatch(match))
		}
	}
	return rules
}

func duration(text *gatewayv1.Duration) time.Duration {
	parsed, _ := time.ParseDuration(string(ptr.Deref(text, "0s"))) // validated
	return parsed
}

func (h *httpRouteCompiler) backend(ref gatewayv1.BackendObjectReference) Target {
	invalid := Target{Refusal: &Refusal{http.StatusInternalServerError, "this route's backend is not valid"}}
	if *ref.Group != "" || *ref.Kind != "Service" {
		h.unresolved("InvalidKind", "a route can lead only to a Service, and not to a "+string(*ref.Kind))
		return invalid
	}
	key := specs.Services.Key(namespaceOf(ref.Namespace, h.route), string(ref.Name))
	if err := h.checkGrant(h.route, key); err != nil {
		h.unresolved("RefNotPermitted", err.Error())
		return invalid
	}
	port := intstr.FromInt32(ptr.Deref(ref.Port, 0))
	target, err := h.target(key.Namespace, key.Name, port, http.StatusInternalServerError)
	if err != nil {
		h.unresolved("BackendNotFound", err.Error())
	}
	return target
}

func (h *httpRouteCompiler) unresolved(reason, problem string) {
	h.backendProblems = append(h.backendProblems, problem)
	if h.resolved.Status == metav1.ConditionTrue {
		h.resolved = isFalse("ResolvedRefs", reason, problem)
	}
}

func (r rankedRule) withMatch(spec gatewayv1.HTTPRouteMatch) rankedRule {
	switch path := *spec.Path.Value; *spec.Path.Type {
	case gatewayv1.PathMatchExact:
		r.setPath(Exact, path)
	case gatewayv1.PathMatchRegularExpression:
		r.Match.PathType, r.Match.Path, r.pathLength = Regexp, wholePattern(path), len(path)
	default:
		r.setPath(Prefix, path)
	}
	r.Match.Method = string(ptr.Deref(spec.Method, ""))
	for _, header := range spec.Headers {
		name := http.CanonicalHeaderKey(string(header.Name))
		if !slices.ContainsFunc(r.Match.Headers, func(earlier ValueMatch) bool { return earlier.Name == name }) {
			r.Match.Headers = append(r.Match.Headers, valueMatch(name, string(*header.Type), header.Value))
		}
	}
	for _, parameter := range spec.QueryParams {
		match := valueMatch(string(parameter.Name), string(*parameter.Type), parameter.Value)
		r.Match.Query = append(r.Match.Query, match)
	}
	return r
}

func valueMatch(name, matchType, value string) ValueMatch {
	if matchType == "RegularExpression" {
		return ValueMatch{name, wholePattern(value), true}
	}
	return ValueMatch{Name: name, Value: value}
}

// wholePattern makes a pattern that is not valid match nothing, so that it takes no other route's requests.
func wholePattern(written string) string {
	pattern, err := routespec.WholePattern(written)
	if err != nil {
		return `\b\B`
	}
	return pattern
}
