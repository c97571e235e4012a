package route

import (
	"cmp"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"berth/internal/routespec"
	"berth/specs"
)

// ingressCompiler compiles one Ingress.
type ingressCompiler struct {
	*compiler
	ingress  *networkingv1.Ingress
	settings routespec.Settings
	// common has what all its rules share.
	common rankedRule
}

func (c *compiler) ingress(record specs.Record) {
	ingress := record.Object.(*networkingv1.Ingress)
	settings, errs, _ := routespec.Read(ingress)
	class := ptr.Deref(ingress.Spec.IngressClassName, ingress.Annotations[routespec.ClassAnnotation])
	isServed := c.options.serves(class) && !settings.Canary
	c.setStatus = func(obj specs.Object, _ *Compiled, addresses []netip.Addr, _ metav1.Time) {
		var list []networkingv1.IngressLoadBalancerIngress
		for _, address := range addresses {
			if isServed {
				list = append(list, networkingv1.IngressLoadBalancerIngress{IP: address.String()})
			}
		}
		obj.(*networkingv1.Ingress).Status.LoadBalancer.Ingress = list
	}
	if !isServed {
		return
	}
	c.isServed = true
	for _, tls := range ingress.Spec.TLS {
		certificate := Certificate{sourceOf(ingress), tls.Hosts, ingress.Namespace, tls.SecretName}
		c.certificates = append(c.certificates, certificate)
	}
	i := ingressCompiler{c, ingress, settings, rankedRule{Rule: Rule{Source: sourceOf(ingress)}, owner: record}}
	if why := whyClosed(ingress, errs); why != "" {
		i.common.Refusal = closed
		c.report(ingress, why)
	} else {
		i.applySettings()
	}
	c.addRules(i.withinBudget(i.allRules()))
}

func (i *ingressCompiler) applySettings() {
	s, r := &i.settings, &i.common
	r.Limits = Limits{BodyBytes: s.BodyBytes, Connect: s.ConnectTimeout, Read: s.ReadTimeout, Send: s.SendTimeout}
	r.Access = Access{Allow: s.Allow, Deny: s.Deny}
	r.Filters.Host = s.UpstreamHost
	if s.ForwardedPrefix != "" {
		r.Filters.Request.Set = []Header{{"X-Forwarded-Prefix", s.ForwardedPrefix}}
	}
	if to := s.Redirect; to != nil {
		port, _ := strconv.Atoi(to.Port())
		r.Filters.Redirect = &Redirect{Status: s.RedirectCode, Scheme: to.Scheme, Host: to.Hostname(), Port: port}
		if to.Path != "" {
			r.Filters.Redirect.Path = &PathRewrite{Regexp, to.RequestURI()}
		}
	}
	if s.AuthSecret == "" {
		return
	}
	users, err := i.basicAuth(i.ingress.Namespace, *s)
	if len(users) == 0 {
		r.Refusal = &Refusal{http.StatusServiceUnavailable, "this route's passwords are not available"}
		i.report(i.ingress, "it is closed: "+err.Error())
		return
	}
	if err != nil {
		i.report(i.ingress, err.Error())
	}
	r.Access.BasicAuth = &BasicAuth{cmp.Or(s.AuthRealm, "Authentication required"), users}
}

// withinBudget closes all the rules if they are too large. Without them, their requests would go to other routes.
func (i *ingressCompiler) withinBudget(rules []rankedRule) []rankedRule {
	var size budget
	if !slices.ContainsFunc(rules, func(r rankedRule) bool { return size.spend(r.Rule) != nil }) {
		return rules
	}
	i.report(i.ingress, "it is closed: "+errTooLarge.Error())
	for n := range rules {
		rules[n].close()
	}
	return rules
}

func (i *ingressCompiler) allRules() (rules []rankedRule) {
	spec := &i.ingress.Spec
	for _, byHost := range spec.Rules {
		for _, path := range ptr.Deref(byHost.HTTP, networkingv1.HTTPIngressRuleValue{}).Paths {
			rules = append(rules, i.pathRule(byHost.Host, path))
		}
	}
	if spec.DefaultBackend == nil {
		return rules
	}
	// It is the default of its own hosts, and of all others unless an Ingress without rules offers to be.
	for _, byHost := range spec.Rules {
		if byHost.Host != "" {
			rules = append(rules, i.rule(Match{Host: byHost.Host, Fallback: true}, *spec.DefaultBackend))
		}
	}
	forAnyHost := i.rule(Match{Fallback: true}, *spec.DefaultBackend)
	forAnyHost.preferred = len(spec.Rules) == 0
	forAnyHost.isSpare = len(spec.Rules) > 0
	return append(rules, forAnyHost)
}

func (i *ingressCompiler) pathRule(host string, path networkingv1.HTTPIngressPath) rankedRule {
	r := i.rule(Match{Host: host}, path.Backend)
	pattern, err := i.settings.Pattern(path)
	pathType := ptr.Deref(path.PathType, networkingv1.PathTypePrefix)
	switch {
	case err != nil:
		i.report(i.ingress, "the path "+path.Path+" is closed: "+err.Error())
		r.Refusal = closed
		r.setPath(Prefix, path.Path)
	case pattern != "":
		r.Match.PathType, r.Match.Path, r.pathLength = Regexp, pattern, len(path.Path)
	case pathType == networkingv1.PathTypeExact:
		r.setPath(Exact, path.Path)
	case pathType == networkingv1.PathTypeImplementationSpecific: // clouds' load balancers write a prefix as "/api/*"
		r.setPath(Prefix, strings.TrimSuffix(path.Path, "/*"))
	default:
		r.setPath(Prefix, path.Path)
	}
	if target := i.settings.RewriteTarget; target != "" && target != path.Path {
		r.Filters.Path = &PathRewrite{Regexp, target}
	}
	return r
}

// setPath gives a rule a plain path, in the form in which requests' paths are compared.
func (r *rankedRule) setPath(pathType PathType, written string) {
	if cleaned, ok := cleanPath(escapePath(written)); ok {
		written = cleaned.decoded
	}
	if pathType == Prefix {
		written = strings.TrimSuffix(written, "/")
	}
	r.Match.PathType, r.Match.Path, r.pathLength = pathType, written, len(written)
}

func (i *ingressCompiler) rule(match Match, backend networkingv1.IngressBackend) rankedRule {
	r := i.common
	r.Match = match
	if r.Refusal != nil {
		return r
	}
	r.Access.HTTPSOnly = i.settings.ForceSSLRedirect || i.settings.SSLRedirect && i.hasTLS(match.Host)
	if r.Filters.Redirect != nil || backend.Service == nil {
		return r
	}
	port := intstr.FromInt32(backend.Service.Port.Number)
	if name := backend.Service.Port.Name; name != "" {
		port = intstr.FromString(name)
	}
	target, err := i.target(i.ingress.Namespace, backend.Service.Name, port, http.StatusServiceUnavailable)
	if err != nil {
		i.report(i.ingress, err.Error())
	}
	if name := i.settings.BackendProtocol; name != "" {
		target.Protocol = protocolNamed(name)
	}
	r.Targets = []Target{target}
	return r
}

func (i *ingressCompiler) hasTLS(host string) bool {
	_, parent, _ := strings.Cut(host, ".")
	return slices.ContainsFunc(i.ingress.Spec.TLS, func(tls networkingv1.IngressTLS) bool {
		isForAll := host == "" || len(tls.Hosts) == 0
		return isForAll || slices.Contains(tls.Hosts, host) || slices.Contains(tls.Hosts, "*."+parent)
	})
}
