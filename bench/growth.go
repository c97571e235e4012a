package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth/agent/agenttest"
	"berth/agent/client"
	"berth/agent/pod"
	"berth/specs"
)

const (
	podsEach = 5
	small    = 20
	// samples is how often each kind of work is measured.
	samples = 11
	// settleTime lets the work that an operation leaves behind end before the next is timed.
	settleTime = 100 * time.Millisecond
)

func (n node) growTo(pods int) {
	var workloads []workload
	for i := range pods / podsEach {
		workloads = append(workloads, workload{name: fmt.Sprint("w", i), version: "v1", replicas: podsEach})
	}
	n.deploy(workloads...)
	time.Sleep(2 * time.Second)
}

// costs is the median time of each kind of work.
type costs struct{ event, apply, endpoint time.Duration }

func (n node) measure() costs {
	var events, applies, changes []time.Duration
	pods := n.pods("")
	for i, p := range pods[len(pods)-samples:] { // each crashes once, so none backs off
		time.Sleep(settleTime)
		events = append(events, timed(func() {
			n.crash(idOf(p))
			n.awaitRestart(p)
		}))
		w := workload{p.Labels["app"], "v1", podsEach, len(pods) + i}
		manifests := read(w.manifests())
		time.Sleep(settleTime)
		applies = append(applies, timed(func() {
			check(n.Apply(n.ctx, manifests))
			n.awaitRollout(w)
		}))
		for _, serve := range []string{"no", "yes"} {
			time.Sleep(settleTime)
			changes = append(changes, timed(func() { n.setServing(p, serve) }))
		}
	}
	return costs{median(events), median(applies), median(changes)}
}

func idOf(p *corev1.Pod) string { return pod.IDOf(p.Status.ContainerStatuses[0].ContainerID) }

// setServing takes a pod into or out of its Service by a label. The Endpoints change after the kernel's rules.
func (n node) setServing(p *corev1.Pod, serve string) {
	_, _, err := n.Edit(n.ctx, specs.KeyOf(p), func(obj specs.Object) (specs.Object, error) {
		obj.GetLabels()["serve"] = serve
		return obj, nil
	})
	must(err)
	await("the endpoints", func() bool {
		endpoints := check(n.Get(n.ctx, specs.Endpoints.Key(p.Namespace, p.Labels["app"]))).(*corev1.Endpoints)
		allServe := len(endpoints.Subsets[0].Addresses) == podsEach
		return allServe == (serve == "yes")
	})
}

func row(name string, few, many time.Duration) {
	fmt.Printf("| %s | %.1f ms | %.1f ms | %.2f |\n",
		name, few.Seconds()*1000, many.Seconds()*1000, many.Seconds()/few.Seconds())
}

func printCosts(title string, pods int, few, many costs) {
	printHeader(title, fmt.Sprint(small, " pods"), fmt.Sprint(pods, " pods"), "Ratio")
	row("A killed container, until it is ready again", few.event, many.event)
	row("An apply, until it is observed", few.apply, many.apply)
	row("An endpoint change", few.endpoint, many.endpoint)
}

func growth(ctx context.Context) {
	const large = 500
	n := startRealNode(ctx)
	n.growTo(small)
	few := n.measure()
	fewMemory := n.memory()
	fewStart := startOneAlone(ctx)
	n.growTo(large)
	many := n.measure()
	manyMemory := n.memory()
	manyStart := startOneAlone(ctx)
	printCosts("Real containers", large, few, many)
	row("containerd alone, starting one container", fewStart, manyStart)
	fmt.Printf("\nThe agent has %.0f MiB with %d pods and %.0f MiB with %d: %.0f KiB a pod.\n",
		fewMemory, small, manyMemory, large, (manyMemory-fewMemory)*1024/(large-small))

	var restarts []time.Duration
	for _, victim := range n.pods("app=w50")[:3] {
		n.kill()
		n.crash(idOf(victim))
		restarts = append(restarts, timed(func() {
			n.start()
			n.awaitRestart(victim)
		}))
		time.Sleep(2 * time.Second)
	}
	fmt.Printf("After a restart with %d pods, it has replaced a container that died meanwhile in %.2f s.\n",
		large, median(restarts).Seconds())
}

func fakeGrowth(ctx context.Context) {
	const large = 5000
	fake := agenttest.NewNode(check(os.MkdirTemp("", "")))
	fake.MaxPods = large
	fake.Beside = func(ctx context.Context) { fake.Store.MaintainCopy(ctx, must) }
	socket := filepath.Join(fake.Folder, "socket")
	must(fake.Start(check(net.Listen("unix", socket))))
	n := node{Client: client.AtSocket(socket), ctx: ctx, crash: func(id string) {
		fake.Runtime.Change(id, func(c *agenttest.Container) { c.Exit(1) })
	}}
	n.growTo(small)
	few := n.measure()
	n.growTo(large)
	printCosts("Fake runtime", large, few, n.measure())
}
