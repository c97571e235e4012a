package specs

import (
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"berth/internal/routespec"
)

// Gateways say for which hosts, schemes and namespaces HTTPRoutes are served, and with which certificates.
//
// One with an access rule that berth does not enforce is stored, and closed. If it were refused, its routes would have
// no Gateway, and would be served open.
var Gateways = define(gatewayKind("Gateway", "gateways", "gtw", "Name,Class,Address,Programmed,Age"),
	rules[*gatewayv1.Gateway]{
		setDefaults: defaultGateway,
		validate:    validateGateway,
		warnings:    gatewayWarnings,
		initStatus:  initGatewayStatus,
		convert:     relabelVersion[*gatewayv1.Gateway],
		row:         gatewayRow,
		export:      exportGateway,
	})

const maxListeners = 64

func defaultGateway(gateway *gatewayv1.Gateway) {
	for i := range gateway.Spec.Addresses {
		orDefault(&gateway.Spec.Addresses[i].Type, gatewayv1.IPAddressType)
	}
	for i := range gateway.Spec.Listeners {
		listener := &gateway.Spec.Listeners[i]
		orDefault(&listener.AllowedRoutes, gatewayv1.AllowedRoutes{})
		allowed := listener.AllowedRoutes
		orDefault(&allowed.Namespaces, gatewayv1.RouteNamespaces{})
		orDefault(&allowed.Namespaces.From, gatewayv1.NamespacesFromSame)
		for j := range allowed.Kinds {
			orDefault(&allowed.Kinds[j].Group, gatewayv1.GroupName)
		}
		if tls := listener.TLS; tls != nil {
			orDefault(&tls.Mode, gatewayv1.TLSModeTerminate)
			for j := range tls.CertificateRefs {
				orDefault(&tls.CertificateRefs[j].Group, "")
				orDefault(&tls.CertificateRefs[j].Kind, "Secret")
			}
		}
	}
}

func initGatewayStatus(gateway *gatewayv1.Gateway) {
	gateway.Generation = 1
	for _, conditionType := range []string{"Accepted", "Programmed"} {
		gateway.Status.Conditions = append(gateway.Status.Conditions, metav1.Condition{
			Type:               conditionType,
			Status:             metav1.ConditionUnknown,
			Reason:             string(gatewayv1.GatewayReasonPending),
			Message:            "Waiting for controller",
			LastTransitionTime: metav1.Unix(0, 0),
		})
	}
}

func validateGateway(gateway *gatewayv1.Gateway) field.ErrorList {
	var c checks
	c.matches(specPath.Child("gatewayClassName"), string(gateway.Spec.GatewayClassName), isObjectName)
	c.maxItems(specPath.Child("addresses"), len(gateway.Spec.Addresses), maxGatewayItems)
	path := specPath.Child("listeners")
	c.someItems(path, len(gateway.Spec.Listeners), maxListeners)
	names, endpoints := sets.New[string](), sets.New[string]()
	for i, listener := range gateway.Spec.Listeners {
		at := path.Index(i)
		c.matches(at.Child("name"), string(listener.Name), validation.IsDNS1123Subdomain)
		c.unique(at.Child("name"), string(listener.Name), names)
		endpoint := fmt.Sprintf("%s %s:%d", listener.Protocol, ptr.Deref(listener.Hostname, ""), listener.Port)
		c.unique(at, endpoint, endpoints)
		c.matches(at.Child("protocol"), string(listener.Protocol), validation.IsQualifiedName)
		c.optionalPort(at.Child("port"), &listener.Port)
		optionalMatches(&c, at.Child("hostname"), listener.Hostname, isHostOrWildcard)
		if listener.Hostname != nil && (listener.Protocol == "TCP" || listener.Protocol == "UDP") {
			c.add(field.Forbidden(at.Child("hostname"), "must not be specified for the protocols TCP and UDP"))
		}
		c.listenerTLS(at.Child("tls"), listener.Protocol, listener.TLS)
		c.allowedRoutes(at.Child("allowedRoutes"), listener.AllowedRoutes)
	}
	return c.errs
}

