// Package describe prints an object in detail, as "kubectl describe" does. A kind needs no describer of its own:
// the generic one shows its columns, selector, pod template and conditions.
//
// Write errors are ignored. The caller's writer must keep them.
package describe

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"berth/agent/client"
	"berth/cmd/berth/internal/diagnose"
	"berth/cmd/berth/internal/workload"
	"berth/rollout"
	"berth/specs"
	"berth/specs/kruise"
	"berth/specs/snapshot"
)

// related is the other objects that a description shows.
type related struct {
	events []specs.Object
	// dependents is what a workload controls directly, or a Service's Endpoints.
	dependents []specs.Object
	// storage is filled in only for a claim.
	storage diagnose.Storage
	// routing is filled in only for a route or a Gateway.
	routing routing
	// policies is the NetworkPolicies that select a pod.
	policies []specs.Object
}

// Object fetches an object's events and dependents, and prints its description.
func Object(ctx context.Context, agent *client.Client, out io.Writer, obj specs.Object) error {
	r, err := fetchRelated(ctx, agent, obj)
	if err != nil {
		return err
	}
	aligned(out, func(w writer) {
		w.metadata(obj)
		w.body(obj, r)
		w.events(r.events)
	})
	return nil
}

// Template prints a pod template.
func Template(out io.Writer, template *corev1.PodTemplateSpec) {
	aligned(out, func(w writer) { w.template(template) })
}

// History prints a workload's revisions.
func History(out io.Writer, history []rollout.Release, wide bool) {
	columns := 2
	if wide {
		columns = 4
	}
	aligned(out, func(w writer) {
		w.row([]string{"REVISION", "CHANGE-CAUSE", "CONTAINERS", "IMAGES"}[:columns]...)
		for _, release := range history {
			var names, images []string
			for container := range specs.AllContainers(&release.Template.Spec) {
				names = append(names, container.Name)
				images = append(images, container.Image)
			}
			w.row([]string{
				strconv.FormatInt(release.Revision, 10), cmp.Or(release.ChangeCause(), specs.None),
				strings.Join(names, ","), strings.Join(images, ","),
			}[:columns]...)
		}
	})
}

// body picks the describer of an object's kind.
func (w writer) body(obj specs.Object, r related) {
	switch obj := obj.(type) {
	case *corev1.Pod:
		w.pod(obj)
		w.podPolicies(r.policies)
	case *appsv1.Deployment:
		w.deployment(obj, r.dependents)
	case *appsv1.ReplicaSet, *corev1.ReplicationController:
		w.replicaSet(obj, r.dependents)
	case *kruise.CloneSet:
		w.cloneSet(obj, r.dependents)
	case *appsv1.StatefulSet:
		w.statefulSet(obj, r.dependents)
	case *appsv1.DaemonSet:
		w.daemonSet(obj, r.dependents)
	case *batchv1.Job:
		w.job(obj)
	case *batchv1.CronJob:
		w.cronJob(obj)
	case *appsv1.ControllerRevision:
		w.field("Revision", fmt.Sprint(obj.Revision))
		w.template(specs.TemplateOf(obj))
	case *corev1.Event:
		w.field("Message", obj.Message)
	case *corev1.Namespace:
		w.field("Status", string(obj.Status.Phase))
	case *corev1.ConfigMap:
		w.configMap(obj)
	case *corev1.Secret:
		w.secret(obj)
	case *corev1.PersistentVolumeClaim:
		w.claim(obj, r.storage)
	case *corev1.PersistentVolume:
		w.columns(obj)
		w.field("Path", specs.FolderOf(obj))
	case *snapshot.VolumeSnapshot:
		w.volumeSnapshot(obj)
	case *corev1.Service:
		w.service(obj, r.dependents)
	case *networkingv1.NetworkPolicy:
		w.networkPolicy(obj)
	case *networkingv1.Ingress:
		w.ingress(obj, r.routing)
	case *gatewayv1.HTTPRoute:
		w.httpRoute(obj, r.routing)
	case *gatewayv1.Gateway:
		w.gateway(obj, r.routing)
	case *gatewayv1.ReferenceGrant:
		w.referenceGrant(obj)
	case *corev1.LimitRange:
		w.limitRange(obj)
	case *corev1.ResourceQuota:
		w.resourceQuota(obj)
	case *corev1.ServiceAccount:
		w.serviceAccount(obj)
	case *rbacv1.Role:
		w.role(obj.Rules)
	case *rbacv1.ClusterRole:
		w.role(obj.Rules)
	case *rbacv1.RoleBinding:
		w.binding(obj.RoleRef, obj.Subjects)
	case *rbacv1.ClusterRoleBinding:
		w.binding(obj.RoleRef, obj.Subjects)
	default:
		w.generic(obj, r.dependents)
	}
}

func fetchRelated(ctx context.Context, agent *client.Client, obj specs.Object) (r related, err error) {
	about := "involvedObject.uid=" + string(obj.GetUID())
	r.events, err = agent.List(ctx, client.Query{Kind: specs.Events, Namespace: obj.GetNamespace(), Fields: about})
	if err != nil {
		return r, err
	}
	switch specs.KindOf(obj) {
	case specs.Services:
		r.dependents, err = agent.List(ctx, client.Query{Kind: specs.Endpoints, Namespace: obj.GetNamespace()})
		r.dependents = slices.DeleteFunc(r.dependents, func(endpoints specs.Object) bool {
			return endpoints.GetName() != obj.GetName()
		})
	case specs.Pods:
		r.policies, err = fetchPolicies(ctx, agent, obj.(*corev1.Pod))
	case specs.Ingresses, specs.HTTPRoutes, specs.Gateways:
		r.routing, err = fetchRouting(ctx, agent, obj)
	case specs.Claims:
		r.storage, err = fetchStorage(ctx, agent, obj)
		r.storage.Events = diagnose.SortEvents(slices.Clone(r.events))
	default:
		r.dependents, err = workload.Owned(ctx, agent, obj)
	}
	return r, err
}

// fetchStorage leaves out the pods that do not use the claim.
func fetchStorage(ctx context.Context, agent *client.Client, claim specs.Object) (s diagnose.Storage, err error) {
	pods, err := agent.List(ctx, client.Query{Kind: specs.Pods, Namespace: claim.GetNamespace()})
	if err != nil {
		return s, err
	}
	s.Pods = slices.DeleteFunc(pods, func(pod specs.Object) bool {
		return !slices.Contains(specs.ClaimsOf(pod.(*corev1.Pod)), specs.KeyOf(claim))
	})
	s.Node, err = agent.Node(ctx)
	if err != nil {
		return s, err
	}
	s.Volumes, err = agent.List(ctx, client.Query{Kind: specs.Volumes})
	return s, err
}
