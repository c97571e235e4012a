package specs

import (
	"cmp"
	"net/netip"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
)

// EndpointSlices are Endpoints in Kubernetes' newer form. A label names their Service.
var EndpointSlices = define(Kind{
	GroupVersionKind: discoveryv1.SchemeGroupVersion.WithKind("EndpointSlice"),
	Resource:         "endpointslices",
	Columns:          columns("Name,AddressType,Ports,Endpoints,Age", ""),
}, rules[*discoveryv1.EndpointSlice]{
	setDefaults:    defaultSlice,
	validate:       validateSlice,
	validateUpdate: validateSliceUpdate,
	warnings:       sliceWarnings,
	row:            sliceRow,
})

func defaultSlice(s *discoveryv1.EndpointSlice) {
	for i := range s.Ports {
		port := &s.Ports[i]
		port.Name = cmp.Or(port.Name, new(""))
		port.Protocol = cmp.Or(port.Protocol, new(corev1.ProtocolTCP))
	}
}

func validateSlice(s *discoveryv1.EndpointSlice) field.ErrorList {
	var c checks
	path := field.NewPath("endpoints")
	oneOf(&c, field.NewPath("addressType"), s.AddressType,
		discoveryv1.AddressTypeIPv4, discoveryv1.AddressTypeIPv6, discoveryv1.AddressTypeFQDN)
	if len(s.Endpoints) > maxListedEndpoints {
		c.add(field.TooMany(path, len(s.Endpoints), maxListedEndpoints))
	}
	for i, endpoint := range s.Endpoints {
		if len(endpoint.Addresses) == 0 {
			c.add(field.Required(path.Index(i).Child("addresses"), "an endpoint needs an address"))
		}
		for j, address := range endpoint.Addresses {
			c.matches(path.Index(i).Child("addresses").Index(j), address, addressFormat(s.AddressType))
		}
		if endpoint.Hostname != nil {
			c.matches(path.Index(i).Child("hostname"), *endpoint.Hostname, validation.IsDNS1123Label)
		}
	}
	var ports []corev1.EndpointPort
	for _, port := range s.Ports {
		ports = append(ports, endpointPortOf(port))
		if port.Port == nil { // which is valid, and leads nowhere
			ports[len(ports)-1].Port = 1
		}
	}
	c.endpointPorts(field.NewPath("ports"), ports)
	return c.errs
}

func addressFormat(addressType discoveryv1.AddressType) func(string) []string {
	if addressType == discoveryv1.AddressTypeFQDN {
		return validation.IsDNS1123Subdomain
	}
	return func(text string) []string {
		if ip, err := netip.ParseAddr(text); err == nil && ip.Is6() != (addressType == discoveryv1.AddressTypeIPv6) {
			return []string{"must be of the slice's addressType"}
		}
		return isEndpointAddress(text)
	}
}

func validateSliceUpdate(next, old *discoveryv1.EndpointSlice) field.ErrorList {
	return unchanged("addressType", next.AddressType, old.AddressType)
}

func sliceWarnings(s *discoveryv1.EndpointSlice) []string {
	switch {
	case s.Labels[discoveryv1.LabelServiceName] == "":
		return []string{"no Service follows it, because it lacks the label " + discoveryv1.LabelServiceName}
	case s.AddressType == discoveryv1.AddressTypeFQDN:
		return []string{"its names get no traffic, as in Kubernetes; use a Service of the type ExternalName"}
	case s.AddressType == discoveryv1.AddressTypeIPv6:
		return []string{noIPv6Endpoints}
	}
	return nil
}

func endpointPortOf(port discoveryv1.EndpointPort) corev1.EndpointPort {
	return corev1.EndpointPort{
		Name:        ptr.Deref(port.Name, ""),
		Protocol:    ptr.Deref(port.Protocol, corev1.ProtocolTCP),
		Port:        ptr.Deref(port.Port, 0),
		AppProtocol: port.AppProtocol,
	}
}

// subsetsOfSlice takes the first address of each endpoint, as kube-proxy does. An endpoint is ready unless it says no.
func subsetsOfSlice(s *discoveryv1.EndpointSlice) []corev1.EndpointSubset {
	if s.AddressType == discoveryv1.AddressTypeFQDN || len(s.Endpoints) == 0 {
		return nil
	}
	var subset corev1.EndpointSubset
	for _, port := range s.Ports {
		if port.Port != nil {
			subset.Ports = append(subset.Ports, endpointPortOf(port))
		}
	}
	for _, endpoint := range s.Endpoints {
		list := &subset.NotReadyAddresses
		if ptr.Deref(endpoint.Conditions.Ready, true) {
			list = &subset.Addresses
		}
		*list = append(*list, corev1.EndpointAddress{
			IP: endpoint.Addresses[0], Hostname: ptr.Deref(endpoint.Hostname, ""), TargetRef: endpoint.TargetRef,
		})
	}
	return []corev1.EndpointSubset{subset}
}

func sliceRow(s *discoveryv1.EndpointSlice, now time.Time) []string {
	var ports, addresses []string
	for _, port := range s.Ports {
		if port.Port != nil {
			ports = append(ports, strconv.Itoa(int(*port.Port)))
		} else {
			ports = append(ports, cmp.Or(ptr.Deref(port.Name, ""), "*"))
		}
	}
	for _, endpoint := range s.Endpoints {
		addresses = append(addresses, endpoint.Addresses...)
	}
	return []string{s.Name, string(s.AddressType), firstFew(ports), firstFew(addresses), Age(s.CreationTimestamp, now)}
}
