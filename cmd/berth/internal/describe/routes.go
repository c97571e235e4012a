package describe

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"berth/agent/client"
	"berth/specs"
)

// routing is what the description of a route shows of other objects.
type routing struct {
	// backends has the Services and the Endpoints of the route's namespace.
	backends map[specs.Key]specs.Object
	// problems are those of the node's that are about the route.
	problems []string
}

func fetchRouting(ctx context.Context, agent *client.Client, route specs.Object) (r routing, err error) {
	r.backends = map[specs.Key]specs.Object{}
	for _, kind := range []*specs.Kind{specs.Services, specs.Endpoints} {
		listed, err := agent.List(ctx, client.Query{Kind: kind, Namespace: route.GetNamespace()})
		if err != nil {
			return r, err
		}
		for _, obj := range listed {
			r.backends[specs.KeyOf(obj)] = obj
		}
	}
	node, err := agent.Node(ctx)
	if err != nil {
		return r, err
	}
	for _, condition := range node.Status.Conditions {
		for line := range strings.SplitSeq(condition.Message, "\n") {
			if problem, ok := strings.CutPrefix(line, specs.ProblemPrefix(route)); ok {
				r.problems = append(r.problems, problem)
			}
		}
	}
	return r, nil
}

// backend shows a Service's port with its ready endpoints, as in "web:80 (10.85.0.2:8080)".
func (r routing) backend(namespace, name string, port intstr.IntOrString) string {
	backend := name + ":" + port.String()
	service, ok := r.backends[specs.Services.Key(namespace, name)].(*corev1.Service)
	if !ok {
		return fmt.Sprintf("%s (<error: services %q not found>)", backend, name)
	}
	i := slices.IndexFunc(service.Spec.Ports, func(p corev1.ServicePort) bool {
		return port == intstr.FromString(p.Name) || port == intstr.FromInt32(p.Port)
	})
	if i < 0 {
		return backend + " (<error: the Service has no such port>)"
	}
	var ready []string
	if endpoints, ok := r.backends[specs.Endpoints.Key(namespace, name)].(*corev1.Endpoints); ok {
		isPort := func(p corev1.EndpointPort) bool { return p.Name == service.Spec.Ports[i].Name }
		ready = specs.ReadyEndpoints(endpoints, isPort)
	}
	backend += " (" + cmp.Or(strings.Join(ready, ","), specs.None) + ")"
	if service.Spec.SessionAffinity == corev1.ServiceAffinityClientIP {
		backend += " (routes ignore its sessionAffinity)"
	}
	return backend
}

func (w writer) problems(r routing) {
	if len(r.problems) > 0 {
		w.list("Problems", r.problems)
	}
}

func (w writer) ingress(ingress *networkingv1.Ingress, r routing) {
	backend := func(b networkingv1.IngressBackend) string {
		service := ptr.Deref(b.Service, networkingv1.IngressServiceBackend{})
		port := intstr.Parse(cmp.Or(service.Port.Name, strconv.Itoa(int(service.Port.Number))))
		return r.backend(ingress.Namespace, service.Name, port)
	}
	var addresses, certificates []string
	for _, address := range ingress.Status.LoadBalancer.Ingress {
		addresses = append(addresses, address.IP)
	}
	w.field("Address", strings.Join(addresses, ","))
	w.field("Ingress Class", ptr.Deref(ingress.Spec.IngressClassName, ""))
	if ingress.Spec.DefaultBackend != nil {
		w.field("Default backend", backend(*ingress.Spec.DefaultBackend))
	}
	for _, tls := range ingress.Spec.TLS {
		hosts := cmp.Or(strings.Join(tls.Hosts, ","), "*")
		certificates = append(certificates, cmp.Or(tls.SecretName, "<no Secret>")+" terminates "+hosts)
	}
	w.list("TLS", certificates)
	var rows [][]string
	for _, rule := range ingress.Spec.Rules {
		for _, path := range ptr.Deref(rule.HTTP, networkingv1.HTTPIngressRuleValue{}).Paths {
			pathType := string(ptr.Deref(path.PathType, ""))
			rows = append(rows, []string{cmp.Or(rule.Host, "*"), path.Path, pathType, backend(path.Backend)})
		}
	}
	w.table("Rules", []string{"Host", "Path", "Type", "Backends"}, rows)
	w.problems(r)
}

func (w writer) httpRoute(route *gatewayv1.HTTPRoute, r routing) {
	var hosts, parents []string
	for _, host := range route.Spec.Hostnames {
		hosts = append(hosts, string(host))
	}
	w.field("Hostnames", cmp.Or(strings.Join(hosts, ","), "*"))
	for _, ref := range route.Spec.ParentRefs {
		parents = append(parents, parentName(ref))
	}
	w.list("Parents", parents)
	for i, rule := range route.Spec.Rules {
		w.section("Rule "+string(ptr.Deref(rule.Name, gatewayv1.SectionName(strconv.Itoa(i))))).httpRule(route, rule, r)
	}
	var rows [][]string
	for _, parent := range route.Status.Parents {
		rows = append(rows, conditionRows(parentName(parent.ParentRef), parent.Conditions)...)
	}
	w.table("Conditions", []string{"Parent", "Type", "Status", "Reason", "Message"}, rows)
	w.problems(r)
}

