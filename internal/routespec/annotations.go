// Package routespec reads what the API's types leave open in a route: its annotations and its patterns. Validation and
// the compiler of routes both use it, so what is accepted is what is enforced.
package routespec

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

const (
	nginxDomain = "nginx.ingress.kubernetes.io"
	// olderDomain has the same annotations. Where both are given, nginxDomain counts.
	olderDomain = "ingress.kubernetes.io"
	// ClassAnnotation is the older form of spec.ingressClassName.
	ClassAnnotation = "kubernetes.io/ingress.class"

	maxSourceRanges = 1000
	maxValueBytes   = 1024
)

var annotationsPath = field.NewPath("metadata", "annotations")

// Settings is what an Ingress's annotations ask for.
type Settings struct {
	BodyBytes                                int64
	ConnectTimeout, ReadTimeout, SendTimeout time.Duration
	// SSLRedirect is for the hosts in spec.tls, and ForceSSLRedirect for all.
	SSLRedirect, ForceSSLRedirect bool
	// BackendProtocol is in upper case, as in "GRPC".
	BackendProtocol string
	UseRegex        bool
	RewriteTarget   string
	UpstreamHost    string
	ForwardedPrefix string
	// Redirect has no path if the request keeps its own.
	Redirect     *url.URL
	RedirectCode int
	// Canary marks an Ingress that is to get only a share of another's requests.
	Canary bool

	Allow, Deny []netip.Prefix
	// AuthSecret is in the Ingress's namespace. It has a key for each user if AuthIsMap, and else the key "auth".
	AuthSecret, AuthRealm string
	AuthIsMap             bool

	namespace string
	wantsAuth bool
}

// Read returns an Ingress's settings. It must not be served if there are errors.
func Read(ingress *networkingv1.Ingress) (s Settings, errs field.ErrorList, warnings []string) {
	s.namespace = ingress.Namespace
	others := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(ingress.Annotations)) { // olderDomain comes first
		domain, name, _ := strings.Cut(key, "/")
		value := strings.TrimSpace(ingress.Annotations[key])
		if value == "" || domain != nginxDomain && domain != olderDomain {
			others[key] = value
			continue
		}
		err := s.set(name, value)
		switch {
		case errors.Is(err, errUnknown):
			others[key] = value
		case err != nil && isAccessName(name):
			errs = append(errs, field.Invalid(annotationsPath.Key(key), value, err.Error()+", so "+NotEnforced))
		case err != nil:
			errs = append(errs, field.Invalid(annotationsPath.Key(key), value, err.Error()))
		}
	}
	if s.wantsAuth && s.AuthSecret == "" && len(errs) == 0 {
		path := annotationsPath.Key(nginxDomain + "/auth-secret")
		errs = append(errs, field.Required(path, "it names the Secret with the passwords, without which "+NotEnforced))
	}
	unenforced, warnings := CheckAnnotations(others)
	if s.Canary {
		warnings = append(warnings, "a canary Ingress gets no requests; an HTTPRoute can share them out by weight")
	}
	return s, append(errs, unenforced...), warnings
}

var errUnknown = errors.New("unknown annotation")

func (s *Settings) set(name, value string) (err error) {
	switch name {
	case "proxy-body-size":
		s.BodyBytes, err = parseSize(value)
	case "proxy-connect-timeout":
		s.ConnectTimeout, err = parseSeconds(value)
	case "proxy-read-timeout":
		s.ReadTimeout, err = parseSeconds(value)
	case "proxy-send-timeout":
		s.SendTimeout, err = parseSeconds(value)
	case "ssl-redirect":
		s.SSLRedirect, err = parseBool(value)
	case "force-ssl-redirect":
		s.ForceSSLRedirect, err = parseBool(value)
	case "use-regex":
		s.UseRegex, err = parseBool(value)
	case "canary":
		s.Canary, err = parseBool(value)
	case "backend-protocol":
		s.BackendProtocol = strings.ToUpper(value)
		err = oneOf(s.BackendProtocol, "HTTP", "HTTPS", "GRPC", "GRPCS", "AUTO_HTTP")
	case "rewrite-target":
		s.RewriteTarget, err = value, checkRewriteTarget(value)
	case "upstream-vhost":
		s.UpstreamHost, err = value, checkHost(value)
	case "x-forwarded-prefix":
		s.ForwardedPrefix, err = value, checkHeaderValue(value)
	case "permanent-redirect":
		s.Redirect, err = parseRedirect(value)
		s.RedirectCode = 301
	case "temporal-redirect":
		s.Redirect, err = parseRedirect(value)
		s.RedirectCode = 302
	case "permanent-redirect-code", "temporal-redirect-code":
		s.RedirectCode, _ = strconv.Atoi(value)
		err = oneOf(value, "301", "302", "303", "307", "308")
	default:
		return s.setAccess(name, value)
	}
	return err
}

