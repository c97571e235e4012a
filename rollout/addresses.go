package rollout

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"berth/specs"
)

var clusterIPPath = field.NewPath("spec", "clusterIP")

// AssignAddresses gives a Service that is about to replace old, which may be nil, its clusterIP and
// node ports. It goes before specs.Admit, and leaves what is invalid for that to refuse. serviceRange is IPv4.
//
// Both come from the Service's name, so that they are the same again on a node that has lost its store.
func AssignAddresses(
	view View, next, old *corev1.Service, serviceRange netip.Prefix,
) (warnings []string, errs field.ErrorList) {
	specs.Default(next)
	if old != nil {
		specs.InheritAddresses(next, old)
		if equality.Semantic.DeepEqual(next.Spec, old.Spec) {
			return nil, nil
		}
	}
	var others []*corev1.Service
	for _, record := range view.List(specs.Services, "") {
		if specs.KeyOf(record.Object) != specs.KeyOf(next) {
			others = append(others, record.Object.(*corev1.Service))
		}
	}
	if specs.NeedsClusterIP(next) && !specs.IsIPv6Only(next) {
		warnings, errs = assignClusterIP(next, old, others, serviceRange.Masked())
	}
	if specs.NeedsNodePorts(next) {
		errs = append(errs, assignNodePorts(next, others)...)
	}
	return warnings, errs
}

func assignClusterIP(
	next, old *corev1.Service, others []*corev1.Service, within netip.Prefix,
) (warnings []string, errs field.ErrorList) {
	var asked, held netip.Addr
	for _, text := range next.Spec.ClusterIPs { // a cluster with both families lists two
		address, err := netip.ParseAddr(text)
		if err != nil {
			return nil, nil
		}
		if !asked.Is4() {
			asked = address
		}
	}
	if old != nil {
		held, _ = netip.ParseAddr(old.Spec.ClusterIP)
	}
	holders := map[string]*corev1.Service{}
	for _, other := range others {
		holders[other.Spec.ClusterIP] = other
	}

	chosen := asked
	// The first and the last address of the range are left out.
	switch usable := within.Contains(asked.Prev()) && within.Contains(asked.Next()); {
	case usable && holders[asked.String()] != nil:
		holder := holders[asked.String()]
		detail := fmt.Sprintf("the Service %s/%s has this address", holder.Namespace, holder.Name)
		errs = append(errs, field.Invalid(clusterIPPath, asked.String(), detail))
	case usable:
	case held.IsValid():
		chosen = held
	default:
		size := max(uint64(1)<<(32-within.Bits()), 2) - 2
		isFree := func(n uint64) bool { return holders[addressAt(within, n+1).String()] == nil }
		n, ok := pickFree(next.Namespace+"/"+next.Name, size, isFree)
		if !ok {
			detail := fmt.Sprintf("every address of the range for Services, %s, is taken", within)
			return nil, field.ErrorList{field.Forbidden(clusterIPPath, detail)}
		}
		chosen = addressAt(within, n+1)
	}
	if asked.IsValid() && chosen != asked {
		const format = "spec.clusterIP: %s is not an address for Services here (%s), so it has %s"
		warnings = append(warnings, fmt.Sprintf(format, asked, within, chosen))
	}
	next.Spec.ClusterIP = chosen.String()
	next.Spec.ClusterIPs = []string{chosen.String()}
	if slices.Contains(next.Spec.IPFamilies, corev1.IPv6Protocol) {
		next.Spec.IPFamilies = []corev1.IPFamily{corev1.IPv4Protocol}
	}
	return warnings, errs
}

func addressAt(within netip.Prefix, offset uint64) netip.Addr {
	address := within.Addr().As4()
	binary.BigEndian.PutUint32(address[:], binary.BigEndian.Uint32(address[:])+uint32(offset))
	return netip.AddrFrom4(address)
}

// assignNodePorts fills in those that are missing. One number over both TCP and UDP gets one node port.
func assignNodePorts(next *corev1.Service, others []*corev1.Service) field.ErrorList {
	taken := map[int32]bool{}
	for _, s := range append(others, next) {
		for _, port := range s.Spec.Ports {
			taken[port.NodePort] = true
			if s.Spec.Type == corev1.ServiceTypeLoadBalancer {
				taken[port.Port] = true
			}
		}
	}
	ports := next.Spec.Ports
	for i, port := range ports {
		if port.NodePort != 0 {
			continue
		}
		sameNumber := func(p corev1.ServicePort) bool { return p.Port == port.Port && p.NodePort != 0 }
		twin := slices.IndexFunc(ports, sameNumber)
		if twin >= 0 && !slices.ContainsFunc(ports, func(p corev1.ServicePort) bool {
			return p.NodePort == ports[twin].NodePort && p.Protocol == port.Protocol
		}) {
			ports[i].NodePort = ports[twin].NodePort
			continue
		}
		name := fmt.Sprintf("%s/%s:%d", next.Namespace, next.Name, port.Port)
		n, ok := pickFree(name, specs.LastNodePort-specs.FirstNodePort+1,
			func(n uint64) bool { return !taken[specs.FirstNodePort+int32(n)] })
		if !ok {
			path := field.NewPath("spec", "ports").Index(i).Child("nodePort")
			return field.ErrorList{field.Forbidden(path, "every node port is taken")}
		}
		ports[i].NodePort = specs.FirstNodePort + int32(n)
		taken[ports[i].NodePort] = true
	}
	return nil
}

// pickFree returns the number below size that a name hashes to, or else the next one that is free.
func pickFree(name string, size uint64, isFree func(uint64) bool) (uint64, bool) {
	sum := sha256.Sum256([]byte(name))
	for i := range size {
		if n := (binary.BigEndian.Uint64(sum[:])%size + i) % size; isFree(n) {
			return n, true
		}
	}
	return 0, false
}
