// Package status shows the whole node on one screen: its problems, its workloads and its Services.
package status

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"berth/agent/api"
	"berth/agent/client"
	"berth/agent/pod"
	"berth/cmd/berth/internal/diagnose"
	"berth/cmd/berth/internal/workload"
	"berth/specs"
)

// Snapshot is the state of the node at one moment.
type Snapshot struct {
	node     *corev1.Node
	versions api.Versions
	usage    api.Usage
	pulls    []api.Pull
	images   []pod.Image
	trees    []*workload.Tree
	// events are sorted, the latest last.
	pods, services, claims, volumes, events []specs.Object
}

// Fetch asks the agent for a snapshot.
func Fetch(ctx context.Context, agent *client.Client) (*Snapshot, error) {
	s := &Snapshot{}
	var requests errgroup.Group // all at once, since each may have to wait for a containerd that hangs
	requests.Go(into(ctx, &s.node, agent.Node))
	requests.Go(into(ctx, &s.versions, agent.Versions))
	requests.Go(into(ctx, &s.usage, agent.Usage))
	requests.Go(into(ctx, &s.pulls, agent.Pulls))
	s.images = diagnose.NodeImages(ctx, agent)
	if err := requests.Wait(); err != nil {
		return nil, err
	}
	workloads, err := workload.List(ctx, agent)
	if err != nil {
		return nil, err
	}
	s.trees = workload.Trees(workloads)
	s.pods = slices.DeleteFunc(workloads, func(obj specs.Object) bool { return specs.KindOf(obj) != specs.Pods })
	for _, list := range []struct {
		kind    *specs.Kind
		objects *[]specs.Object
	}{
		{specs.Services, &s.services}, {specs.Claims, &s.claims}, {specs.Volumes, &s.volumes}, {specs.Events, &s.events},
	} {
		*list.objects, err = agent.List(ctx, client.Query{Kind: list.kind})
		if err != nil {
			return nil, err
		}
	}
	s.services = slices.DeleteFunc(s.services, specs.IsNodeDNS)
	diagnose.SortEvents(s.events)
	return s, nil
}

// into returns a function that makes a request and stores its result.
func into[T any](ctx context.Context, result *T, request func(context.Context) (T, error)) func() error {
	return func() (err error) {
		*result, err = request(ctx)
		return err
	}
}
