package route

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"berth/internal/routespec"
	"berth/specs"
)

// gateway is a stored Gateway, with what the compiler has found out about it.
type gateway struct {
	*gatewayv1.Gateway
	isServed bool
	// closedBy is the access rule that berth does not enforce, if it has one.
	closedBy  error
	listeners []*listener
}

type listener struct {
	gatewayv1.Listener
	// scheme is empty for a protocol that is not served.
	scheme      string
	takesRoutes bool
	resolved    metav1.Condition
}

type listenerKey struct {
	gateway specs.Key
	name    gatewayv1.SectionName
}

func (g *gateway) keyOf(l *listener) listenerKey { return listenerKey{specs.KeyOf(g.Gateway), l.Name} }

func (c *compiler) gateway(record specs.Record) {
	g := &gateway{Gateway: record.Object.(*gatewayv1.Gateway)}
	c.gateways[specs.KeyOf(g.Gateway)] = g
	g.isServed = c.options.serves(string(g.Spec.GatewayClassName))
	g.closedBy = routespec.CheckGateway(g.Gateway)
	c.setStatus = func(obj specs.Object, all *Compiled, addresses []netip.Addr, now metav1.Time) {
		g.setStatus(obj.(*gatewayv1.Gateway), all, addresses, now)
	}
	if !g.isServed {
		return
	}
	if g.closedBy != nil {
		c.report(g.Gateway, "its routes are closed: "+g.closedBy.Error())
	}
	for _, spec := range g.Spec.Listeners {
		l := c.listener(g.Gateway, spec)
		g.listeners = append(g.listeners, l)
		if l.resolved.Reason == "RefNotPermitted" {
			c.report(g.Gateway, l.resolved.Message)
		}
	}
}

func (c *compiler) listener(owner *gatewayv1.Gateway, spec gatewayv1.Listener) *listener {
	l := &listener{Listener: spec, resolved: isTrue("ResolvedRefs", "")}
	if spec.Protocol != gatewayv1.HTTPProtocolType && spec.Protocol != gatewayv1.HTTPSProtocolType {
		return l
	}
	l.scheme = strings.ToLower(string(spec.Protocol))
	l.takesRoutes = len(spec.AllowedRoutes.Kinds) == 0
	for _, kind := range spec.AllowedRoutes.Kinds {
		if *kind.Group == gatewayv1.GroupName && kind.Kind == "HTTPRoute" {
			l.takesRoutes = true
		} else {
			l.resolved = isFalse("ResolvedRefs", "InvalidRouteKinds", "berth serves only HTTPRoutes")
		}
	}
	if l.scheme == "https" {
		c.listenerCertificates(owner, l)
	}
	return l
}

func (c *compiler) listenerCertificates(owner *gatewayv1.Gateway, l *listener) {
	certificate := Certificate{Source: sourceOf(owner), Namespace: owner.Namespace}
	if l.Hostname != nil {
		certificate.Hosts = []string{string(*l.Hostname)}
	}
	before := len(c.certificates)
	for _, ref := range ptr.Deref(l.TLS, gatewayv1.ListenerTLSConfig{}).CertificateRefs {
		key := specs.Secrets.Key(namespaceOf(ref.Namespace, owner), string(ref.Name))
		if *ref.Group != "" || *ref.Kind != "Secret" {
			l.resolved = isFalse("ResolvedRefs", "InvalidCertificateRef", "a certificate must be in a Secret")
			continue
		}
		if err := c.checkGrant(owner, key); err != nil {
			l.resolved = isFalse("ResolvedRefs", "RefNotPermitted", err.Error())
			continue
		}
		if c.get(key) == nil {
			l.resolved = isFalse("ResolvedRefs", "InvalidCertificateRef", "there is no Secret "+key.Name)
		}
		c.certificates = append(c.certificates, Certificate{certificate.Source, certificate.Hosts, key.Namespace, key.Name})
	}
	if len(c.certificates) == before {
		c.certificates = append(c.certificates, certificate)
	}
}

func namespaceOf(named *gatewayv1.Namespace, referrer specs.Object) string {
	return string(ptr.Deref(named, gatewayv1.Namespace(referrer.GetNamespace())))
}

// checkGrant returns an error unless an object may use a Service or a Secret. It does not tell whether that exists.
func (c *compiler) checkGrant(user specs.Object, used specs.Key) error {
	if used.Namespace == user.GetNamespace() {
		return nil
	}
	from := gatewayv1.ReferenceGrantFrom{
		Group:     gatewayv1.GroupName,
		Kind:      gatewayv1.Kind(specs.KindOf(user).Kind),
		Namespace: gatewayv1.Namespace(user.GetNamespace()),
	}
	isUsed := func(to gatewayv1.ReferenceGrantTo) bool {
		return to.Group == "" && string(to.Kind) == used.Kind.Kind && (to.Name == nil || string(*to.Name) == used.Name)
	}
	for _, record := range c.view.List(specs.ReferenceGrants, used.Namespace) {
		grant := record.Object.(*gatewayv1.ReferenceGrant)
		if slices.Contains(grant.Spec.From, from) && slices.ContainsFunc(grant.Spec.To, isUsed) {
			return nil
		}
	}
	return fmt.Errorf("no ReferenceGrant in the namespace %s lets it use the %s %q",
		used.Namespace, used.Kind.Kind, used.Name)
}

// admits reports whether a listener takes the routes of a namespace.
func (c *compiler) admits(g *gateway, l *listener, namespace string) bool {
	if !l.takesRoutes {
		return false
	}
	switch allowed := l.AllowedRoutes.Namespaces; *allowed.From {
	case gatewayv1.NamespacesFromAll:
		return true
	case gatewayv1.NamespacesFromSelector:
		selector, err := metav1.LabelSelectorAsSelector(allowed.Selector)
		stored := c.get(specs.Namespaces.Key("", namespace))
		return err == nil && stored != nil && selector.Matches(labels.Set(stored.GetLabels()))
	default:
		return namespace == g.Namespace
	}
}
