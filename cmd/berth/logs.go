package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"

	"github.com/urfave/cli/v2"
	corev1 "k8s.io/api/core/v1"

	"berth/agent/client"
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
			switchFlag("all-containers", "show every container, init containers first"),
			switchFlag("prefix", "begin each line with its pod and container"),
			switchFlag("follow", "go on printing until the container exits", "f"),
			switchFlag("previous", "show the run before the last restart", "p"),
			&cli.Int64Flag{Name: "tail", Value: -1, Usage: "begin with the last `N` lines", DefaultText: "all, or 10 with a selector"},
		),
		Action: action(logs),
	}
}

// logStream is one container's log, and what goes before each of its lines.
type logStream struct {
	io.Reader
	prefix string
}

func logs(s *session) error {
	named := cmp.Or(s.String("container"), s.Args().Get(1))
	switch {
	case s.IsSet("container") && s.NArg() > 1 || named != "" && s.Bool("all-containers"):
		return usageError(s.Context, "give only one of CONTAINER, --container and --all-containers")
	case s.Int64("tail") < -1:
		return usageError(s.Context, "--tail must be 0 or more, or -1 for all")
	}
	pods, err := s.podsToShow()
	if err != nil {
		return err
	}
	options := client.LogOptions{Follow: s.Bool("follow"), Previous: s.Bool("previous"), Tail: s.Int64("tail")}
	if s.IsSet("selector") && !s.IsSet("tail") {
		options.Tail = 10
	}
	var streams []logStream
	var errs failures
	for _, pod := range pods {
		names := containerNames(pod)
		if !s.Bool("all-containers") {
			names = []string{s.containerMeant(pod, named)}
		}
		for _, options.Container = range names {
			log, err := s.agent.Logs(s.ctx, specs.KeyOf(pod), options)
			errs.add(err)
			if err != nil {
				continue
			}
			defer func() { _ = log.Close() }()
			stream := logStream{Reader: log}
			if s.Bool("prefix") {
				stream.prefix = fmt.Sprintf("[%s/%s] ", specs.Ref(pod), options.Container)
			}
			streams = append(streams, stream)
		}
	}
	errs.add(s.printLogs(streams, options.Follow))
	return errs.err()
}

// printLogs prints streams in turn or all at once. Where there are several, no line runs into another.
func (s *session) printLogs(streams []logStream, atOnce bool) error {
	if len(streams) == 1 && streams[0].prefix == "" {
		_, err := io.Copy(s, streams[0])
		return err
	}
	var failed error
	var printing sync.Mutex
	var reading sync.WaitGroup
	for _, stream := range streams {
		reading.Go(func() {
			lines := bufio.NewReader(stream)
			for err := error(nil); err == nil; {
				var line string
				line, err = lines.ReadString('\n')
				printing.Lock()
				if line != "" {
					s.print(stream.prefix + strings.TrimSuffix(line, "\n") + "\n")
				}
				if !errors.Is(err, io.EOF) {
					failed = cmp.Or(failed, err)
				}
				printing.Unlock()
			}
		})
		if !atOnce {
			reading.Wait()
		}
	}
	reading.Wait()
	return failed
}

func (s *session) podsToShow() ([]*corev1.Pod, error) {
	switch {
	case s.String("selector") != "" && s.NArg() == 0:
		pods, err := s.podsMatching(s.namespace(), s.String("selector"))
		if len(pods) == 0 && err == nil {
			s.nothingFound(specs.Pods)
		}
		return pods, err
	case s.IsSet("selector") || s.NArg() == 0 || s.NArg() > 2:
		return nil, usageError(s.Context, "give one pod, one workload or a selector")
	}
	pod, err := s.podMeant(s.Args().First())
	return []*corev1.Pod{pod}, err
}
