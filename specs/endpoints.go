package specs

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// Endpoints say where the traffic of the Service of their name goes. Users write them for a Service without a selector.
// For any other the agent does, and those only show what it has done.
var Endpoints = define(Kind{
	GroupVersionKind: corev1.SchemeGroupVersion.WithKind("Endpoints"),
	Resource:         "endpoints",
	ShortName:        "ep",
	Columns:          columns("Name,Endpoints,Age", ""),
}, rules[*corev1.Endpoints]{
	setDefaults: defaultEndpoints,
	validate:    validateEndpoints,
	warnings:    endpointsWarnings,
	row:         endpointsRow,
})

const (
	// These are Kubernetes' limits for one EndpointSlice.
	maxListedEndpoints = 1000
	maxListedPorts     = 100

	noIPv6Endpoints = "its IPv6 addresses get no traffic, and are only in DNS"
)

// ListsEndpoints reports whether the kind is Endpoints or EndpointSlices.
func (k *Kind) ListsEndpoints() bool { return k == Endpoints || k == EndpointSlices }

// IsDiagnostic reports whether an object only shows what the agent has done: its kind is Diagnostic, or it lists
// endpoints for the Service that controls it. A change to one does not cause a commit by itself.
func IsDiagnostic(obj Object) bool {
	kind := KindOf(obj)
	return kind.Diagnostic || kind.ListsEndpoints() && slices.ContainsFunc(obj.GetOwnerReferences(), IsServiceController)
}

// IsServiceController reports whether a reference makes a Service the controller of an object.
func IsServiceController(ref metav1.OwnerReference) bool {
	return ref.Controller != nil && *ref.Controller && ref.APIVersion == "v1" && ref.Kind == "Service"
}

// FollowsEndpoints reports whether a Service leads to the endpoints that users list for it.
func FollowsEndpoints(s *corev1.Service) bool {
	return len(s.Spec.Selector) == 0 && !isExternalName(s) && !IsNodeDNS(s)
}

// ServiceOfEndpoints names the Service that Endpoints or an EndpointSlice are for.
func ServiceOfEndpoints(obj Object) Key {
	if KindOf(obj) == EndpointSlices {
		return Services.Key(obj.GetNamespace(), obj.GetLabels()[discoveryv1.LabelServiceName])
	}
	return Services.Key(obj.GetNamespace(), obj.GetName())
}

// SubsetsOf returns what valid Endpoints or a valid EndpointSlice list. It may share memory with the object.
func SubsetsOf(obj Object) []corev1.EndpointSubset {
	if slice, ok := obj.(*discoveryv1.EndpointSlice); ok {
		return subsetsOfSlice(slice)
	}
	return obj.(*corev1.Endpoints).Subsets
}

func defaultEndpoints(e *corev1.Endpoints) {
	for _, subset := range e.Subsets {
		for i, port := range subset.Ports {
			subset.Ports[i].Protocol = cmp.Or(port.Protocol, corev1.ProtocolTCP)
		}
	}
}

func validateEndpoints(e *corev1.Endpoints) field.ErrorList {
	var c checks
	subsets, count := field.NewPath("subsets"), 0
	for i, subset := range e.Subsets {
		path := subsets.Index(i)
		addresses := len(subset.Addresses) + len(subset.NotReadyAddresses)
		if addresses == 0 {
			c.add(field.Required(path, "it needs addresses or notReadyAddresses"))
		}
		count += addresses
		c.endpointAddresses(path.Child("addresses"), subset.Addresses)
		c.endpointAddresses(path.Child("notReadyAddresses"), subset.NotReadyAddresses)
		c.endpointPorts(path.Child("ports"), subset.Ports)
		unnamed := slices.IndexFunc(subset.Ports, func(p corev1.EndpointPort) bool { return p.Name == "" })
		if unnamed >= 0 && len(subset.Ports) > 1 {
			c.add(field.Required(path.Child("ports").Index(unnamed).Child("name"), "each of several ports needs a name"))
		}
	}
	if count > maxListedEndpoints {
		c.add(field.Forbidden(subsets, fmt.Sprintf("they have %d addresses, and the most is %d", count, maxListedEndpoints)))
	}
	return c.errs
}

func (c *checks) endpointAddresses(path *field.Path, addresses []corev1.EndpointAddress) {
	for i, address := range addresses {
		c.matches(path.Index(i).Child("ip"), address.IP, isEndpointAddress)
		if address.Hostname != "" {
			c.matches(path.Index(i).Child("hostname"), address.Hostname, validation.IsDNS1123Label)
		}
	}
}

func isEndpointAddress(text string) []string {
	if ip, err := netip.ParseAddr(text); err == nil && (!ip.IsGlobalUnicast() || ip.Is4In6()) {
		return []string{"must be an address that pods can use: not loopback, link-local, multicast, mapped or unspecified"}
	}
	return isAddress(text)
}

func (c *checks) endpointPorts(path *field.Path, ports []corev1.EndpointPort) {
	if len(ports) > maxListedPorts {
		c.add(field.TooMany(path, len(ports), maxListedPorts))
	}
	names := sets.New[string]()
	for i, port := range ports {
		at := path.Index(i)
		if port.Name != "" {
			c.matches(at.Child("name"), port.Name, validation.IsDNS1123Label)
		}
		if names.Has(port.Name) {
			c.add(field.Duplicate(at.Child("name"), port.Name))
		}
		names.Insert(port.Name)
		c.port(at.Child("port"), intstr.FromInt32(port.Port))
		c.protocol(at.Child("protocol"), port.Protocol)
		if port.AppProtocol != nil {
			c.matches(at.Child("appProtocol"), *port.AppProtocol, validation.IsQualifiedName)
		}
	}
}

func endpointsWarnings(e *corev1.Endpoints) []string {
	for _, subset := range e.Subsets {
		if slices.ContainsFunc(subset.Addresses, func(a corev1.EndpointAddress) bool { return isIPv6(a.IP) }) {
			return []string{noIPv6Endpoints}
		}
	}
	return nil
}

func endpointsRow(e *corev1.Endpoints, now time.Time) []string {
	return []string{e.Name, EndpointsCell(e), Age(e.CreationTimestamp, now)}
}

// EndpointsCell shows the first few of a Service's endpoints.
func EndpointsCell(e *corev1.Endpoints) string {
	return firstFew(ReadyEndpoints(e, func(corev1.EndpointPort) bool { return true }))
}

// ReadyEndpoints lists where a Service's traffic goes, as ADDRESS:PORT. keep picks the ports.
func ReadyEndpoints(e *corev1.Endpoints, keep func(corev1.EndpointPort) bool) (all []string) {
	for _, subset := range e.Subsets {
		for _, address := range subset.Addresses {
			if len(subset.Ports) == 0 {
				all = append(all, address.IP)
			}
			for _, port := range subset.Ports {
				if keep(port) {
					all = append(all, net.JoinHostPort(address.IP, fmt.Sprint(port.Port)))
				}
			}
		}
	}
	return all
}
