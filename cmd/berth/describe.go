package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/agent/client"
	"berth/rollout"
	"berth/specs"
	"berth/specs/kruise"
)

func describeCommand() *cli.Command {
	return &cli.Command{
		Name: "describe", Usage: "Show objects in detail, with their events",
		UsageText:   "berth describe TYPE [NAME...] | TYPE/NAME... [options]",
		Description: "berth describe deployment/web\nberth describe pods -l app=web",
		Flags:       targetFlags(allNamespacesFlag()),
		Action: action(func(s *session) error {
			gap := ""
			return s.each(s.Args().Slice(), false, func(obj specs.Object) error {
				s.print(gap)
				gap = "\n\n"
				return s.describe(obj)
			})
		}),
	}
}

func (s *session) describe(obj specs.Object) error {
	events, err := s.agent.List(s.ctx, client.Query{Kind: specs.Events, Namespace: obj.GetNamespace(), Fields: "involvedObject.uid=" + string(obj.GetUID())})
	if err != nil {
		return err
	}
	dependents, err := s.dependents(obj)
	if err != nil {
		return err
	}
	var claims claimView
	if specs.KindOf(obj) == specs.Claims {
		if claims, err = s.claimView(dependents); err != nil {
			return err
		}
	}
	s.sheet(func(page sheet) {
		page.metadata(obj)
		switch obj := obj.(type) {
		case *corev1.Pod:
			page.pod(obj)
		case *appsv1.Deployment:
			page.deployment(obj, dependents)
		case *kruise.CloneSet:
			page.cloneSet(obj, dependents)
		case *appsv1.ControllerRevision:
			page.field("Revision", fmt.Sprint(obj.Revision))
			page.template(specs.TemplateOf(obj))
		case *corev1.Event:
			page.field("Message", obj.Message)
		case *corev1.Namespace:
			page.field("Status", string(obj.Status.Phase))
		case *corev1.ConfigMap:
			page.configMap(obj)
		case *corev1.Secret:
			page.secret(obj)
		case *corev1.PersistentVolumeClaim:
			page.claim(obj, claims)
		case *corev1.Service:
			page.service(obj, dependents)
		case *corev1.PersistentVolume, *corev1.Endpoints, *discoveryv1.EndpointSlice:
			page.columns(obj)
		case *appsv1.ReplicaSet, *corev1.ReplicationController:
			page.set(obj, dependents)
		}
		page.events(events)
	})
	return nil
}

// dependents returns a Deployment's sets, another workload's pods, a Service's Endpoints, or the pods that use a claim.
func (s *session) dependents(obj specs.Object) (owned []specs.Object, err error) {
	kind := specs.Pods
	switch owner := specs.KindOf(obj); {
	case owner == specs.Services:
		kind = specs.Endpoints
	case !owner.IsWorkload() && owner != specs.Claims:
		return nil, nil
	case owner == specs.Deployments:
		kind = specs.ReplicaSets
	}
	all, err := s.agent.List(s.ctx, client.Query{Kind: kind, Namespace: obj.GetNamespace()})
	for _, candidate := range all {
		pod, isPod := candidate.(*corev1.Pod)
		if metav1.IsControlledBy(candidate, obj) || isPod && slices.Contains(specs.ClaimsOf(pod), specs.KeyOf(obj)) {
			owned = append(owned, candidate)
		}
	}
	return owned, err
}

func (p sheet) metadata(obj specs.Object) {
	p.field("Name", obj.GetName())
	p.optional("Namespace", obj.GetNamespace())
	p.time("CreationTimestamp", obj.GetCreationTimestamp())
	p.pairs("Labels", "=", obj.GetLabels())
	p.pairs("Annotations", ": ", obj.GetAnnotations())
	if owner := metav1.GetControllerOf(obj); owner != nil {
		p.field("Controlled By", owner.Kind+"/"+owner.Name)
	}
	if w, ok := specs.WorkloadOf(obj); ok {
		p.field("Selector", w.LabelSelector().String())
	}
}

var conditionHeader = []string{"Type", "Status", "Reason"}

func (p sheet) deployment(d *appsv1.Deployment, sets []specs.Object) {
	p.field("Replicas", fmt.Sprintf("%d desired | %d updated | %d total | %d available | %d unavailable",
		*d.Spec.Replicas, d.Status.UpdatedReplicas, d.Status.Replicas, d.Status.AvailableReplicas, d.Status.UnavailableReplicas))
	p.field("StrategyType", string(d.Spec.Strategy.Type))
	p.field("MinReadySeconds", fmt.Sprint(d.Spec.MinReadySeconds))
	if rolling := d.Spec.Strategy.RollingUpdate; rolling != nil {
		p.field("RollingUpdateStrategy", fmt.Sprintf("%s max unavailable, %s max surge", rolling.MaxUnavailable, rolling.MaxSurge))
	}
	p.template(&d.Spec.Template)
	var conditions [][]string
	for _, c := range d.Status.Conditions {
		conditions = append(conditions, []string{string(c.Type), string(c.Status), c.Reason})
	}
	p.table("Conditions", conditionHeader, conditions)

	if c := conditionOf(d, rollout.RolledBack); c != nil {
		cause, log := rollout.SplitLog(c.Message)
		p.field("Rollback", cause)
		if log != "" {
			p.list("Last Log Lines", logLines(log))
		}
	}

	var old []string
	current := ""
	for _, obj := range sets {
		set := obj.(*appsv1.ReplicaSet)
		summary := fmt.Sprintf("%s (%d/%d replicas created)", set.Name, set.Status.Replicas, *set.Spec.Replicas)
		if current == "" && rollout.SameTemplate(set.Spec.Template, d.Spec.Template) {
			current = summary
		} else {
			old = append(old, summary)
		}
	}
	p.field("OldReplicaSets", strings.Join(old, ", "))
	p.field("NewReplicaSet", current)
}

func (p sheet) set(obj specs.Object, pods []specs.Object) {
	w, _ := specs.WorkloadOf(obj)
	p.field("Replicas", fmt.Sprintf("%d current / %d desired", w.Current, *w.Replicas))
	p.podCounts(pods)
	p.template(w.Template)
	var conditions [][]string
	for _, c := range rollout.SetStatus(obj).Conditions {
		conditions = append(conditions, []string{string(c.Type), string(c.Status), c.Reason})
	}
	p.table("Conditions", conditionHeader, conditions)
}

func (p sheet) podCounts(pods []specs.Object) {
	phases := map[corev1.PodPhase]int{}
	for _, pod := range pods {
		phases[pod.(*corev1.Pod).Status.Phase]++
	}
	p.field("Pods Status", fmt.Sprintf("%d Running / %d Waiting / %d Succeeded / %d Failed",
		phases[corev1.PodRunning], phases[corev1.PodPending], phases[corev1.PodSucceeded], phases[corev1.PodFailed]))
}

func (p sheet) events(events []specs.Object) {
	var rows [][]string
	for _, obj := range events {
		e := obj.(*corev1.Event)
		rows = append(rows, []string{e.Type, e.Reason, lastSeen(e), e.Source.Component, e.Message})
	}
	p.table("Events", []string{"Type", "Reason", "Age", "From", "Message"}, rows)
}