func (s *Settings) setAccess(name, value string) (err error) {
	switch name {
	case "allowlist-source-range", "whitelist-source-range":
		var ranges []netip.Prefix
		ranges, err = parseRanges(value)
		if s.Allow != nil && err == nil && !slices.Equal(ranges, s.Allow) {
			err = errors.New("another annotation allows other addresses")
		}
		s.Allow = ranges
	case "denylist-source-range":
		var ranges []netip.Prefix
		ranges, err = parseRanges(value)
		s.Deny = append(s.Deny, ranges...)
	case "auth-type":
		s.wantsAuth, err = true, oneOf(value, "basic")
	case "auth-secret":
		s.AuthSecret, err = parseSecretName(value, s.namespace)
	case "auth-secret-type":
		s.AuthIsMap, err = value == "auth-map", oneOf(value, "auth-file", "auth-map")
	case "auth-realm":
		s.wantsAuth = true
		s.AuthRealm, err = value, checkHeaderText(value)
	default:
		return errUnknown
	}
	return err
}

func oneOf(value string, allowed ...string) error {
	if !slices.Contains(allowed, value) {
		return errors.New("berth supports only " + strings.Join(allowed, ", "))
	}
	return nil
}

func parseBool(text string) (bool, error) {
	value, err := strconv.ParseBool(text)
	if err != nil {
		return false, errors.New(`must be "true" or "false"`)
	}
	return value, nil
}

func parseSize(text string) (int64, error) {
	text = strings.ToLower(text)
	digits := strings.TrimRight(text, "kmg")
	shift, isUnit := map[string]int{"": 0, "k": 10, "m": 20, "g": 30}[text[len(digits):]]
	size, err := strconv.ParseInt(digits, 10, 64)
	if err != nil || !isUnit || size < 0 || size > math.MaxInt64>>shift {
		return 0, errors.New("must be a size such as 512k, 8m or 1g, or 0 for no limit")
	}
	return size << shift, nil
}

func parseSeconds(text string) (time.Duration, error) {
	seconds, err := strconv.ParseUint(strings.TrimSuffix(text, "s"), 10, 32)
	if err != nil {
		return 0, errors.New("must be a number of seconds")
	}
	return time.Duration(seconds) * time.Second, nil
}

func parseRanges(text string) (ranges []netip.Prefix, err error) {
	for item := range strings.FieldsSeq(strings.ReplaceAll(text, ",", " ")) {
		prefix, err := netip.ParsePrefix(item)
		if address, notAddress := netip.ParseAddr(item); notAddress == nil && address.Zone() == "" {
			prefix, err = address.Prefix(address.BitLen())
		}
		if err != nil {
			return nil, fmt.Errorf("%q is not an address or a range such as 10.0.0.0/8", item)
		}
		if prefix.Addr().Is4In6() && prefix.Bits() >= 96 { // clients' addresses are compared in their IPv4 form
			prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-96)
		}
		ranges = append(ranges, prefix.Masked())
	}
	if len(ranges) == 0 || len(ranges) > maxSourceRanges {
		return nil, fmt.Errorf("must list 1 to %d ranges", maxSourceRanges)
	}
	return ranges, nil
}

func parseSecretName(text, ownNamespace string) (string, error) {
	name := strings.TrimPrefix(text, ownNamespace+"/")
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return "", errors.New("must name a Secret in the Ingress's own namespace")
	}
	return name, nil
}

var errVariable = errors.New("berth does not have nginx's variables")

func checkHeaderText(text string) error {
	if len(text) > maxValueBytes || !httpguts.ValidHeaderFieldValue(text) {
		return fmt.Errorf("must be one line of at most %d bytes", maxValueBytes)
	}
	return nil
}

func checkHeaderValue(text string) error {
	if strings.Contains(text, "$") {
		return errVariable
	}
	return checkHeaderText(text)
}

func checkHost(text string) error {
	if !httpguts.ValidHostHeader(text) {
		return errors.New("must be a host name, with or without a port")
	}
	return checkHeaderValue(text)
}

func checkRewriteTarget(target string) error {
	for _, afterDollar := range strings.Split(target, "$")[1:] {
		if afterDollar == "" || afterDollar[0] < '1' || afterDollar[0] > '9' {
			return fmt.Errorf("%w; only $1 to $9 are replaced", errVariable)
		}
	}
	if !strings.ContainsAny(target[:1], "/$") || strings.ContainsAny(target, " \t#") {
		return errors.New("must be a path such as /$1, without spaces or a fragment")
	}
	return checkHeaderText(target)
}

func parseRedirect(text string) (*url.URL, error) {
	text, keepsPath := strings.CutSuffix(text, "$request_uri")
	to, err := url.Parse(text)
	isHTTP := err == nil && (to.Scheme == "http" || to.Scheme == "https") && to.Hostname() != ""
	if !isHTTP || to.User != nil || to.Fragment != "" || keepsPath && to.RequestURI() != "/" {
		return nil, errors.New("must be a URL such as https://example.com/new or https://example.com$request_uri")
	}
	to.Path = cmp.Or(to.Path, "/")
	if keepsPath {
		to.Path = ""
	}
	return to, checkHeaderValue(text)
}
