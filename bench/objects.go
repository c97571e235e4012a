package main

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"berth/agent/client"
	"berth/specs"
)

const (
	// usual is how many routes, policies, DNS names, finished Jobs and Helm revisions a node is taken to have.
	usual = 20
	// helmHistory is how many revisions of a release Helm keeps, and helmRevisionBytes the size of each.
	helmHistory, helmRevisionBytes = 10, 16 << 10
)

// objectGrowth measures what an event costs berth's processes, among the usual number of other objects and among ten
// times as many. It takes processor time, because much of the work goes on after a client could see its result.
func objectGrowth(ctx context.Context) {
	n := startRealNode(ctx)
	n.growTo(small)
	for i := range small / podsEach {
		name := fmt.Sprint("w", i)
		n.apply(routeOf(name, "/") + policyOf(name, 8080))
	}
	n.addObjects(0, usual)
	few := n.eventCosts(0)
	n.addObjects(usual, 10*usual)
	many := n.eventCosts(1)
	printHeader("CPU time of", fmt.Sprint(usual, " of each"), fmt.Sprint(10*usual, " of each"), "Ratio")
	for i := range few {
		row(few[i].name, few[i].cpu, many[i].cpu)
	}
}

func (n node) addObjects(from, to int) {
	var text strings.Builder
	for i := from; i < to; i++ {
		name := fmt.Sprint("other", i)
		text.WriteString(serviceOf(name, 80) + routeOf(name, "/") + policyOf(name, 8080) + jobOf(name, 1))
		text.WriteString(helmRevisionOf(fmt.Sprint("release", i/helmHistory), i%helmHistory))
	}
	n.apply(text.String())
	for i := from; i < to; i++ {
		n.awaitJob(fmt.Sprint("other", i))
	}
	await("the Jobs' containers to go", func() bool { return len(processes(isApp)) == small })
	time.Sleep(4 * time.Second)
}

type eventCost struct {
	name string
	cpu  time.Duration
}

// eventCosts takes a number that no earlier call has had, for names and values that are new.
func (n node) eventCosts(round int) (costs []eventCost) {
	managers := processes(isManager)
	measure := func(name string, event func(sample, serial int)) {
		var used []time.Duration
		for i := range samples {
			before := cpuOnceIdle(managers)
			event(i, round*samples+i+1)
			used = append(used, cpuOnceIdle(managers)-before)
		}
		costs = append(costs, eventCost{name, median(used)})
	}
	pods := n.pods("serve=yes")
	measure("A killed container", func(i, _ int) {
		n.crash(idOf(pods[i]))
		awaitObject(n, specs.KeyOf(pods[i]), func(now *corev1.Pod) bool { return hasRestarted(pods[i], now) })
	})
	measure("A pod that leaves its Service, and returns", func(i, _ int) {
		n.setServing(pods[i], "no")
		n.setServing(pods[i], "yes")
	})
	measure("A pod that is deleted and replaced", func(i, _ int) { n.replace(pods[i]) })
	measure("An apply of a Deployment and a Service", func(_, serial int) {
		n.deploy(workload{"w0", "v1", podsEach, serial})
	})
	measure("A Job", func(_, serial int) {
		name := fmt.Sprint("job", serial)
		n.apply(jobOf(name, 1))
		n.awaitJob(name)
	})
	measure("A Helm revision", func(_, serial int) {
		check(n.List(n.ctx, client.Query{Kind: specs.Secrets, Labels: "owner=helm,name=release0"}))
		check(n.Create(n.ctx, read(helmRevisionOf("measured", serial))[0].Object))
	})
	measure("A change of a Service", func(_, serial int) { n.apply(serviceOf("unrouted", 80+serial)) })
	measure("A change of a route", func(_, serial int) { n.apply(routeOf("other0", fmt.Sprint("/", serial))) })
	measure("A change of a policy", func(_, serial int) { n.apply(policyOf("other0", 8080+serial)) })
	return costs
}

// cpuOnceIdle is cpuOf, once that has all but stopped rising.
func cpuOnceIdle(all []process) time.Duration {
	for last := cpuOf(all...); ; {
		time.Sleep(25 * time.Millisecond)
		now := cpuOf(all...)
		if now-last < 200*time.Microsecond && !slices.ContainsFunc(all, process.hasWork) {
			return now
		}
		last = now
	}
}

func (n node) awaitJob(name string) {
	awaitObject(n, specs.Jobs.Key("default", name), func(job *batchv1.Job) bool {
		return job.Status.CompletionTime != nil
	})
}

func serviceOf(name string, port int) string {
	return fmt.Sprintf(`---
{apiVersion: v1, kind: Service, metadata: {name: %[1]s}, spec: {selector: {app: %[1]s}, ports: [{port: %[2]d}]}}
`, name, port)
}

// routeOf leads from a host of its own to the Service of the same name.
func routeOf(name, path string) string {
	return fmt.Sprintf(`---
{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: %[1]s}, spec: {rules: [{host: %[1]s.test,
  http: {paths: [{path: %[2]s, pathType: Prefix, backend: {service: {name: %[1]s, port: {number: 80}}}}]}}]}}
`, name, path)
}

func policyOf(name string, port int) string {
	return fmt.Sprintf(`---
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: %[1]s},
  spec: {podSelector: {matchLabels: {app: %[1]s}},
    ingress: [{from: [{podSelector: {matchLabels: {serve: "yes"}}}], ports: [{port: %[2]d}]}]}}
`, name, port)
}

// jobOf runs up to ten pods at a time, which exit at once.
func jobOf(name string, pods int) string {
	return fmt.Sprintf(`---
{apiVersion: batch/v1, kind: Job, metadata: {name: %s}, spec: {completions: %d, parallelism: 10, template: {spec: {
  restartPolicy: Never, containers: [{name: app, image: "localhost/demo:v1", args: [exit, "0"]}]}}}}
`, name, pods)
}

func helmRevisionOf(release string, revision int) string {
	content := make([]byte, helmRevisionBytes)
	check(rand.Read(content))
	return fmt.Sprintf(`---
{apiVersion: v1, kind: Secret, type: helm.sh/release.v1, data: {release: %[3]q},
  metadata: {name: sh.helm.release.v1.%[1]s.v%[2]d, labels: {owner: helm, name: %[1]s}}}
`, release, revision, base64.StdEncoding.EncodeToString(content))
}
