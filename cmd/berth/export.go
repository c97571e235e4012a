package main

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"path"
	"slices"

	"github.com/urfave/cli/v2"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"berth/agent/client"
	"berth/cmd/berth/internal/render"
	"berth/rollout"
	"berth/specs"
	"berth/specs/kruise"
)

// standInFolder is where a cluster's node keeps the data of a claim that nothing else provides for.
const standInFolder = "/var/lib/berth-claims"

// exportOrder has what an object needs before the object. Services come before pods, which get variables for them.
var exportOrder = []*specs.Kind{
	specs.Namespaces, specs.ConfigMaps, specs.Secrets, specs.Volumes, specs.Claims, specs.Services,
	specs.Deployments, specs.CloneSets, specs.ReplicaSets, specs.ReplicationControllers, specs.Pods,
}

func exportCommand() *cli.Command {
	return &cli.Command{
		Name: "export", Usage: "Print the node's objects as manifests, for a cluster or another node",
		UsageText: "berth export [options]",
		Description: `They have the Secrets, but neither images nor the data of claims.

berth export | kubectl apply -f -
berth export -n shop --stand-ins=false >shop.yaml`,
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "namespace", Aliases: []string{"n"}, Usage: "export only the namespace `NAME`", DefaultText: "all"},
			&cli.BoolFlag{Name: "stand-ins", Value: true, Usage: "add a hostPath volume for each claim that is a plain folder, for a cluster with no default storage class"},
			socketFlag(),
		},
		Action: action(export),
	}
}

func export(s *session) error {
	if s.NArg() > 0 {
		return usageError(s.Context, "export takes no arguments; to print one object, use 'berth get -o yaml'")
	}
	objects, err := s.desiredObjects()
	if err != nil {
		return err
	}
	if len(objects) == 0 {
		s.aside("No resources found")
	}
	for _, obj := range objects {
		for _, caveat := range caveats(obj) {
			s.warn(shortRef(obj) + namespaceOption(obj) + ": " + caveat)
		}
		doc, err := withoutStatus(portable(obj))
		if err == nil {
			doc, err = render.JSONToYAML(withoutDefaults(doc, specs.KindOf(obj)))
		}
		if err != nil {
			return err
		}
		s.print("---\n" + string(doc))
	}
	return nil
}

func (s *session) desiredObjects() (objects []specs.Object, err error) {
	namespace := s.String("namespace")
	if namespace != "" && namespace != metav1.NamespaceDefault {
		if _, err := s.agent.Get(s.ctx, specs.Namespaces.Key("", namespace)); err != nil {
			return nil, err
		}
	}
	for _, kind := range exportOrder {
		listed, err := s.agent.List(s.ctx, client.Query{Kind: kind, Namespace: namespace})
		if err != nil {
			return nil, err
		}
		listed = slices.DeleteFunc(listed, func(obj specs.Object) bool { return !isDesired(obj, namespace) })
		if kind == specs.Claims && s.Bool("stand-ins") {
			objects = append(objects, s.standIns(listed, objects)...)
		}
		objects = append(objects, listed...)
	}
	return objects, nil
}

// isDesired reports whether somebody asked for an object, and whether it belongs to a namespace, if one is given.
func isDesired(obj specs.Object, namespace string) bool {
	if obj.GetDeletionTimestamp() != nil {
		return false
	}
	switch obj := obj.(type) {
	case *corev1.Namespace:
		isGiven := obj.Name == metav1.NamespaceDefault && len(obj.Labels) <= 1 && len(withoutRecordKeeping(obj).GetAnnotations()) == 0
		return !isGiven && (namespace == "" || namespace == obj.Name)
	case *corev1.PersistentVolume:
		return namespace == "" || obj.Spec.ClaimRef != nil && obj.Spec.ClaimRef.Namespace == namespace
	}
	_, _, runs := specs.PodSpecOf(obj)
	return !runs || metav1.GetControllerOfNoCopy(obj) == nil
}

func isPlainFolder(claim *corev1.PersistentVolumeClaim) bool {
	return claim.Spec.VolumeName == "" && claim.Spec.Selector == nil
}

