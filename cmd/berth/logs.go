package main

import (
	"cmp"
	"fmt"
	"time"

	"github.com/urfave/cli/v2"
	corev1 "k8s.io/api/core/v1"

	"berth/agent/client"
	"berth/cmd/berth/internal/errlist"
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
berth logs web-x2v9k --previous`,
		Flags: objectFlags(
			selectorFlag(), containerFlag(),
			boolFlag("all-containers", "show every container, init containers first"),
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
	pods, err := s.podsToShow()
	if err != nil {
		return err
	}
	var streams []printer.LogStream
	var errs errlist.List
	for _, pod := range pods {
		names := target.ContainerNames(pod)
		if !s.Bool("all-containers") {
			names = []string{s.resolveContainer(pod, named)}
		}
		for _, name := range names {
			options.Container = name
			log, err := s.agent.Logs(s.ctx, specs.KeyOf(pod), options)
			errs.Add(err)
			if err != nil {
				continue
			}
			defer func() { _ = log.Close() }()
			stream := printer.LogStream{Reader: log}
			if s.Bool("prefix") {
				stream.Prefix = fmt.Sprintf("[%s/%s] ", specs.Ref(pod), options.Container)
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

func (s *session) podsToShow() ([]*corev1.Pod, error) {
	switch {
	case s.String("selector") != "" && s.NArg() == 0:
		pods, err := workload.PodsMatching(s.ctx, s.agent, s.namespace(), s.String("selector"))
		if len(pods) == 0 && err == nil {
			s.printNoneFound(specs.Pods)
		}
		return pods, err
	case s.IsSet("selector") || s.NArg() == 0 || s.NArg() > 2:
		return nil, usageError(s.Context, "give one pod, one workload or a selector")
	}
	pod, among, err := s.resolvePod(s.Args().First())
	if among > 1 {
		s.notice(fmt.Sprintf("Found %d pods, using %s", among, specs.Ref(pod)))
	}
	return []*corev1.Pod{pod}, err
}