func conditionRows(about string, conditions []metav1.Condition) (rows [][]string) {
	for _, c := range conditions {
		rows = append(rows, []string{about, c.Type, string(c.Status), c.Reason, c.Message})
	}
	return rows
}

func parentName(ref gatewayv1.ParentReference) string {
	name := string(*ref.Kind) + " " + qualified(ref.Namespace, ref.Name)
	if ref.SectionName != nil {
		name += " (" + string(*ref.SectionName) + ")"
	}
	return name
}

func qualified(namespace *gatewayv1.Namespace, name gatewayv1.ObjectName) string {
	if namespace == nil {
		return string(name)
	}
	return string(*namespace) + "/" + string(name)
}

func (w writer) httpRule(route *gatewayv1.HTTPRoute, rule gatewayv1.HTTPRouteRule, r routing) {
	var matches, backends []string
	for _, match := range rule.Matches {
		matches = append(matches, describeMatch(match))
	}
	w.list("Matches", matches)
	w.optional("Filters", filterTypes(rule.Filters))
	for _, ref := range rule.BackendRefs {
		port := ptr.Deref(ref.Port, 0)
		backend := fmt.Sprintf("%s %s:%d", *ref.Kind, qualified(ref.Namespace, ref.Name), port)
		if *ref.Kind == "Service" && (ref.Namespace == nil || string(*ref.Namespace) == route.Namespace) {
			backend = r.backend(route.Namespace, string(ref.Name), intstr.FromInt32(port))
		}
		backends = append(backends, strings.TrimSpace(fmt.Sprintf("%s weight=%d %s",
			backend, *ref.Weight, filterTypes(ref.Filters))))
	}
	w.list("Backends", backends)
	if rule.Timeouts != nil {
		optionalValue(w, "Request Timeout", rule.Timeouts.Request)
		optionalValue(w, "Backend Timeout", rule.Timeouts.BackendRequest)
	}
}

func describeMatch(match gatewayv1.HTTPRouteMatch) string {
	operator := func(matchType string) string {
		if matchType == "RegularExpression" {
			return "~"
		}
		return "="
	}
	parts := []string{string(*match.Path.Type) + " " + *match.Path.Value}
	if match.Method != nil {
		parts = append(parts, "method "+string(*match.Method))
	}
	for _, header := range match.Headers {
		parts = append(parts, "header "+string(header.Name)+operator(string(*header.Type))+header.Value)
	}
	for _, parameter := range match.QueryParams {
		parts = append(parts, "query "+string(parameter.Name)+operator(string(*parameter.Type))+parameter.Value)
	}
	return strings.Join(parts, ", ")
}

func filterTypes(filters []gatewayv1.HTTPRouteFilter) string {
	var types []string
	for _, filter := range filters {
		types = append(types, string(filter.Type))
	}
	return strings.Join(types, ",")
}

func (w writer) gateway(gateway *gatewayv1.Gateway, r routing) {
	w.columns(gateway)
	var listeners [][]string
	for _, l := range gateway.Spec.Listeners {
		var secrets []string
		for _, ref := range ptr.Deref(l.TLS, gatewayv1.ListenerTLSConfig{}).CertificateRefs {
			secrets = append(secrets, qualified(ref.Namespace, ref.Name))
		}
		listeners = append(listeners, []string{
			string(l.Name), string(l.Protocol), strconv.Itoa(int(l.Port)), string(ptr.Deref(l.Hostname, "*")),
			string(*l.AllowedRoutes.Namespaces.From), strings.Join(secrets, ","),
		})
	}
	w.table("Listeners", []string{"Name", "Protocol", "Port", "Hostname", "Namespaces", "Certificates"}, listeners)
	rows := conditionRows("", gateway.Status.Conditions)
	for _, l := range gateway.Status.Listeners {
		rows = append(rows, conditionRows(string(l.Name), l.Conditions)...)
	}
	w.table("Conditions", []string{"Listener", "Type", "Status", "Reason", "Message"}, rows)
	w.problems(r)
}

func (w writer) referenceGrant(grant *gatewayv1.ReferenceGrant) {
	var users, used []string
	for _, from := range grant.Spec.From {
		users = append(users, string(from.Kind)+" "+string(from.Namespace)+"/*")
	}
	for _, to := range grant.Spec.To {
		used = append(used, string(to.Kind)+" "+string(ptr.Deref(to.Name, "*")))
	}
	w.list("From", users)
	w.list("To", used)
}
