package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/urfave/cli/v2"
	"golang.org/x/term"

	"berth/agent/pod"
	"berth/cmd/berth/internal/terminal"
	"berth/specs"
)

func execCommand() *cli.Command {
	return &cli.Command{
		Name: "exec", Usage: "Run a command in a container",
		UsageText: "berth exec POD | TYPE/NAME [options] -- COMMAND [ARG...]",
		Description: `berth exec -it deployment/web -- sh
berth exec web-x2v9k -c app -- cat /etc/hosts`,
		Flags: objectFlags(
			containerFlag(),
			boolFlag("stdin", "pass standard input to the command", "i"),
			boolFlag("tty", "with --stdin, give the command a terminal", "t"),
			boolFlag("quiet", "print only what the command does", "q"),
		),
		Action: action(execute),
	}
}

// exitCode is the failure of a command in a container. berth exits with the same.
type exitCode int

func (code exitCode) Error() string {
	return fmt.Sprintf("command terminated with exit code %d", int(code))
}

func execute(s *session) error {
	words := s.Args().Slice()
	if slices.Index(words, "--") != 1 || len(words) == 2 {
		return usageError(s.Context, "give one pod or workload, then --, then the command")
	}
	chosen, err := s.resolvePod(words[0])
	if err != nil {
		return err
	}
	container := s.resolveContainer(chosen, s.String("container"))
	return s.withStreams(s.Bool("stdin"), s.Bool("tty"), func(ctx context.Context, process pod.Process) error {
		process.Command = words[2:]
		code, err := s.agent.Exec(ctx, specs.KeyOf(chosen), container, process)
		if code != 0 {
			return exitCode(code)
		}
		return err
	})
}

// withStreams calls use with the program's own streams. Its terminal is raw meanwhile, if stdin and tty are set.
func (s *session) withStreams(stdin, tty bool, use func(context.Context, pod.Process) error) error {
	process := pod.Process{Stdout: s, Stderr: s.App.ErrWriter}
	ctx := s.ctx
	if stdin {
		process.Stdin = os.Stdin
		process.TTY = tty
	}
	fd := int(os.Stdin.Fd())
	if process.TTY && !term.IsTerminal(fd) {
		s.notice("Unable to use a TTY - input is not a terminal or the right kind of file")
		process.TTY = false
	}
	if process.TTY {
		// A signal that ended the program outright would leave the terminal raw.
		var stop context.CancelFunc
		ctx, stop = signal.NotifyContext(ctx,
			os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGPIPE)
		defer stop()
		cooked, err := term.MakeRaw(fd)
		if err != nil {
			return err
		}
		defer func() { _ = term.Restore(fd, cooked) }()
		process.Resize = terminal.Sizes(ctx, fd)
	}
	return use(ctx, process)
}
