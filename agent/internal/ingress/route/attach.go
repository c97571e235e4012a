package route

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"berth/specs"
)

// attachment is a host and a scheme for which an HTTPRoute is served. Either may be empty, for any.
type attachment struct {
	host, scheme string
	exposure     exposure
}

// exposure is how a route is served. Where its parents differ, the greatest counts.
type exposure int

const (
	unattached exposure = iota
	// behindClosedGateway routes refuse every request.
	behindClosedGateway
	// withoutGateway routes are served on the default ports.
	withoutGateway
	onListener
)

// exposures has each host's exposure over HTTP and over HTTPS.
type exposures map[string]struct{ http, https exposure }

func (e exposures) add(hosts []string, scheme string, level exposure) {
	for _, host := range hosts {
		both := e[host]
		if scheme != "https" {
			both.http = max(both.http, level)
		}
		if scheme != "http" {
			both.https = max(both.https, level)
		}
		e[host] = both
	}
}

func (e exposures) attachments() (all []attachment) {
	for _, host := range slices.Sorted(maps.Keys(e)) {
		if both := e[host]; both.http == both.https {
			all = append(all, attachment{host, "", both.http})
		} else {
			all = append(all, attachment{host, "http", both.http}, attachment{host, "https", both.https})
		}
	}
	return slices.DeleteFunc(all, func(a attachment) bool { return a.exposure == unattached })
}

// parent is one of a route's parentRefs, with the answer to it.
type parent struct {
	ref      gatewayv1.ParentReference
	accepted metav1.Condition
}

// attach finds where a route is served. Parents of a class that is not served are left out.
func (c *compiler) attach(route *gatewayv1.HTTPRoute) (attachments []attachment, parents []parent) {
	e := exposures{}
	if len(route.Spec.ParentRefs) == 0 {
		e.add(commonHosts(route, ""), "", withoutGateway)
	}
	for _, ref := range route.Spec.ParentRefs {
		g, exists := c.gateways[specs.Gateways.Key(namespaceOf(ref.Namespace, route), string(ref.Name))]
		var accepted metav1.Condition
		switch {
		case *ref.Group != gatewayv1.GroupName || *ref.Kind != "Gateway": // a Service in a mesh is not to be published
			accepted = isFalse("Accepted", "NoMatchingParent", "a route's parent must be a Gateway")
		case !exists:
			accepted = isTrue("Accepted", "There is no such Gateway, so the route is served on the default ports")
			e.add(commonHosts(route, ""), "", withoutGateway)
		case !g.isServed:
			continue
		default:
			accepted = c.attachTo(g, route, ref, e)
		}
		parents = append(parents, parent{ref, accepted})
	}
	return e.attachments(), parents
}

func (c *compiler) attachTo(
	g *gateway, route *gatewayv1.HTTPRoute, ref gatewayv1.ParentReference, e exposures,
) metav1.Condition {
	level := onListener
	if g.closedBy != nil {
		level = behindClosedGateway
	}
	var isNamed, isAdmitted, isAttached bool
	for _, l := range g.listeners {
		if ptr.Deref(ref.SectionName, l.Name) != l.Name || ptr.Deref(ref.Port, l.Port) != l.Port {
			continue
		}
		isNamed = true
		if !c.admits(g, l, route.Namespace) {
			continue
		}
		isAdmitted = true
		if hosts := commonHosts(route, string(ptr.Deref(l.Hostname, ""))); len(hosts) > 0 {
			isAttached = true
			c.listeners.Insert(g.keyOf(l))
			e.add(hosts, l.scheme, level)
		}
	}
	refusal := func(reason, problem string) metav1.Condition {
		return isFalse("Accepted", reason, fmt.Sprintf("the Gateway %s/%s %s", g.Namespace, g.Name, problem))
	}
	switch {
	case !isNamed:
		return refusal("NoMatchingParent", "has no listener of that name or port")
	case !isAdmitted:
		return refusal("NotAllowedByListeners", "has no listener that allows this namespace's HTTPRoutes")
	case !isAttached:
		return refusal("NoMatchingListenerHostname", "has no listener for the route's host names")
	case g.closedBy != nil:
		return refusal("UnsupportedValue", "is closed: "+g.closedBy.Error())
	}
	return isTrue("Accepted", "")
}

// commonHosts lists the hosts that both a route and a listener are for. An empty one stands for any host.
func commonHosts(route *gatewayv1.HTTPRoute, listenerHost string) (hosts []string) {
	if len(route.Spec.Hostnames) == 0 {
		return []string{listenerHost}
	}
	for _, name := range route.Spec.Hostnames {
		if host := string(name); covers(listenerHost, host) {
			hosts = append(hosts, host)
		} else if covers(host, listenerHost) {
			hosts = append(hosts, listenerHost)
		}
	}
	return hosts
}

func covers(wide, narrow string) bool {
	suffix, isWildcard := strings.CutPrefix(wide, "*")
	return wide == "" || wide == narrow || isWildcard && strings.HasSuffix(narrow, suffix)
}
