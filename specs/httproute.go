package specs

import (
	"cmp"
	"encoding/json"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"berth/internal/routespec"
)

// HTTPRoutes route HTTP requests to Services, as the Gateway API describes.
var HTTPRoutes = define(gatewayKind("HTTPRoute", "httproutes", "", "Name,Hostnames,Age"), rules[*gatewayv1.HTTPRoute]{
	setDefaults: defaultHTTPRoute,
	validate:    validateHTTPRoute,
	warnings:    httpRouteWarnings,
	initStatus:  initHTTPRouteStatus,
	convert:     relabelVersion[*gatewayv1.HTTPRoute],
	row:         httpRouteRow,
	export:      exportHTTPRoute,
})

func defaultHTTPRoute(route *gatewayv1.HTTPRoute) {
	spec := &route.Spec
	for i := range spec.ParentRefs {
		orDefault(&spec.ParentRefs[i].Group, gatewayv1.GroupName)
		orDefault(&spec.ParentRefs[i].Kind, "Gateway")
	}
	if spec.Rules == nil {
		spec.Rules = []gatewayv1.HTTPRouteRule{{}}
	}
	for i := range spec.Rules {
		rule := &spec.Rules[i]
		if len(rule.Matches) == 0 {
			rule.Matches = []gatewayv1.HTTPRouteMatch{{}}
		}
		for j := range rule.Matches {
			defaultHTTPMatch(&rule.Matches[j])
		}
		defaultHTTPFilters(rule.Filters)
		for j := range rule.BackendRefs {
			ref := &rule.BackendRefs[j]
			defaultBackendRef(&ref.BackendObjectReference)
			orDefault(&ref.Weight, 1)
			defaultHTTPFilters(ref.Filters)
		}
	}
}

func defaultHTTPMatch(match *gatewayv1.HTTPRouteMatch) {
	orDefault(&match.Path, gatewayv1.HTTPPathMatch{})
	orDefault(&match.Path.Type, gatewayv1.PathMatchPathPrefix)
	orDefault(&match.Path.Value, "/")
	for i := range match.Headers {
		orDefault(&match.Headers[i].Type, gatewayv1.HeaderMatchExact)
	}
	for i := range match.QueryParams {
		orDefault(&match.QueryParams[i].Type, gatewayv1.QueryParamMatchExact)
	}
}

func defaultBackendRef(ref *gatewayv1.BackendObjectReference) {
	orDefault(&ref.Group, "")
	orDefault(&ref.Kind, "Service")
}

func initHTTPRouteStatus(route *gatewayv1.HTTPRoute) {
	route.Generation = 1
	route.Status.Parents = []gatewayv1.RouteParentStatus{}
}

// The limits are those of the Gateway API's definitions.
const (
	maxGatewayItems    = 16
	maxParentRefs      = 32
	maxRuleMatches     = 64
	maxRouteMatches    = 128
	maxHeaderNameBytes = 256
	maxHeaderBytes     = 4096
	maxWeight          = 1_000_000
)

func validateHTTPRoute(route *gatewayv1.HTTPRoute) field.ErrorList {
	var c checks
	spec := &route.Spec
	unenforced, _ := routespec.CheckAnnotations(route.Annotations)
	c.add(unenforced...)
	c.parentRefs(specPath.Child("parentRefs"), spec.ParentRefs)
	c.maxItems(specPath.Child("hostnames"), len(spec.Hostnames), maxGatewayItems)
	for i, host := range spec.Hostnames {
		c.matches(specPath.Child("hostnames").Index(i), string(host), isHostOrWildcard)
	}
	path := specPath.Child("rules")
	c.someItems(path, len(spec.Rules), maxGatewayItems)
	matches := 0
	for i, rule := range spec.Rules {
		matches += len(rule.Matches)
		c.httpRule(path.Index(i), rule)
	}
	if matches > maxRouteMatches {
		c.add(field.Forbidden(path, fmt.Sprintf("may have at most %d matches together", maxRouteMatches)))
	}
	return c.errs
}

func (c *checks) parentRefs(path *field.Path, refs []gatewayv1.ParentReference) {
	c.maxItems(path, len(refs), maxParentRefs)
	sections := map[string]sets.Set[gatewayv1.SectionName]{}
	for i, ref := range refs {
		at := path.Index(i)
		c.gatewayReference(at, *ref.Group, *ref.Kind, ref.Namespace, &ref.Name)
		optionalMatches(c, at.Child("sectionName"), ref.SectionName, validation.IsDNS1123Subdomain)
		c.optionalPort(at.Child("port"), ref.Port)
		parent := fmt.Sprintf("%s/%s/%s/%s", *ref.Group, *ref.Kind, ptr.Deref(ref.Namespace, ""), ref.Name)
		section := ptr.Deref(ref.SectionName, "")
		if seen, ok := sections[parent]; ok && (section == "" || seen.HasAny("", section)) {
			c.add(field.Forbidden(at.Child("sectionName"), "each reference to the same parent must have its own"))
		}
		sections[parent] = sections[parent].Clone().Insert(section)
	}
}

