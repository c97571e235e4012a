package specs

import (
	"cmp"
	"net/netip"
	"strings"
	"time"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"berth/internal/routespec"
)

// Ingresses route HTTP requests to Services, by host and path.
var Ingresses = define(Kind{
	GroupVersionKind: networkingv1.SchemeGroupVersion.WithKind("Ingress"),
	Resource:         "ingresses",
	ShortName:        "ing",
	Columns:          columns("Name,Class,Hosts,Address,Ports,Age", ""),
	sharesGroup:      true,
	retiredLoss:      notRouted,
}, rules[*networkingv1.Ingress]{
	validate:   validateIngress,
	warnings:   ingressWarnings,
	initStatus: func(i *networkingv1.Ingress) { i.Generation = 1 },
	row:        ingressRow,
	export:     exportIngress,
})

const (
	// maxIngressEntries bounds an Ingress's paths, its rules and its TLS hosts.
	maxIngressEntries = 1000
	maxRoutePathBytes = 1024
)

func validateIngress(ingress *networkingv1.Ingress) field.ErrorList {
	var c checks
	spec := &ingress.Spec
	settings, errs, _ := routespec.Read(ingress)
	c.add(errs...)
	if spec.DefaultBackend != nil {
		c.ingressBackend(specPath.Child("defaultBackend"), spec.DefaultBackend)
	} else if len(spec.Rules) == 0 {
		c.add(field.Required(specPath, "either `defaultBackend` or `rules` must be specified"))
	}
	c.ingressClass(ingress)
	entries := 0
	for i, rule := range spec.Rules {
		path := specPath.Child("rules").Index(i)
		if rule.Host != "" {
			c.routeHost(path.Child("host"), rule.Host)
		}
		if rule.HTTP == nil {
			entries++
			continue
		}
		entries += len(rule.HTTP.Paths)
		if len(rule.HTTP.Paths) == 0 {
			c.add(field.Required(path.Child("http", "paths"), ""))
		}
		for j, one := range rule.HTTP.Paths {
			c.ingressPath(path.Child("http", "paths").Index(j), one, settings)
		}
	}
	c.maxItems(specPath.Child("rules"), entries, maxIngressEntries)
	c.ingressTLS(spec.TLS)
	return c.errs
}

func (c *checks) ingressClass(ingress *networkingv1.Ingress) {
	class := ingress.Spec.IngressClassName
	if class == nil {
		return
	}
	c.matches(specPath.Child("ingressClassName"), *class, validation.IsDNS1123Subdomain)
	annotated, given := ingress.Annotations[routespec.ClassAnnotation]
	if given && annotated != *class {
		path := metadataPath.Child("annotations").Key(routespec.ClassAnnotation)
		c.add(field.Invalid(path, annotated, "must match `ingressClassName` when both are specified"))
	}
}

func (c *checks) ingressTLS(entries []networkingv1.IngressTLS) {
	hosts := 0
	for i, tls := range entries {
		path := specPath.Child("tls").Index(i)
		hosts += max(len(tls.Hosts), 1)
		for j, host := range tls.Hosts {
			c.matches(path.Child("hosts").Index(j), host, isHostOrWildcard)
		}
		if tls.SecretName != "" {
			c.matches(path.Child("secretName"), tls.SecretName, validation.IsDNS1123Subdomain)
		}
	}
	c.maxItems(specPath.Child("tls"), hosts, maxIngressEntries)
}

func (c *checks) ingressPath(path *field.Path, one networkingv1.HTTPIngressPath, settings routespec.Settings) {
	c.ingressBackend(path.Child("backend"), &one.Backend)
	if one.PathType == nil {
		c.add(field.Required(path.Child("pathType"), "pathType must be specified"))
		return
	}
	oneOf(c, path.Child("pathType"), *one.PathType,
		networkingv1.PathTypeExact, networkingv1.PathTypeImplementationSpecific, networkingv1.PathTypePrefix)
	path = path.Child("path")
	if len(one.Path) > maxRoutePathBytes {
		c.add(field.TooLong(path, "", maxRoutePathBytes))
		return
	}
	if *one.PathType != networkingv1.PathTypeImplementationSpecific {
		c.cleanPath(path, one.Path)
	} else if one.Path != "" && one.Path[0] != '/' {
		c.add(field.Invalid(path, one.Path, "must be an absolute path"))
	}
	if _, err := settings.Pattern(one); err != nil {
		c.add(field.Invalid(path, one.Path, err.Error()))
	}
}

