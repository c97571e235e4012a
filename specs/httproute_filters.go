package specs

import (
	"cmp"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"berth/internal/routespec"
)

func defaultHTTPFilters(filters []gatewayv1.HTTPRouteFilter) {
	for _, filter := range filters {
		if filter.RequestRedirect != nil {
			orDefault(&filter.RequestRedirect.StatusCode, 302)
		}
		if filter.RequestMirror != nil {
			defaultBackendRef(&filter.RequestMirror.BackendRef)
		}
	}
}

func (c *checks) httpFilters(
	path *field.Path, filters []gatewayv1.HTTPRouteFilter, matches []gatewayv1.HTTPRouteMatch,
) {
	c.maxItems(path, len(filters), maxGatewayItems)
	types := sets.New[string]()
	for i, filter := range filters {
		at := path.Index(i)
		c.httpFilterType(at, filter)
		if filter.Type != "RequestMirror" && filter.Type != "ExtensionRef" {
			c.unique(at.Child("type"), string(filter.Type), types)
		}
		c.headerChanges(at.Child("requestHeaderModifier"), filter.RequestHeaderModifier)
		c.headerChanges(at.Child("responseHeaderModifier"), filter.ResponseHeaderModifier)
		if redirect := filter.RequestRedirect; redirect != nil {
			c.redirect(at.Child("requestRedirect"), redirect)
			c.pathModifier(at.Child("requestRedirect", "path"), redirect.Path, matches)
		}
		if rewrite := filter.URLRewrite; rewrite != nil {
			optionalMatches(c, at.Child("urlRewrite", "hostname"), rewrite.Hostname, validation.IsDNS1123Subdomain)
			c.pathModifier(at.Child("urlRewrite", "path"), rewrite.Path, matches)
		}
	}
	if types.HasAll("RequestRedirect", "URLRewrite") {
		c.add(field.Forbidden(path, "may have a RequestRedirect or a URLRewrite, but not both"))
	}
}

// httpFilterType checks that a filter has the field that its type names, and no other.
func (c *checks) httpFilterType(path *field.Path, filter gatewayv1.HTTPRouteFilter) {
	if filter.Type == "" {
		c.add(field.Required(path.Child("type"), ""))
		return
	}
	if !routespec.IsKnownFilter(filter.Type) {
		refusedBySupportLevel := filter.ExtensionRef != nil && filter.ExtensionRef.Name != "" ||
			filter.ExternalAuth != nil && filter.ExternalAuth.BackendRef.Name != ""
		if !refusedBySupportLevel {
			c.add(field.Invalid(path.Child("type"), filter.Type, routespec.Unenforced))
		}
		return
	}
	for name, value := range jsonFields(reflect.ValueOf(filter)) {
		isNamed := strings.EqualFold(name, string(filter.Type))
		switch {
		case name == "type":
		case isNamed && value.IsNil():
			c.add(field.Required(path.Child(name), "a filter of the type "+string(filter.Type)+" has this field"))
		case !isNamed && !value.IsNil():
			c.add(field.Forbidden(path.Child(name), "does not belong in a filter of the type "+string(filter.Type)))
		}
	}
}

func (c *checks) headerChanges(path *field.Path, changes *gatewayv1.HTTPHeaderFilter) {
	if changes == nil {
		return
	}
	c.headerLines(path.Child("set"), changes.Set)
	c.headerLines(path.Child("add"), changes.Add)
	c.maxItems(path.Child("remove"), len(changes.Remove), maxGatewayItems)
	names := sets.New[string]()
	for i, name := range changes.Remove {
		c.headerName(path.Child("remove").Index(i), name, names)
	}
}

func (c *checks) headerLines(path *field.Path, lines []gatewayv1.HTTPHeader) {
	c.maxItems(path, len(lines), maxGatewayItems)
	names := sets.New[string]()
	for i, line := range lines {
		c.headerName(path.Index(i).Child("name"), string(line.Name), names)
		at := path.Index(i).Child("value")
		c.required(at, line.Value)
		if len(line.Value) > maxHeaderBytes {
			c.add(field.TooLong(at, "", maxHeaderBytes))
		} else if !httpguts.ValidHeaderFieldValue(line.Value) {
			c.add(field.Invalid(at, line.Value, "must be one line, without control characters"))
		}
	}
}

func (c *checks) headerName(path *field.Path, name string, seen sets.Set[string]) {
	c.unique(path, name, seen)
	if len(name) > maxHeaderNameBytes {
		c.add(field.TooLong(path, "", maxHeaderNameBytes))
	} else if !httpguts.ValidHeaderFieldName(name) {
		c.add(field.Invalid(path, name, "must be a name such as X-Request-Id"))
	}
}

func (c *checks) redirect(path *field.Path, redirect *gatewayv1.HTTPRequestRedirectFilter) {
	if redirect.Scheme != nil {
		oneOf(c, path.Child("scheme"), *redirect.Scheme, "http", "https")
	}
	optionalMatches(c, path.Child("hostname"), redirect.Hostname, validation.IsDNS1123Subdomain)
	c.optionalPort(path.Child("port"), redirect.Port)
	oneOf(c, path.Child("statusCode"), strconv.Itoa(*redirect.StatusCode), "301", "302", "303", "307", "308")
}

func (c *checks) pathModifier(
	path *field.Path, change *gatewayv1.HTTPPathModifier, matches []gatewayv1.HTTPRouteMatch,
) {
	if change == nil {
		return
	}
	oneOf(c, path.Child("type"), change.Type, "ReplaceFullPath", "ReplacePrefixMatch")
	c.replacement(path.Child("replaceFullPath"), change.ReplaceFullPath, change.Type == "ReplaceFullPath")
	c.replacement(path.Child("replacePrefixMatch"), change.ReplacePrefixMatch, change.Type == "ReplacePrefixMatch")
	hasOnePrefix := len(matches) == 1 && *matches[0].Path.Type == gatewayv1.PathMatchPathPrefix
	if change.ReplacePrefixMatch != nil && !hasOnePrefix {
		c.add(field.Forbidden(path.Child("replacePrefixMatch"), "exactly one PathPrefix match must be specified"))
	}
}

func (c *checks) replacement(path *field.Path, value *string, isNamedByType bool) {
	switch {
	case value == nil && isNamedByType:
		c.add(field.Required(path, "the type names this field"))
	case value == nil:
	case !isNamedByType:
		c.add(field.Forbidden(path, "the type names another field"))
	case len(*value) > maxRoutePathBytes:
		c.add(field.TooLong(path, "", maxRoutePathBytes))
	}
}

func httpFilterWarnings(parent *field.Path, filters []gatewayv1.HTTPRouteFilter) (warnings []string) {
	for i, filter := range filters {
		for _, name := range changedHeaders(cmp.Or(filter.RequestHeaderModifier, filter.ResponseHeaderModifier)) {
			if routespec.IsFramingHeader(name) {
				path := parent.Child("filters").Index(i).String()
				warnings = append(warnings, path+" cannot change "+name+", which belongs to the connection")
			}
		}
	}
	return warnings
}

func changedHeaders(changes *gatewayv1.HTTPHeaderFilter) (names []string) {
	if changes == nil {
		return nil
	}
	for _, line := range slices.Concat(changes.Set, changes.Add) {
		names = append(names, string(line.Name))
	}
	return append(names, changes.Remove...)
}
