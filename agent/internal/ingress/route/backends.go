package route

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"berth/internal/routespec"
	"berth/specs"
)

// target finds a Service's port by its name or number. If it fails, the target refuses its requests with status.
func (c *compiler) target(namespace, name string, port intstr.IntOrString, status int) (Target, error) {
	missing := Target{Weight: 1, Refusal: &Refusal{status, "this route's Service is not available"}}
	service, ok := c.get(specs.Services.Key(namespace, name)).(*corev1.Service)
	if !ok {
		return missing, fmt.Errorf("there is no Service %q in the namespace %s", name, namespace)
	}
	if service.Spec.Type == corev1.ServiceTypeExternalName { // it could name another namespace's Service, or the host
		return missing, fmt.Errorf("the Service %s is of the type ExternalName, which a route cannot lead to", name)
	}
	if err := routespec.CheckService(service); err != nil {
		return Target{Weight: 1, Refusal: closed}, err
	}
	i := slices.IndexFunc(service.Spec.Ports, func(p corev1.ServicePort) bool {
		isNamed := port == intstr.FromString(p.Name) || port == intstr.FromInt32(p.Port)
		return isNamed && p.Protocol == corev1.ProtocolTCP
	})
	if i < 0 {
		return missing, fmt.Errorf("the Service %s has no TCP port %s", name, port.String())
	}
	found := service.Spec.Ports[i]
	backend := Backend{namespace, name, found.Port}
	return Target{Weight: 1, Backend: backend, Protocol: protocolNamed(ptr.Deref(found.AppProtocol, ""))}, nil
}

// protocolNamed understands a port's appProtocol and the annotation backend-protocol.
func protocolNamed(name string) Protocol {
	switch strings.TrimPrefix(strings.ToLower(name), "kubernetes.io/") {
	case "h2c", "grpc":
		return H2C
	case "https", "wss", "grpcs":
		return HTTPS
	default:
		return HTTP
	}
}