func (c *checks) ingressBackend(path *field.Path, backend *networkingv1.IngressBackend) {
	service := backend.Service
	if service == nil {
		if backend.Resource == nil || backend.Resource.Name == "" { // or else its support level refuses it
			c.add(field.Required(path.Child("service"), ""))
		}
		return
	}
	path = path.Child("service")
	c.matches(path.Child("name"), service.Name, validation.IsDNS1123Label)
	switch port := service.Port; {
	case port.Name != "" && port.Number != 0:
		c.add(field.Forbidden(path.Child("port"), "cannot set both port name & port number"))
	case port.Name != "":
		c.matches(path.Child("port", "name"), port.Name, validation.IsValidPortName)
	case port.Number != 0:
		c.port(path.Child("port", "number"), intstr.FromInt32(port.Number))
	default:
		c.add(field.Required(path.Child("port"), "port name or number is required"))
	}
}

// cleanPath checks that a route's path is one that a cleaned request can have.
func (c *checks) cleanPath(path *field.Path, value string) {
	if !strings.HasPrefix(value, "/") {
		c.add(field.Invalid(path, value, "must be an absolute path"))
	}
	for _, part := range []string{"//", "/./", "/../", "%2f", "%2F"} {
		if strings.Contains(value, part) {
			c.add(field.Invalid(path, value, "must not contain '"+part+"'"))
		}
	}
	for _, end := range []string{"/..", "/."} {
		if strings.HasSuffix(value, end) {
			c.add(field.Invalid(path, value, "cannot end with '"+end+"'"))
		}
	}
}

func (c *checks) routeHost(path *field.Path, host string) {
	if _, err := netip.ParseAddr(host); err == nil {
		c.add(field.Invalid(path, host, "must be a DNS name, not an IP address"))
		return
	}
	c.matches(path, host, isHostOrWildcard)
}

func isHostOrWildcard(host string) []string {
	if strings.Contains(host, "*") {
		return validation.IsWildcardDNS1123Subdomain(host)
	}
	return validation.IsDNS1123Subdomain(host)
}

func ingressWarnings(ingress *networkingv1.Ingress) []string {
	_, _, warnings := routespec.Read(ingress)
	return warnings
}

func ingressRow(ingress *networkingv1.Ingress, now time.Time) []string {
	var hosts, addresses []string
	for _, rule := range ingress.Spec.Rules {
		if rule.Host != "" {
			hosts = append(hosts, rule.Host)
		}
	}
	if len(hosts) == 0 {
		hosts = []string{"*"}
	}
	for _, address := range ingress.Status.LoadBalancer.Ingress {
		addresses = append(addresses, cmp.Or(address.IP, address.Hostname))
	}
	ports := "80"
	if len(ingress.Spec.TLS) > 0 {
		ports = "80, 443"
	}
	class := ptr.Deref(ingress.Spec.IngressClassName, None)
	age := Age(ingress.CreationTimestamp, now)
	return []string{ingress.Name, class, firstFew(hosts), strings.Join(addresses, ","), ports, age}
}

func exportIngress(_, _ *networkingv1.Ingress) []string {
	return []string{"a cluster needs an ingress controller that serves its class and enforces its annotations"}
}

// ProblemPrefix begins each line in the node's conditions that is about a route.
func ProblemPrefix(route Object) string {
	return KindOf(route).Kind + " " + route.GetNamespace() + "/" + route.GetName() + ": "
}

const notRouted = "no traffic will be routed"