func (c *checks) listenerTLS(path *field.Path, protocol gatewayv1.ProtocolType, tls *gatewayv1.ListenerTLSConfig) {
	switch {
	case tls == nil && protocol == "TLS":
		c.add(field.Required(path, "a listener of the protocol TLS has this field"))
		return
	case tls == nil:
		return
	case protocol == "HTTP" || protocol == "TCP" || protocol == "UDP":
		c.add(field.Forbidden(path, "must not be specified for the protocols HTTP, TCP and UDP"))
	case protocol == "HTTPS":
		oneOf(c, path.Child("mode"), *tls.Mode, gatewayv1.TLSModeTerminate)
	default:
		oneOf(c, path.Child("mode"), *tls.Mode, gatewayv1.TLSModeTerminate, gatewayv1.TLSModePassthrough)
	}
	path = path.Child("certificateRefs")
	if *tls.Mode == gatewayv1.TLSModeTerminate && len(tls.CertificateRefs)+len(tls.Options) == 0 {
		c.add(field.Required(path, "the mode Terminate needs certificateRefs or options"))
	}
	c.maxItems(path, len(tls.CertificateRefs), maxListeners)
	for i, ref := range tls.CertificateRefs {
		c.gatewayReference(path.Index(i), *ref.Group, *ref.Kind, ref.Namespace, &ref.Name)
	}
}

func (c *checks) allowedRoutes(path *field.Path, allowed *gatewayv1.AllowedRoutes) {
	const maxKinds = 8
	oneOf(c, path.Child("namespaces", "from"), *allowed.Namespaces.From, "All", "Selector", "Same")
	c.labelSelector(path.Child("namespaces", "selector"), allowed.Namespaces.Selector)
	c.maxItems(path.Child("kinds"), len(allowed.Kinds), maxKinds)
	for i, kind := range allowed.Kinds {
		c.gatewayReference(path.Child("kinds").Index(i), *kind.Group, kind.Kind, nil, nil)
	}
}

func gatewayWarnings(gateway *gatewayv1.Gateway) []string {
	_, warnings := routespec.CheckAnnotations(gateway.Annotations)
	if err := routespec.CheckGateway(gateway); err != nil {
		warnings = append(warnings, "its routes are closed, and answer 403: "+err.Error())
	}
	for i, listener := range gateway.Spec.Listeners {
		path := specPath.Child("listeners").Index(i)
		usualPort, isServed := map[gatewayv1.ProtocolType]int32{"HTTP": 80, "HTTPS": 443}[listener.Protocol]
		switch {
		case !isServed:
			warnings = append(warnings, path.String()+" is ignored: berth serves only the protocols HTTP and HTTPS")
		case listener.Port != usualPort:
			const format = "%s is ignored: its routes are served on the ingress's %s port, which is %d by default"
			warnings = append(warnings, fmt.Sprintf(format, path.Child("port"), listener.Protocol, usualPort))
		}
	}
	return warnings
}

func gatewayRow(gateway *gatewayv1.Gateway, now time.Time) []string {
	var address, programmed string
	if addresses := gateway.Status.Addresses; len(addresses) > 0 {
		address = addresses[0].Value
	}
	if c := meta.FindStatusCondition(gateway.Status.Conditions, "Programmed"); c != nil {
		programmed = string(c.Status)
	}
	class := string(gateway.Spec.GatewayClassName)
	return []string{gateway.Name, class, address, programmed, Age(gateway.CreationTimestamp, now)}
}

func exportGateway(gateway, _ *gatewayv1.Gateway) []string {
	const format = "a cluster needs the Gateway API and the GatewayClass %q, which berth does not keep"
	return []string{fmt.Sprintf(format, gateway.Spec.GatewayClassName)}
}
