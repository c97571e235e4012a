package main

import (
	"cmp"
	"embed"
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"berth/cmd/berth/internal/completion"
)

//go:embed completions
var completions embed.FS

func completionCommand() *cli.Command {
	return &cli.Command{
		Name: "completion", Usage: "Print a completion script for bash, zsh or fish",
		UsageText: "berth completion SHELL", Description: "source <(berth completion bash)",
		Flags:  []cli.Flag{stringFlag("line", "print what the last word of `TEXT` may become; the scripts use this")},
		Action: action(runCompletion),
	}
}

func runCompletion(s *session) error {
	if s.IsSet("line") {
		program := completion.Program{
			Commands:    s.App.Commands,
			SharedFlags: objectFlags(),
			Connect:     connect,
			Socket:      cmp.Or(os.Getenv("BERTH_SOCKET"), defaultSocket),
		}
		for _, word := range program.Complete(s.ctx, s.String("line")) {
			s.println(word)
		}
		return nil
	}
	if s.NArg() != 1 || !slices.Contains(completion.Shells(), s.Args().First()) {
		return usageError(s.Context, "name one shell: %s", strings.Join(completion.Shells(), ", "))
	}
	script, err := completions.ReadFile("completions/" + s.Args().First())
	s.print(string(script))
	return err
}
