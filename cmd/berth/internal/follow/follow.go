// Package follow prints the logs of a changing set of pods, such as those of a workload during a rollout.
package follow

import (
	"context"
	"errors"
	"io"
	"sync"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"berth/agent/client"
	"berth/cmd/berth/internal/printer"
	"berth/cmd/berth/internal/workload"
	"berth/specs"
)

// Logs follows every attempt of some containers, from those that run now to those of pods yet to come.
type Logs struct {
	Agent *client.Client
	// Workload has the pods. If it is nil, they are those that Selector matches in Namespace.
	Workload            specs.Object
	Namespace, Selector string
	// Containers names those of a pod's containers that are wanted.
	Containers func(*corev1.Pod) []string
	// Options are for the attempts that have begun already. Later ones are printed from their start.
	Options client.LogOptions
	Out     io.Writer

	opened  map[string]bool // by containerID
	reading sync.WaitGroup
	writing sync.Mutex
}

// Run prints until the workload is gone or has finished, and its containers have exited.
func (l *Logs) Run(ctx context.Context) error {
	var watching sync.WaitGroup
	defer watching.Wait()
	defer l.reading.Wait()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	changed := make(chan struct{}, 1)
	for _, query := range l.queries() {
		watching.Go(func() { fail(l.watch(ctx, query, changed)) })
	}
	for options := l.Options; ; options.Tail = -1 {
		over, err := l.openNew(ctx, options, fail)
		if err != nil {
			return err
		}
		if over {
			l.reading.Wait()
			return context.Cause(ctx)
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-changed:
		}
	}
}

// queries select what may bring a new container, or the end.
func (l *Logs) queries() []client.Query {
	pods := client.Query{Kind: specs.Pods, Namespace: l.Namespace, Labels: l.Selector}
	if l.Workload == nil {
		return []client.Query{pods}
	}
	return []client.Query{pods, client.Named(specs.KeyOf(l.Workload))}
}

func (l *Logs) watch(ctx context.Context, query client.Query, changed chan<- struct{}) error {
	for _, err := range l.Agent.Follow(ctx, query) {
		if err != nil {
			return err
		}
		select {
		case changed <- struct{}{}:
		default:
		}
	}
	return nil
}

// openNew begins to print each attempt that it has not seen before, and reports whether there will be no more.
func (l *Logs) openNew(ctx context.Context, options client.LogOptions, fail func(error)) (over bool, err error) {
	pods, over, err := l.pods(ctx)
	if err != nil {
		return false, err
	}
	before := l.opened
	l.opened = map[string]bool{}
	for _, pod := range pods {
		ids := map[string]string{}
		for _, status := range specs.AllStatusesWithEphemeral(pod) {
			ids[status.Name] = status.ContainerID
		}
		for _, options.Container = range l.Containers(pod) {
			id := ids[options.Container]
			l.opened[id] = true
			if id == "" || before[id] {
				continue
			}
			log, err := l.Agent.Logs(ctx, specs.KeyOf(pod), options)
			if apierrors.IsNotFound(err) || apierrors.IsBadRequest(err) { // the pod has gone, or another has its name
				continue
			}
			if err != nil {
				return false, err
			}
			stream := printer.LogStream{Reader: log, Prefix: printer.LogPrefix(pod, options.Container)}
			l.reading.Go(func() {
				if err := errors.Join(printer.Logs(l, []printer.LogStream{stream}, false), log.Close()); err != nil {
					fail(err)
				}
			})
		}
	}
	return over, nil
}

func (l *Logs) pods(ctx context.Context) (pods []*corev1.Pod, over bool, err error) {
	if l.Workload == nil {
		pods, err = workload.PodsMatching(ctx, l.Agent, l.Namespace, l.Selector)
		return pods, false, err
	}
	obj, err := l.Agent.Get(ctx, specs.KeyOf(l.Workload))
	if apierrors.IsNotFound(err) {
		return nil, true, nil
	}
	if err != nil {
		return nil, false, err
	}
	switch obj := obj.(type) {
	case *batchv1.Job:
		_, over = workload.JobEnd(obj)
	case *corev1.Pod:
		over = specs.IsTerminal(obj)
	}
	pods, err = workload.Pods(ctx, l.Agent, obj)
	return pods, over, err
}

// Write keeps the lines of several containers from running into each other.
func (l *Logs) Write(line []byte) (int, error) {
	l.writing.Lock()
	defer l.writing.Unlock()
	return l.Out.Write(line)
}
