// Berth runs Kubernetes applications on one containerd host, without Kubernetes.
//
// This package has a file for each command: its flags, then a call into a package under internal.
// The rules are in specs and rollout.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"

	"github.com/urfave/cli/v2"

	"berth/cmd/berth/internal/cmdline"
	"berth/cmd/berth/internal/errlist"
	"berth/internal/memlimit"
)

func main() {
	memlimit.Set(memlimit.OfCgroup())
	if !strings.Contains(os.Getenv("GODEBUG"), "memprofilerate=") {
		runtime.MemProfileRate = 0 // a heap profile's tables grow to some MiB, and are never freed
	}
	app := newApp()
	args, err := cmdline.FlagsFirst(app, objectFlags(), os.Args)
	if err == nil {
		err = app.RunContext(context.Background(), args)
	}
	if code, ok := errors.AsType[exitCode](err); ok {
		_, _ = fmt.Fprintln(os.Stderr, code)
		os.Exit(int(code))
	}
	if err == nil {
		return
	}
	if !errors.Is(err, errDiffers) {
		errlist.Print(os.Stderr, err)
		if commandIn(app, os.Args) == "diff" {
			os.Exit(2)
		}
	}
	os.Exit(1)
}

// commandIn names the command of a line, even of one that cannot be read.
func commandIn(app *cli.App, line []string) string {
	for _, word := range line[1:] {
		if command := app.Command(word); command != nil {
			return command.Name
		}
	}
	return ""
}

func newApp() *cli.App {
	app := &cli.App{
		Name: "berth", Usage: "run Kubernetes applications on one containerd host, without Kubernetes",
		HideVersion: true, DisableSliceFlagSeparator: true,
		Writer: os.Stdout, ErrWriter: os.Stderr, Reader: os.Stdin,
		ExitErrHandler: func(*cli.Context, error) {}, // main prints errors
		Commands: []*cli.Command{
			applyCommand(), diffCommand(), statusCommand(), topCommand(), exportCommand(), pushCommand(),
			createCommand(), getCommand(), describeCommand(), eventsCommand(), deleteCommand(),
			editCommand(), patchCommand(), scaleCommand(), setCommand(), labelCommand(), annotateCommand(),
			rolloutCommand(), waitCommand(),
			logsCommand(), execCommand(), attachCommand(), cpCommand(), portForwardCommand(),
			imageCommand(), backupCommand(), restoreCommand(),
			kubeconfigCommand(), caCommand(),
			agentCommand(), versionCommand(), doctorCommand(), resetCommand(), completionCommand(), thawCommand(),
		},
	}
	app.Commands = append(app.Commands, subprocessCommands()...)
	explainUsageErrors(app.Commands)
	return app
}

// explainUsageErrors keeps a mistyped flag from being buried under a page of help.
func explainUsageErrors(commands []*cli.Command) {
	for _, command := range commands {
		command.HideHelpCommand = true // "help" may be an object's name
		command.OnUsageError = func(c *cli.Context, err error, _ bool) error { return usageError(c, "%v", err) }
		explainUsageErrors(command.Subcommands)
	}
}

func usageError(c *cli.Context, format string, args ...any) error {
	return fmt.Errorf("%s; see '%s --help'", fmt.Sprintf(format, args...), c.Command.HelpName)
}
