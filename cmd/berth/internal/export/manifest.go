package export

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"berth/cmd/berth/internal/manifest"
	"berth/cmd/berth/internal/render"
	"berth/rollout"
	"berth/specs"
)

// Manifest returns an object as YAML, without what this node has added to it and without defaults.
// It also says what the object needs on a cluster that it did not need here.
func Manifest(stored specs.Object) (text []byte, needs []string, err error) {
	kind := specs.KindOf(stored)
	applied := kind.New()
	lastApplied := stored.GetAnnotations()[specs.LastAppliedAnnotation]
	_ = json.Unmarshal([]byte(lastApplied), applied) // it may never have been applied

	obj := manifest.WithoutServerMetadata(specs.AsApplied(stored))
	obj.SetOwnerReferences(nil)
	obj.SetGenerateName("")
	needs = specs.Export(obj, applied)
	if service, ok := obj.(*corev1.Service); ok {
		needs = append(needs, nodePortNeeds(service)...)
		dropAddresses(service, applied.(*corev1.Service))
	}
	doc, err := manifest.WithoutStatus(obj)
	if err != nil {
		return nil, nil, err
	}
	text, err = render.JSONToYAML(manifest.WithoutDefaults(doc, kind))
	return text, needs, err
}

func nodePortNeeds(service *corev1.Service) (needs []string) {
	for _, port := range service.Spec.Ports {
		if port.NodePort != 0 && (port.NodePort < specs.FirstNodePort || port.NodePort > specs.LastNodePort) {
			needs = append(needs, fmt.Sprintf("most clusters refuse the node port %d", port.NodePort))
		}
	}
	return needs
}

// emptyNode is a view with nothing to list.
type emptyNode struct{ rollout.View }

func (emptyNode) List(*specs.Kind, string) []specs.Record { return nil }

// dropAddresses keeps only the node ports that somebody chose: those that the manifest named, or that
// berth would not have picked.
func dropAddresses(service, applied *corev1.Service) {
	if !specs.IsHeadless(service) {
		service.Spec.ClusterIP, service.Spec.ClusterIPs = "", nil
	}
	fresh := service.DeepCopy()
	for i := range fresh.Spec.Ports {
		fresh.Spec.Ports[i].NodePort = 0
	}
	anyRange := netip.MustParsePrefix("10.0.0.0/8") // every range gives the same ports
	_, _ = rollout.AssignAddresses(emptyNode{}, fresh, nil, anyRange)
	for i, port := range service.Spec.Ports {
		named := slices.ContainsFunc(applied.Spec.Ports, func(p corev1.ServicePort) bool {
			return p.NodePort == port.NodePort
		})
		if !named && port.NodePort == fresh.Spec.Ports[i].NodePort {
			service.Spec.Ports[i].NodePort = 0
		}
	}
}
