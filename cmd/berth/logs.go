package main

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/urfave/cli/v2"
	corev1 "k8s.io/api/core/v1"

	"berth/agent/client"
	"berth/cmd/berth/internal/errlist"
	"berth/cmd/berth/internal/follow"
	"berth/cmd/berth/internal/printer"
	"berth/cmd/berth/internal/target"
	"berth/cmd/berth/internal/workload"
	"berth/specs"
)

func logsCommand() *cli.Command {
	return &cli.Command{
		Name: "logs", Usage: "Print a container's output",
		UsageText: "berth logs POD [CONTAINER] | TYPE/NAME | -l SELECTOR [options]",
		Description: `berth logs -f deployment/web
berth logs -f --all-pods deployment/web
berth logs web-x2v9k --previous`,
		Flags: objectFlags(
			selectorFlag(), containerFlag(),
			boolFlag("all-containers", "show every container, init containers first"),
			boolFlag("all-pods", "show every pod of a workload; with --follow, new pods and restarted containers too"),
			boolFlag("prefix", "begin each line with its pod and container"),
			boolFlag("follow", "keep printing until the container exits", "f"),
			boolFlag("previous", "show the attempt before the last restart", "p"),
			boolFlag("timestamps", "begin each line with its time"),
			&cli.DurationFlag{Name: "since", Usage: "show only the last `TIME`, such as 5m", DefaultText: "all"},
			stringFlag("since-time", "show only the lines from `TIME` on, such as 2026-01-02T15:04:05Z"),
			&cli.Int64Flag{
				Name: "tail", Value: -1,
				Usage: "begin with the last `N` lines", DefaultText: "all, or 10 with a selector",
			},
		),
		Action: action(logs),
	}
}

func logs(s *session) error {
	named := cmp.Or(s.String("container"), s.Args().Get(1))
	if s.IsSet("container") && s.NArg() > 1 || named != "" && s.Bool("all-containers") {
		return usageError(s.Context, "give only one of CONTAINER, --container and --all-containers")
	}
	options, err := s.logOptions()
	if err != nil {
		return err
	}
	containers := func(pod *corev1.Pod) []string {
		if s.Bool("all-containers") {
			return target.ContainerNames(pod)
		}
		return []string{s.resolveContainer(pod, named)}
	}
	obj, err := s.objectToShow()
	if err != nil {
		return err
	}
	pods, err := s.podsToShow(obj)
	if err != nil {
		return err
	}
	if s.Bool("all-pods") && options.Follow && !options.Previous {
		lacksIt := func(pod *corev1.Pod) bool { return !slices.Contains(target.ContainerNames(pod), named) }
		if named != "" && len(pods) > 0 && len(slices.DeleteFunc(pods, lacksIt)) == 0 {
			return fmt.Errorf("none of the pods has a container %q", named)
		}
		logs := follow.Logs{
			Agent: s.agent, Workload: obj, Namespace: s.namespace(), Selector: s.String("selector"),
			Containers: containers, Options: options, Out: s,
		}
		return logs.Run(s.ctx)
	}
	var streams []printer.LogStream
	var errs errlist.List
	for _, pod := range pods {
		for _, name := range containers(pod) {
			options.Container = name
			log, err := s.agent.Logs(s.ctx, specs.KeyOf(pod), options)
			errs.Add(err)
			if err != nil {
				continue
			}
			defer func() { _ = log.Close() }()
			stream := printer.LogStream{Reader: log}
			if s.Bool("prefix") || s.Bool("all-pods") {
				stream.Prefix = printer.LogPrefix(pod, name)
			}
			streams = append(streams, stream)
		}
	}
	errs.Add(printer.Logs(s, streams, options.Follow))
	return errs.Err()
}

func (s *session) logOptions() (options client.LogOptions, err error) {
	options = client.LogOptions{
		Follow:     s.Bool("follow"),
		Previous:   s.Bool("previous"),
		Tail:       s.Int64("tail"),
		Timestamps: s.Bool("timestamps"),
		Since:      s.Duration("since"),
	}
	if s.IsSet("selector") && !s.IsSet("tail") {
		options.Tail = 10
	}
	moment := s.String("since-time")
	if moment != "" {
		options.SinceTime, err = time.Parse(time.RFC3339, moment)
	}
	switch {
	case options.Tail < -1:
		err = usageError(s.Context, "--tail must be 0 or more, or -1 for all")
	case options.Since < 0:
		err = usageError(s.Context, "--since must be more than 0")
	case err != nil:
		err = usageError(s.Context, "--since-time must be a time such as 2026-01-02T15:04:05Z, not %q", moment)
	case options.Since > 0 && !options.SinceTime.IsZero():
		err = usageError(s.Context, "give only one of --since and --since-time")
	}
	return options, err
}

// objectToShow returns the object that the arguments name, or nil if there is a selector instead.
func (s *session) objectToShow() (specs.Object, error) {
	switch {
	case s.String("selector") != "" && s.NArg() == 0:
		return nil, nil
	case s.IsSet("selector") || s.NArg() == 0 || s.NArg() > 2:
		return nil, usageError(s.Context, "give one pod, one workload or a selector")
	}
	obj, err := s.resolveObject(s.Args().First())
	if err != nil {
		return nil, err
	}
	return obj, target.CheckHasPods(obj)
}

func (s *session) podsToShow(obj specs.Object) (pods []*corev1.Pod, err error) {
	switch {
	case obj == nil:
		pods, err = workload.PodsMatching(s.ctx, s.agent, s.namespace(), s.String("selector"))
	case s.Bool("all-pods"):
		pods, err = workload.Pods(s.ctx, s.agent, obj)
	default:
		pod, among, err := target.Pod(s.ctx, s.agent, obj)
		if among > 1 {
			s.notice(fmt.Sprintf("Found %d pods, using %s", among, specs.Ref(pod)))
		}
		return []*corev1.Pod{pod}, err
	}
	if len(pods) == 0 && err == nil {
		s.printNoneFound(specs.Pods)
	}
	return pods, err
}
