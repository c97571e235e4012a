package main

import (
	"context"
	"fmt"
	"strings"
	"time"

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
  spec: {replicas: %[3]d, selector: {matchLabels: {app: %[1]s}}, strategy: {rollingUpdate: {maxSurge: 100%%}},
  template: {metadata: {labels: {app: %[1]s, serve: "yes"}},
    spec: {containers: [{name: app, image: "localhost/demo:%[2]s"}]}}}}
---
{apiVersion: v1, kind: Service, metadata: {name: %[1]s},
  spec: {selector: {app: %[1]s, serve: "yes"}, ports: [{port: 80, targetPort: 8080}]}}
`, w.name, w.version, w.replicas, w.annotation)
}

func read(text string) []specs.Manifest {
	var reader specs.Reader
	reader.Read("bench", strings.NewReader(text))
	must(reader.Err())
	return reader.Manifests
}

func (n node) apply(text string) { check(n.Apply(n.ctx, read(text))) }

func (n node) deploy(workloads ...workload) {
	var text strings.Builder
	for _, w := range workloads {
		text.WriteString(w.manifests())
	}
	n.apply(text.String())
	for _, w := range workloads {
		n.awaitRollout(w)
	}
}

// awaitObject watches, as "rollout status" does. Polling would take processor time from what is being measured.
func awaitObject[T specs.Object](n node, key specs.Key, done func(T) bool) {
	for changes, err := range n.Follow(n.ctx, client.Named(key)) {
		must(err)
		if done(changes[len(changes)-1].Object.(T)) {
			return
		}
	}
}

func (n node) awaitRollout(w workload) {
	awaitObject(n, specs.Deployments.Key("default", w.name), func(d *appsv1.Deployment) bool {
		_, done, err := rollout.Progress(d, 0)
		must(err)
		return done && *d.Status.TerminatingReplicas == 0
	})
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

// replace deletes a pod of a workload, and waits until it has gone and its successor is ready.
func (n node) replace(p *corev1.Pod) {
	must(n.Delete(n.ctx, specs.KeyOf(p), metav1.DeleteOptions{}))
	time.Sleep(settleTime) // or the status might be that from before
	n.awaitRollout(workload{name: p.Labels["app"]})
}

func (n node) awaitRestart(p *corev1.Pod) {
	await("a restart", func() bool { return hasRestarted(p, check(n.Get(n.ctx, specs.KeyOf(p))).(*corev1.Pod)) })
}

func hasRestarted(before, now *corev1.Pod) bool {
	restarts := func(p *corev1.Pod) int32 { return p.Status.ContainerStatuses[0].RestartCount }
	return specs.IsReady(now) && restarts(now) > restarts(before)
}
