package routespec

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
)

// IsKnownFilter reports whether berth applies a type of filter, or knows that a route is safe without it.
func IsKnownFilter(filterType gatewayv1.HTTPRouteFilterType) bool {
	switch filterType {
	case "RequestHeaderModifier", "ResponseHeaderModifier", "RequestRedirect", "URLRewrite", "RequestMirror", "CORS":
		return true
	}
	return false
}

// IsFramingHeader reports whether a header says how one connection carries a message. No filter may change those.
func IsFramingHeader(name string) bool {
	switch strings.ToLower(name) {
	case "connection", "content-length", "keep-alive", "proxy-connection", "te", "trailer",
		"transfer-encoding", "upgrade":
		return true
	}
	return false
}

// CheckGateway returns an error if a Gateway has an access rule that berth does not enforce.
func CheckGateway(gateway *gatewayv1.Gateway) error {
	if errs, _ := CheckAnnotations(gateway.Annotations); len(errs) > 0 {
		return fmt.Errorf("%s: %s", errs[0].Field, NotEnforced)
	}
	if tls := gateway.Spec.TLS; tls != nil && tls.Frontend != nil {
		if tls.Frontend.Default.Validation != nil || len(tls.Frontend.PerPort) > 0 {
			return fmt.Errorf("spec.tls.frontend asks for client certificates: %s", NotEnforced)
		}
	}
	for i, listener := range gateway.Spec.Listeners {
		if listener.TLS == nil {
			continue
		}
		for _, key := range slices.Sorted(maps.Keys(listener.TLS.Options)) {
			option := strings.ToLower(string(key) + "=" + string(listener.TLS.Options[key]))
			if hasWord(option, "client mutual mtls auth verify") {
				return fmt.Errorf("spec.listeners[%d].tls.options[%s]: %s", i, key, NotEnforced)
			}
		}
	}
	return nil
}
