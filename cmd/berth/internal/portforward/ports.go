package portforward

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"berth/specs"
)

// Mapping leads from a local port, or for 0 any free one, to a pod's.
type Mapping struct{ Local, Remote uint16 }

// ParseMapping reads [LOCAL:]REMOTE. REMOTE is the number or the name of a port: the Service's if obj is one,
// and otherwise the pod's.
func ParseMapping(word string, obj specs.Object, pod *corev1.Pod) (Mapping, error) {
	local, remote, hasLocal := strings.Cut(word, ":")
	if !hasLocal {
		remote = word
	}
	target := intstr.Parse(remote)
	var m Mapping
	if service, ok := obj.(*corev1.Service); ok {
		port, err := servicePort(service, target)
		if err != nil {
			return m, err
		}
		m.Local, target = uint16(port.Port), port.TargetPort
	}
	var err error
	m.Remote, err = podPort(pod, target)
	switch {
	case err != nil:
		return m, err
	case hasLocal && local == "":
		m.Local = 0
	case hasLocal:
		number, err := strconv.ParseUint(local, 10, 16)
		if err != nil {
			return m, fmt.Errorf("%q is not a local port: give a number up to 65535, or none for any", local)
		}
		m.Local = uint16(number)
	case m.Local == 0:
		m.Local = m.Remote
	}
	return m, nil
}

func servicePort(service *corev1.Service, wanted intstr.IntOrString) (corev1.ServicePort, error) {
	i := slices.IndexFunc(service.Spec.Ports, func(port corev1.ServicePort) bool {
		named := port.Name != "" && wanted == intstr.FromString(port.Name)
		return port.Protocol == corev1.ProtocolTCP && (named || wanted == intstr.FromInt32(port.Port))
	})
	if i < 0 {
		return corev1.ServicePort{}, fmt.Errorf("%s has no TCP port %q", specs.Ref(service), wanted.String())
	}
	return service.Spec.Ports[i], nil
}

func podPort(pod *corev1.Pod, wanted intstr.IntOrString) (uint16, error) {
	if wanted.Type == intstr.Int {
		if wanted.IntVal < 1 || wanted.IntVal > 65535 {
			return 0, errors.New("a pod's port must be from 1 to 65535, not " + wanted.String())
		}
		return uint16(wanted.IntVal), nil
	}
	for _, container := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		for _, port := range container.Ports {
			if port.Name != "" && port.Name == wanted.StrVal && port.Protocol == corev1.ProtocolTCP {
				return uint16(port.ContainerPort), nil
			}
		}
	}
	return 0, fmt.Errorf("%s has no TCP port named %q", specs.Ref(pod), wanted.StrVal)
}
