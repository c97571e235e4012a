package route

import (
	"net/http"
	"slices"

	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"berth/internal/routespec"
)

func filtersOf(specs []gatewayv1.HTTPRouteFilter) (filters Filters) {
	for _, spec := range specs {
		switch {
		case spec.RequestHeaderModifier != nil:
			filters.Request = headerChangesOf(spec.RequestHeaderModifier)
			isHost := func(line Header) bool { return line.Name == "Host" } // net/http keeps it apart from the others
			if i := slices.IndexFunc(filters.Request.Set, isHost); i >= 0 {
				filters.Host = filters.Request.Set[i].Value
				filters.Request.Set = slices.DeleteFunc(filters.Request.Set, isHost)
			}
		case spec.ResponseHeaderModifier != nil:
			filters.Response = headerChangesOf(spec.ResponseHeaderModifier)
		case spec.URLRewrite != nil:
			filters.Host = string(ptr.Deref(spec.URLRewrite.Hostname, gatewayv1.PreciseHostname(filters.Host)))
			filters.Path = pathRewriteOf(spec.URLRewrite.Path)
		case spec.RequestRedirect != nil:
			to := spec.RequestRedirect
			filters.Redirect = &Redirect{
				Status: *to.StatusCode,
				Scheme: ptr.Deref(to.Scheme, ""),
				Host:   string(ptr.Deref(to.Hostname, "")),
				Port:   int(ptr.Deref(to.Port, 0)),
				Path:   pathRewriteOf(to.Path),
			}
		}
	}
	return filters
}

func pathRewriteOf(spec *gatewayv1.HTTPPathModifier) *PathRewrite {
	switch {
	case spec == nil:
		return nil
	case spec.ReplaceFullPath != nil:
		return &PathRewrite{Exact, *spec.ReplaceFullPath}
	default:
		return &PathRewrite{Prefix, ptr.Deref(spec.ReplacePrefixMatch, "")}
	}
}

func headerChangesOf(spec *gatewayv1.HTTPHeaderFilter) HeaderChanges {
	remove := slices.DeleteFunc(slices.Clone(spec.Remove), routespec.IsFramingHeader)
	return HeaderChanges{headersOf(spec.Set), headersOf(spec.Add), remove}
}

// headersOf keeps the first of the lines whose names differ only in case.
func headersOf(lines []gatewayv1.HTTPHeader) (headers []Header) {
	for _, line := range lines {
		name := http.CanonicalHeaderKey(string(line.Name))
		isRepeated := slices.ContainsFunc(headers, func(earlier Header) bool { return earlier.Name == name })
		if !isRepeated && !routespec.IsFramingHeader(name) {
			headers = append(headers, Header{name, line.Value})
		}
	}
	return headers
}
