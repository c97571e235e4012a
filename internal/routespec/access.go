package routespec

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// NotEnforced is in each error about a rule that says who may use a route.
const NotEnforced = "berth would not enforce this access rule"

// Unenforced is the reason why a route with such a rule is refused.
const Unenforced = NotEnforced + ", and does not serve a route without it. " +
	`Remove the rule, or add the annotation berth/closed: "true" to have the route answer 403`

// Controllers are too many to list their annotations, so these are told by their words. A doubt ends in a refusal.
const (
	// controllerWords are in the domains of ingress controllers' annotations.
	controllerWords = `ingress nginx traefik haproxy kong contour apisix pomerium ngrok zalando higress gke.io envoy
		ambassador caddy kgateway solo.io bunkerweb cilium citrix f5.com appscode cloudflare tailscale openshift.io`
	// accessWords mark an access rule among a controller's annotations.
	accessWords = `auth jwt oidc saml allow deny block whitelist blacklist white-list black-list source-range cidr acl
		restrict access middleware plugin filter predicate skipper-routes polic waf modsecurity owasp app-protect
		security-group client-cert client-ca clientca mtls verify-client tls.options passthrough csrf snippet actions.
		conditions. config-backend config-frontend frontend-config frontendconfig modules override internal`
	// harmlessWords are in names that have one of those, and protect nothing.
	harmlessWords = `cors limit-whitelist limit-allowlist access-log ssl-policy negotiation-policy lb-policy
		allow-http access-control-allow`
	// needlessNames tune buffers or switch on WebSockets. The ingress streams bodies and passes upgrades unasked.
	needlessNames = `proxy-buffering proxy-request-buffering proxy-buffer-size proxy-buffers-number proxy-buffers
		proxy-busy-buffers-size proxy-max-temp-file-size client-body-buffer-size proxy-http-version websocket-services`
	// plainAccessWords mark an access rule in any domain.
	plainAccessWords = "auth-url auth-type auth-secret basic-auth forward-auth whitelist allowlist source-range"
	// harmlessDirectives begin the names of the nginx directives that cannot turn a client away.
	harmlessDirectives = `location add_header more_set_headers more_clear_headers expires gzip brotli charset access_log
		error_log log_not_found server_tokens client_ keepalive_ send_timeout chunked_transfer_encoding proxy_set_header
		proxy_hide_header proxy_http_version proxy_buffer proxy_busy_ proxy_request_buffering proxy_cache proxy_redirect
		proxy_read_timeout proxy_send_timeout proxy_connect_timeout proxy_max_temp_file_size grpc_read_timeout
		grpc_send_timeout grpc_set_header sub_filter`
)

func hasWord(text, words string) bool {
	return slices.ContainsFunc(strings.Fields(words), func(word string) bool { return strings.Contains(text, word) })
}

func isAccessName(name string) bool {
	return hasWord(name, accessWords) && !hasWord(name, harmlessWords)
}

// CheckAnnotations looks through annotations that berth does not act on. It returns an error for each that restricts
// access, and a warning that names the others that are meant for an ingress controller.
func CheckAnnotations(annotations map[string]string) (errs field.ErrorList, warnings []string) {
	var ignored []string
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		value := strings.ToLower(strings.TrimSpace(annotations[key]))
		domain, name, _ := strings.Cut(strings.ToLower(key), "/")
		isForController := hasWord(domain, controllerWords) || strings.HasPrefix(name, "ingress.")
		isOff := value == "false" || value == "off"
		switch {
		case value == "" || key == ClassAnnotation || slices.Contains(strings.Fields(needlessNames), name):
		case isForController && strings.Contains(name, "snippet") && isHarmlessSnippet(value):
			ignored = append(ignored, key)
		case isForController && isAccessName(name) && !isOff,
			strings.Contains(domain, ".") && hasWord(name, plainAccessWords) && isAccessName(name) && !isOff:
			errs = append(errs, field.Forbidden(annotationsPath.Key(key), Unenforced))
		case isForController:
			ignored = append(ignored, key)
		}
	}
	if len(ignored) > 0 {
		warnings = []string{"requests will be served without what these annotations ask for: " + strings.Join(ignored, ", ")}
	}
	return errs, warnings
}

// isHarmlessSnippet reports whether a piece of nginx's configuration only tunes buffers, headers and the like.
func isHarmlessSnippet(snippet string) bool {
	for _, directive := range directives(snippet) {
		isPrefix := func(harmless string) bool { return strings.HasPrefix(directive, harmless) }
		if !slices.ContainsFunc(strings.Fields(harmlessDirectives), isPrefix) {
			return false
		}
	}
	return true
}

// directives returns the first word of each statement. A line's end counts as a statement's, in case one lacks its ";".
func directives(snippet string) (names []string) {
	for line := range strings.Lines(snippet) {
		var statement strings.Builder
		var quote rune
		for _, r := range line + ";" {
			switch {
			case r == quote:
				quote = 0
			case quote != 0:
			case r == '"' || r == '\'':
				quote = r
				statement.WriteRune(r)
			case strings.ContainsRune(";{}", r):
				words := strings.Fields(statement.String())
				names = append(names, words[:min(len(words), 1)]...)
				statement.Reset()
			default:
				statement.WriteRune(r)
			}
		}
		if quote != 0 && !strings.HasPrefix(strings.TrimSpace(line), "#") {
			names = append(names, string(quote)) // what follows it is unknown
		}
	}
	return slices.DeleteFunc(names, func(name string) bool { return strings.HasPrefix(name, "#") })
}

// CheckService returns an error if a Service has an access rule for the routes that lead to it. Kong and HAProxy read
// such annotations from Services too.
func CheckService(service *corev1.Service) error {
	annotations := maps.Clone(service.Annotations)
	maps.DeleteFunc(annotations, func(key, _ string) bool {
		return !strings.HasPrefix(key, "konghq.com/") && !strings.HasPrefix(key, "haproxy.org/")
	})
	if errs, _ := CheckAnnotations(annotations); len(errs) > 0 {
		return fmt.Errorf("the Service %s has %s: %s", service.Name, errs[0].Field, NotEnforced)
	}
	return nil
}
