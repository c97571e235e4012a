package route

import (
	"net/netip"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
)

// controllerName signs the status of HTTPRoutes. The Gateway API wants a domain and a path.
const controllerName = "berth/ingress"

// isTrue returns a condition whose reason is its type, as the Gateway API has it.
func isTrue(conditionType, message string) metav1.Condition {
	return metav1.Condition{Type: conditionType, Status: metav1.ConditionTrue, Reason: conditionType, Message: message}
}

func isFalse(conditionType, reason, message string) metav1.Condition {
	return metav1.Condition{Type: conditionType, Status: metav1.ConditionFalse, Reason: reason, Message: message}
}

// withConditions updates a list of conditions. Those whose status is the same keep their time.
func withConditions(
	list []metav1.Condition, generation int64, now metav1.Time, wanted ...metav1.Condition,
) []metav1.Condition {
	for _, condition := range wanted {
		condition.ObservedGeneration, condition.LastTransitionTime = generation, now
		meta.SetStatusCondition(&list, condition)
	}
	return list
}

func setRouteStatus(route *gatewayv1.HTTPRoute, parents []parent, resolved metav1.Condition, now metav1.Time) {
	old := route.Status.Parents
	route.Status.Parents = []gatewayv1.RouteParentStatus{}
	for _, p := range parents {
		next := gatewayv1.RouteParentStatus{ParentRef: *p.ref.DeepCopy(), ControllerName: controllerName}
		isSame := func(s gatewayv1.RouteParentStatus) bool { return reflect.DeepEqual(s.ParentRef, p.ref) }
		if i := slices.IndexFunc(old, isSame); i >= 0 {
			next.Conditions = old[i].Conditions
		}
		next.Conditions = withConditions(next.Conditions, route.Generation, now, p.accepted, resolved)
		route.Status.Parents = append(route.Status.Parents, next)
	}
}

func (g *gateway) setStatus(obj *gatewayv1.Gateway, all *Compiled, addresses []netip.Addr, now metav1.Time) {
	accepted, programmed := g.conditions(len(addresses) > 0, all.HasRoutes)
	status := &obj.Status
	status.Conditions = withConditions(status.Conditions, obj.Generation, now, accepted, programmed)
	status.Addresses = nil
	for _, address := range addresses {
		if programmed.Status == metav1.ConditionTrue {
			status.Addresses = append(status.Addresses,
				gatewayv1.GatewayStatusAddress{Type: new(gatewayv1.IPAddressType), Value: address.String()})
		}
	}
	old := status.Listeners
	status.Listeners = nil
	for _, l := range g.listeners {
		next := gatewayv1.ListenerStatus{
			Name: l.Name, AttachedRoutes: all.attached[g.keyOf(l)], SupportedKinds: []gatewayv1.RouteGroupKind{},
		}
		if l.takesRoutes {
			kind := gatewayv1.RouteGroupKind{Group: new(gatewayv1.Group(gatewayv1.GroupName)), Kind: "HTTPRoute"}
			next.SupportedKinds = append(next.SupportedKinds, kind)
		}
		if i := slices.IndexFunc(old, func(s gatewayv1.ListenerStatus) bool { return s.Name == l.Name }); i >= 0 {
			next.Conditions = old[i].Conditions
		}
		wanted := []metav1.Condition{isTrue("Accepted", ""), programmed, l.resolved}
		if l.scheme == "" {
			wanted[0] = isFalse("Accepted", "UnsupportedProtocol", "berth serves only HTTP and HTTPS")
			wanted[1] = isFalse("Programmed", "Invalid", wanted[0].Message)
		}
		next.Conditions = withConditions(next.Conditions, obj.Generation, now, wanted...)
		status.Listeners = append(status.Listeners, next)
	}
}

func (g *gateway) conditions(isListening, hasRoutes bool) (accepted, programmed metav1.Condition) {
	accepted = isTrue("Accepted", "")
	switch {
	case !g.isServed:
		accepted = isFalse("Accepted", "Pending", "the agent's --ingress-class does not name its class")
	case g.closedBy != nil:
		accepted = isFalse("Accepted", "Invalid", g.closedBy.Error())
	case !slices.ContainsFunc(g.listeners, func(l *listener) bool { return l.scheme != "" }):
		accepted = isFalse("Accepted", "ListenersNotValid", "berth serves only HTTP and HTTPS")
	}
	switch {
	case accepted.Status == metav1.ConditionFalse:
		return accepted, isFalse("Programmed", "Invalid", accepted.Message)
	case !hasRoutes:
		return accepted, isTrue("Programmed", "The ports are opened for the first route")
	case !isListening:
		return accepted, isFalse("Programmed", "Pending", "the ingress is not listening; see 'berth status'")
	}
	return accepted, isTrue("Programmed", "")
}
