package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/urfave/cli/v2"
	corev1 "k8s.io/api/core/v1"

	"berth/agent/client"
	"berth/specs"
)

const defaultContainerAnnotation = "kubectl.kubernetes.io/default-container"

func logsCommand() *cli.Command {
	return &cli.Command{
		Name: "logs", Usage: "Print a container's output",
		UsageText: "berth logs POD [CONTAINER] | TYPE/NAME | -l SELECTOR [options]",
		Description: `berth logs -f deployment/web
berth logs web-x2v9k --previous`,
		Flags: objectFlags(
			selectorFlag(),
			&cli.StringFlag{Name: "container", Aliases: []string{"c"}, Usage: "show the container `NAME`"},
			switchFlag("follow", "go on printing until the container exits", "f"),
			switchFlag("previous", "show the run before the last restart", "p"),
			&cli.Int64Flag{Name: "tail", Value: -1, Usage: "begin with the last `N` lines", DefaultText: "all, or 10 with a selector"},
		),
		Action: action(logs),
	}
}

func logs(s *session) error {
	pods, err := s.podsToShow()
	if err != nil {
		return err
	}
	options := client.LogOptions{Follow: s.Bool("follow"), Previous: s.Bool("previous"), Tail: s.Int64("tail")}
	if s.IsSet("selector") && !s.IsSet("tail") {
		options.Tail = 10
	}
	var streams []io.Reader
	var errs failures
	for _, pod := range pods {
		options.Container = s.containerToShow(pod)
		log, err := s.agent.Logs(s.ctx, specs.KeyOf(pod), options)
		if errs.add(err); err == nil {
			defer func() { _ = log.Close() }()
			streams = append(streams, log)
		}
	}
	if options.Follow && len(streams) > 1 {
		errs.add(s.interleave(streams))
	} else {
		_, err := io.Copy(s, io.MultiReader(streams...))
		errs.add(err)
	}
	return errs.err()
}

// interleave prints several streams at once, a whole line at a time.
func (s *session) interleave(streams []io.Reader) (failed error) {
	var printing sync.Mutex
	var reading sync.WaitGroup
	for _, stream := range streams {
		reading.Go(func() {
			lines := bufio.NewReader(stream)
			for err := error(nil); err == nil; {
				var line string
				line, err = lines.ReadString('\n')
				printing.Lock()
				if s.print(line); !errors.Is(err, io.EOF) {
					failed = cmp.Or(failed, err)
				}
				printing.Unlock()
			}
		})
	}
	reading.Wait()
	return failed
}

func (s *session) podsToShow() ([]*corev1.Pod, error) {
	switch {
	case s.IsSet("selector") && s.NArg() == 0:
		pods, err := s.podsMatching(s.namespace(), s.String("selector"))
		if len(pods) == 0 && err == nil {
			s.nothingFound()
		}
		return pods, err
	case s.NArg() == 0 || s.NArg() > 2:
		return nil, usageError(s.Context, "give one pod, one workload or a selector")
	}
	ref := s.Args().First()
	if !strings.Contains(ref, "/") {
		ref = "pod/" + ref
	}
	var pods []*corev1.Pod
	err := s.each([]string{ref}, false, func(obj specs.Object) error {
		pod, err := s.podOf(obj)
		pods = append(pods, pod)
		return err
	})
	return pods, err
}

func (s *session) podsMatching(namespace, selector string) (pods []*corev1.Pod, err error) {
	objects, err := s.agent.List(s.ctx, client.Query{Kind: specs.Pods, Namespace: namespace, Labels: selector})
	for _, obj := range objects {
		pods = append(pods, obj.(*corev1.Pod))
	}
	return pods, err
}

// podOf picks a workload's pod that is likeliest to have something to show.
func (s *session) podOf(obj specs.Object) (*corev1.Pod, error) {
	if pod, ok := obj.(*corev1.Pod); ok {
		return pod, nil
	}
	w, ok := specs.WorkloadOf(obj)
	if !ok {
		return nil, fmt.Errorf("%s has no logs", specs.Ref(obj))
	}
	pods, err := s.podsMatching(obj.GetNamespace(), w.LabelSelector().String())
	if err != nil || len(pods) == 0 {
		return nil, cmp.Or(err, fmt.Errorf("%s has no pods", specs.Ref(obj)))
	}
	merit := func(pod *corev1.Pod) (n int) {
		for _, good := range []bool{pod.Status.Phase == corev1.PodRunning, pod.DeletionTimestamp == nil, specs.IsReady(pod)} {
			if n *= 2; good {
				n++
			}
		}
		return n
	}
	best := slices.MaxFunc(pods, func(a, b *corev1.Pod) int { return cmp.Compare(merit(a), merit(b)) })
	if len(pods) > 1 {
		s.aside(fmt.Sprintf("Found %d pods, using %s", len(pods), specs.Ref(best)))
	}
	return best, nil
}

func (s *session) containerToShow(pod *corev1.Pod) string {
	if name := cmp.Or(s.String("container"), s.Args().Get(1), pod.Annotations[defaultContainerAnnotation]); name != "" {
		return name
	}
	var names []string
	for _, container := range pod.Spec.Containers {
		names = append(names, container.Name)
	}
	if len(names) > 1 {
		s.aside(fmt.Sprintf("Defaulted container %q out of: %s", names[0], strings.Join(names, ", ")))
	}
	return names[0]
}
