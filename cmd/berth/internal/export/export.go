// Package export turns the node's objects into manifests for a cluster or another node.
package export

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"berth/agent/client"
	"berth/cmd/berth/internal/manifest"
	"berth/rollout"
	"berth/specs"
)

// standInFolder is where a cluster's node keeps the data of a claim that nothing else provides for.
const standInFolder = "/var/lib/berth-claims"

const standInWarning = "the data of claims is not exported. On a cluster with no default storage class they get " +
	"empty folders under " + standInFolder + ", which suits a single node; --stand-ins=false leaves those volumes out"

// Options says what to export.
type Options struct {
	// Namespace is empty for all namespaces.
	Namespace string
	// StandIns adds a hostPath volume for each claim that is a plain folder.
	StandIns bool
	Warn     func(string)
}

// Objects lists the objects that users have asked for, each after those that it needs.
func Objects(ctx context.Context, agent *client.Client, o Options) (objects []specs.Object, err error) {
	namespace := o.Namespace
	if namespace != "" && namespace != metav1.NamespaceDefault {
		if _, err := agent.Get(ctx, specs.Namespaces.Key("", namespace)); err != nil {
			return nil, err
		}
	}
	for _, kind := range kindsInOrder() {
		listed, err := agent.List(ctx, client.Query{Kind: kind, Namespace: namespace})
		if err != nil {
			return nil, err
		}
		listed = slices.DeleteFunc(listed, func(obj specs.Object) bool { return !isDesired(obj, namespace) })
		if kind == specs.Claims && o.StandIns {
			objects = append(objects, standIns(listed, objects, o.Warn)...)
		}
		objects = append(objects, listed...)
	}
	warnOfMissingAccounts(objects, o.Warn)
	return objects, nil
}

// warnOfMissingAccounts names the ServiceAccounts without which a cluster, unlike berth, creates no pod.
func warnOfMissingAccounts(objects []specs.Object, warn func(string)) {
	exported := map[specs.Key]bool{}
	for _, obj := range objects { // accounts come before workloads
		exported[specs.KeyOf(obj)] = true
		spec, _, hasPods := specs.PodSpecOf(obj)
		if !hasPods {
			continue
		}
		account := specs.ServiceAccountOf(obj.GetNamespace(), spec)
		if account.Name != specs.DefaultServiceAccount && !exported[account] {
			const format = "%s: a cluster needs the ServiceAccount %q, which this node does not have"
			warn(fmt.Sprintf(format, specs.Ref(obj), account.Name))
		}
	}
}

// kindsInOrder lists the kinds that users can write, each after those that it may need.
func kindsInOrder() []*specs.Kind {
	kinds := specs.KindsWith(func(k *specs.Kind) bool { return !k.Internal })
	slices.SortStableFunc(kinds, func(a, b *specs.Kind) int { return cmp.Compare(stageOf(a), stageOf(b)) })
	return kinds
}

// stage is a kind's place in an export. Kinds of one stage keep the order of the table of kinds.
type stage int

const (
	namespaces stage = iota
	configuration
	volumes
	claims
	services // before any pod, which gets variables for them
	workloadsWithRollouts
	ownedWorkloads // after the workloads that may adopt them
	otherWorkloads
	pods
	routes // after the Gateways and Secrets that guard them
)

func stageOf(kind *specs.Kind) stage {
	ownsKind := func(owner *specs.Kind) bool { return rollout.OwnedKind(owner.New()) == kind }
	switch {
	case kind.HasRollouts():
		return workloadsWithRollouts
	case kind.HasPodTemplate() && slices.ContainsFunc(specs.KindsWith((*specs.Kind).HasRollouts), ownsKind):
		return ownedWorkloads
	case kind.HasPodTemplate():
		return otherWorkloads
	}
	switch kind {
	case specs.Namespaces:
		return namespaces
	case specs.Volumes:
		return volumes
	case specs.Claims:
		return claims
	case specs.Services:
		return services
	case specs.Pods:
		return pods
	case specs.Ingresses, specs.HTTPRoutes:
		return routes
	}
	return configuration
}

// isDesired reports whether somebody asked for an object, and whether it belongs to a namespace, if one is given.
func isDesired(obj specs.Object, namespace string) bool {
	if obj.GetLabels()[specs.SnapshotReasonLabel] != "" { // the agent's own
		return false
	}
	if obj.GetDeletionTimestamp() != nil || specs.IsDiagnostic(obj) || specs.IsBuiltIn(obj) {
		return false
	}
	switch obj := obj.(type) {
	case *corev1.Namespace:
		unedited := len(obj.Labels) <= 1 && len(manifest.WithoutServerMetadata(obj).GetAnnotations()) == 0
		builtIn := (obj.Name == metav1.NamespaceDefault || obj.Name == metav1.NamespaceSystem) && unedited
		return !builtIn && (namespace == "" || namespace == obj.Name)
	case *corev1.PersistentVolume:
		return namespace == "" || obj.Spec.ClaimRef != nil && obj.Spec.ClaimRef.Namespace == namespace
	}
	return !specs.KindOf(obj).HasPodSpec() || metav1.GetControllerOfNoCopy(obj) == nil
}

// standIns returns a volume for each claim that is a plain folder and names no class.
//
// The volume does not name its claim, since it would then win over a provisioner. It has no class, so a cluster
// with a default class skips it.
func standIns(claims, others []specs.Object, warn func(string)) (volumes []specs.Object) {
	for _, obj := range claims {
		claim := obj.(*corev1.PersistentVolumeClaim)
		volume := specs.Volumes.New().(*corev1.PersistentVolume)
		volume.Name = claim.Namespace + "." + claim.Name
		taken := slices.ContainsFunc(others, func(other specs.Object) bool {
			return specs.KeyOf(other) == specs.KeyOf(volume)
		})
		if taken || !specs.IsPlainFolder(claim) || ptr.Deref(claim.Spec.StorageClassName, "") != "" {
			continue
		}
		volume.Annotations = map[string]string{specs.StandInAnnotation: "true"}
		volume.Spec.AccessModes = claim.Spec.AccessModes
		volume.Spec.Capacity = claim.Spec.Resources.Requests
		volume.Spec.HostPath = &corev1.HostPathVolumeSource{
			Path: path.Join(standInFolder, claim.Namespace, claim.Name),
			Type: new(corev1.HostPathDirectoryOrCreate),
		}
		volumes = append(volumes, volume)
		warn(standInWarning)
	}
	return volumes
}
