package main

import (
	"context"
	"fmt"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/agent/client"
	"berth/rollout"
	"berth/specs"
)

// node is an agent, real or on the fake runtime, as its clients see it.
type node struct {
	*client.Client
	ctx context.Context
	// crash ends a container's process from outside.
	crash func(id string)
}

// workload is a Deployment behind a Service. Its pods have no probe, so each is ready once it runs.
type workload struct {
	name, version string
	replicas      int
	annotation    int // a value, whose change replaces no pod
}

func (w workload) manifests() string {
	return fmt.Sprintf(`---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: %[1]s, annotations: {counter: "%[4]d"}},
  spec: {replicas: %[3]d, selector: {matchLabels: {app: %[1]s}},
  template: {metadata: {labels: {app: %[1]s, serve: "yes"}},
    spec: {containers: [{name: app, image: "localhost/demo:%[2]s"}]}}}}
---
{apiVersion: v1, kind: Service, metadata: {name: %[1]s},
  spec: {selector: {app: %[1]s, serve: "yes"}, ports: [{port: 80, targetPort: 8080}]}}
`, w.name, w.version, w.replicas, w.annotation)
}

func read(workloads ...workload) []specs.Manifest {
	var reader specs.Reader
	for _, w := range workloads {
		reader.Read(w.name, strings.NewReader(w.manifests()))
	}
	must(reader.Err())
	return reader.Manifests
}

func (n node) deploy(workloads ...workload) {
	check(n.Apply(n.ctx, read(workloads...)))
	for _, w := range workloads {
		n.awaitRollout(w)
	}
}

// awaitRollout watches, as "rollout status" does. Polling would take processor time from what is being timed.
func (n node) awaitRollout(w workload) {
	for changes, err := range n.Follow(n.ctx, client.Named(specs.Deployments.Key("default", w.name))) {
		must(err)
		d := changes[len(changes)-1].Object.(*appsv1.Deployment)
		_, done, err := rollout.Progress(d, 0)
		must(err)
		if done && *d.Status.TerminatingReplicas == 0 {
			return
		}
	}
}

func (n node) pods(labels string) (pods []*corev1.Pod) {
	for _, obj := range check(n.List(n.ctx, client.Query{Kind: specs.Pods, Labels: labels})) {
		pods = append(pods, obj.(*corev1.Pod))
	}
	return pods
}

func (n node) clear() {
	for _, kind := range []*specs.Kind{specs.Deployments, specs.Services} {
		for _, obj := range check(n.List(n.ctx, client.Query{Kind: kind})) {
			must(n.Delete(n.ctx, specs.KeyOf(obj), metav1.DeleteOptions{}))
		}
	}
	await("the pods to go", func() bool { return len(n.pods("")) == 0 })
}

func (n node) awaitRestart(p *corev1.Pod) {
	await("a restart", func() bool {
		now := check(n.Get(n.ctx, specs.KeyOf(p))).(*corev1.Pod)
		return specs.IsReady(now) && now.Status.ContainerStatuses[0].RestartCount > p.Status.ContainerStatuses[0].RestartCount
	})
}