func (c *checks) httpRule(path *field.Path, rule gatewayv1.HTTPRouteRule) {
	optionalMatches(c, path.Child("name"), rule.Name, validation.IsDNS1123Subdomain)
	c.maxItems(path.Child("matches"), len(rule.Matches), maxRuleMatches)
	for i, match := range rule.Matches {
		c.httpMatch(path.Child("matches").Index(i), match)
	}
	c.httpFilters(path.Child("filters"), rule.Filters, rule.Matches)
	for i, filter := range rule.Filters {
		if filter.RequestRedirect != nil && len(rule.BackendRefs) > 0 {
			const detail = "RequestRedirect filter must not be used together with backendRefs"
			c.add(field.Forbidden(path.Child("filters").Index(i), detail))
		}
	}
	c.maxItems(path.Child("backendRefs"), len(rule.BackendRefs), maxGatewayItems)
	for i, ref := range rule.BackendRefs {
		at := path.Child("backendRefs").Index(i)
		c.gatewayReference(at, *ref.Group, *ref.Kind, ref.Namespace, &ref.Name)
		c.optionalPort(at.Child("port"), ref.Port)
		if ref.Port == nil && *ref.Group == "" && *ref.Kind == "Service" {
			c.add(field.Required(at.Child("port"), "a reference to a Service has a port"))
		}
		for _, message := range validation.IsInRange(int(*ref.Weight), 0, maxWeight) {
			c.add(field.Invalid(at.Child("weight"), *ref.Weight, message))
		}
		c.httpFilters(at.Child("filters"), ref.Filters, rule.Matches)
	}
	if timeouts := rule.Timeouts; timeouts != nil {
		at := path.Child("timeouts")
		whole := c.gatewayDuration(at.Child("request"), timeouts.Request)
		if part := c.gatewayDuration(at.Child("backendRequest"), timeouts.BackendRequest); whole > 0 && part > whole {
			c.add(field.Forbidden(at, "backendRequest timeout cannot be longer than request timeout"))
		}
	}
}

var (
	durationFormat = lazyRegexp(`^([0-9]{1,5}(h|m|s|ms)){1,4}$`)
	urlPathFormat  = lazyRegexp(`^([-A-Za-z0-9/._~!$&'()*+,;=:@]|%[0-9a-fA-F]{2})*$`)
)

func (c *checks) gatewayDuration(path *field.Path, text *gatewayv1.Duration) time.Duration {
	if text == nil {
		return 0
	}
	if !durationFormat().MatchString(string(*text)) {
		c.add(field.Invalid(path, *text, "must be a duration in whole h, m, s or ms, such as 10s or 1m30s"))
	}
	duration, _ := time.ParseDuration(string(*text))
	return duration
}

func (c *checks) httpMatch(path *field.Path, match gatewayv1.HTTPRouteMatch) {
	at, value := path.Child("path", "value"), *match.Path.Value
	oneOf(c, path.Child("path", "type"), *match.Path.Type, "Exact", "PathPrefix", "RegularExpression")
	switch {
	case len(value) > maxRoutePathBytes:
		c.add(field.TooLong(at, "", maxRoutePathBytes))
	case *match.Path.Type == gatewayv1.PathMatchRegularExpression:
		c.wholePattern(at, value)
	case !urlPathFormat().MatchString(value):
		c.add(field.Invalid(at, value, "must have only the characters of a URL's path; write others as %XX"))
	default:
		c.cleanPath(at, value)
	}
	if match.Method != nil {
		oneOf(c, path.Child("method"), *match.Method,
			"GET", "HEAD", "POST", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH")
	}
	c.maxItems(path.Child("headers"), len(match.Headers), maxGatewayItems)
	names := sets.New[string]()
	for i, header := range match.Headers {
		at := path.Child("headers").Index(i)
		c.headerName(at.Child("name"), string(header.Name), names)
		c.valueMatch(at, string(*header.Type), header.Value, maxHeaderBytes)
	}
	c.maxItems(path.Child("queryParams"), len(match.QueryParams), maxGatewayItems)
	names.Clear()
	for i, parameter := range match.QueryParams {
		at := path.Child("queryParams").Index(i)
		c.headerName(at.Child("name"), string(parameter.Name), names)
		c.valueMatch(at, string(*parameter.Type), parameter.Value, maxRoutePathBytes)
	}
}

func (c *checks) valueMatch(path *field.Path, matchType, value string, maxBytes int) {
	oneOf(c, path.Child("type"), matchType, "Exact", "RegularExpression")
	c.required(path.Child("value"), value)
	if len(value) > maxBytes {
		c.add(field.TooLong(path.Child("value"), "", maxBytes))
	} else if matchType == "RegularExpression" {
		c.wholePattern(path.Child("value"), value)
	}
}

func (c *checks) wholePattern(path *field.Path, pattern string) {
	if _, err := routespec.WholePattern(pattern); err != nil {
		c.add(field.Invalid(path, pattern, err.Error()))
	}
}

func httpRouteWarnings(route *gatewayv1.HTTPRoute) []string {
	_, warnings := routespec.CheckAnnotations(route.Annotations)
	for i, rule := range route.Spec.Rules {
		path := specPath.Child("rules").Index(i)
		warnings = append(warnings, httpFilterWarnings(path, rule.Filters)...)
		for j, ref := range rule.BackendRefs {
			warnings = append(warnings, httpFilterWarnings(path.Child("backendRefs").Index(j), ref.Filters)...)
		}
	}
	return warnings
}

func httpRouteRow(route *gatewayv1.HTTPRoute, now time.Time) []string {
	var hosts []byte
	if len(route.Spec.Hostnames) > 0 {
		hosts, _ = json.Marshal(route.Spec.Hostnames) // as kubectl prints a custom resource's list
	}
	return []string{route.Name, string(hosts), Age(route.CreationTimestamp, now)}
}

func exportHTTPRoute(route, _ *gatewayv1.HTTPRoute) (needs []string) {
	for _, ref := range route.Spec.ParentRefs {
		namespace := cmp.Or(string(ptr.Deref(ref.Namespace, "")), route.Namespace)
		needs = append(needs, fmt.Sprintf("a cluster needs the %s %s/%s", *ref.Kind, namespace, ref.Name))
	}
	if len(needs) == 0 {
		return []string{"a cluster does not serve a route that has no parentRefs"}
	}
	return needs
}