// standIns returns a volume for each claim that is a plain folder and names no class.
//
// It does not name its claim, since it would then win over a provisioner. Having no class, it is passed over
// where there is a default one.
func (s *session) standIns(claims, others []specs.Object) (volumes []specs.Object) {
	for _, obj := range claims {
		claim, volume := obj.(*corev1.PersistentVolumeClaim), specs.Volumes.New().(*corev1.PersistentVolume)
		volume.Name = claim.Namespace + "." + claim.Name
		taken := slices.ContainsFunc(others, func(other specs.Object) bool { return specs.KeyOf(other) == specs.KeyOf(volume) })
		if taken || !isPlainFolder(claim) || ptr.Deref(claim.Spec.StorageClassName, "") != "" {
			continue
		}
		volume.Annotations = map[string]string{specs.StandInAnnotation: "true"}
		volume.Spec.AccessModes, volume.Spec.Capacity = claim.Spec.AccessModes, claim.Spec.Resources.Requests
		volume.Spec.HostPath = &corev1.HostPathVolumeSource{Path: path.Join(standInFolder, claim.Namespace, claim.Name), Type: new(corev1.HostPathDirectoryOrCreate)}
		volumes = append(volumes, volume)
		s.warn("the data of claims is not exported. On a cluster with no default storage class they get empty folders under " +
			standInFolder + ", which suits a single node; --stand-ins=false leaves those volumes out")
	}
	return volumes
}

// portable returns an object without what this node has added to it.
func portable(stored specs.Object) specs.Object {
	applied := specs.KindOf(stored).New()
	_ = json.Unmarshal([]byte(stored.GetAnnotations()[specs.LastAppliedAnnotation]), applied) // it may never have been applied
	clean := withoutRecordKeeping(specs.AsApplied(stored))
	clean.SetOwnerReferences(nil)
	clean.SetGenerateName("")
	if w, ok := specs.WorkloadOf(clean); ok {
		delete(w.Template.Annotations, specs.ConfigHashAnnotation)
		delete(w.Template.Annotations, specs.RestartedAtAnnotation)
	}
	switch obj := clean.(type) {
	case *corev1.Namespace:
		delete(obj.Labels, corev1.LabelMetadataName)
	case *corev1.Pod:
		obj.Spec.NodeName = applied.(*corev1.Pod).Spec.NodeName
	case *kruise.CloneSet:
		obj.Spec.ScaleStrategy.PodsToDelete = nil
	case *corev1.PersistentVolume:
		if ref := obj.Spec.ClaimRef; ref != nil {
			obj.Spec.ClaimRef = &corev1.ObjectReference{Namespace: ref.Namespace, Name: ref.Name}
		}
	case *corev1.Service:
		dropAddresses(obj, applied.(*corev1.Service))
	}
	return clean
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
	_, _ = rollout.AssignAddresses(emptyNode{}, fresh, nil, netip.MustParsePrefix("10.0.0.0/8")) // any range gives the same ports
	for i, port := range service.Spec.Ports {
		named := slices.ContainsFunc(applied.Spec.Ports, func(p corev1.ServicePort) bool { return p.NodePort == port.NodePort })
		if !named && port.NodePort == fresh.Spec.Ports[i].NodePort {
			service.Spec.Ports[i].NodePort = 0
		}
	}
}

// caveats says what an object needs on a cluster that it did not need here.
func caveats(obj specs.Object) (all []string) {
	if spec, _, ok := specs.PodSpecOf(obj); ok && spec.ServiceAccountName != "" && spec.ServiceAccountName != "default" {
		all = append(all, fmt.Sprintf("a cluster needs the ServiceAccount %q, which berth does not keep", spec.ServiceAccountName))
	}
	switch obj := obj.(type) {
	case *kruise.CloneSet:
		all = append(all, "a cluster needs OpenKruise for it")
	case *corev1.PersistentVolumeClaim:
		if class := ptr.Deref(obj.Spec.StorageClassName, ""); class != "" && isPlainFolder(obj) {
			all = append(all, fmt.Sprintf("its data is not exported, and a cluster needs the storage class %q for it", class))
		}
	case *corev1.PersistentVolume:
		if obj.Spec.Local != nil && obj.Spec.NodeAffinity == nil {
			all = append(all, "a cluster needs a nodeAffinity on a local volume")
		}
	case *corev1.Service:
		for _, port := range obj.Spec.Ports {
			if port.NodePort != 0 && (port.NodePort < specs.FirstNodePort || port.NodePort > specs.LastNodePort) {
				all = append(all, fmt.Sprintf("most clusters refuse the node port %d", port.NodePort))
			}
		}
	}
	return all
}
