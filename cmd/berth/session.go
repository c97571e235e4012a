package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/urfave/cli/v2"
	"k8s.io/apimachinery/pkg/util/validation"

	"berth/agent/client"
	"berth/cmd/berth/internal/printer"
	"berth/cmd/berth/internal/progress"
	"berth/cmd/berth/internal/target"
	"berth/cmd/berth/internal/terminal"
	"berth/specs"
)

// session is one run of a client command.
type session struct {
	*cli.Context
	ctx   context.Context
	agent *client.Client
	// dryRun is "client", "server" or empty.
	dryRun string
	warned map[string]bool
	// writeErr is the first failure to write the output.
	writeErr error
}

// connect returns a client of the agent at a socket. A test with a fake clock replaces it.
var connect = client.AtSocket

// action turns a function of a session into a command's action.
func action(run func(*session) error) cli.ActionFunc {
	return func(c *cli.Context) error {
		agent := connect(cmp.Or(c.String("socket"), defaultSocket))
		s := &session{Context: c, ctx: c.Context, agent: agent, warned: map[string]bool{}}
		defer s.agent.Close()
		s.agent.Warn = s.warn
		switch mode := c.String("dry-run"); mode {
		case "", "none":
		case "client", "server":
			s.dryRun = mode
			s.agent.DryRun = true
		default:
			return usageError(c, "--dry-run must be none, client or server, not %q", mode)
		}
		if namespace := c.String("namespace"); namespace != "" {
			if reasons := validation.IsDNS1123Label(namespace); len(reasons) > 0 {
				return fmt.Errorf("%q is not a namespace's name: %s", namespace, strings.Join(reasons, "; "))
			}
		}
		if timeout := c.Duration("timeout"); timeout > 0 {
			var cancel context.CancelFunc
			s.ctx, cancel = context.WithTimeoutCause(s.ctx, timeout, progress.ErrTimedOut)
			defer cancel()
		}
		err := run(s)
		cause := context.Cause(s.ctx)
		if err != nil && cause != nil && !errors.Is(err, cause) { // whichever call it cut short
			return cause
		}
		return cmp.Or(err, s.writeErr)
	}
}

// Write writes to standard output.
func (s *session) Write(p []byte) (int, error) {
	n, err := s.App.Writer.Write(p)
	s.writeErr = cmp.Or(s.writeErr, err)
	return n, err
}

func (s *session) print(text string) { _, _ = s.Write([]byte(text)) }

// println prints one line of output.
func (s *session) println(line string) { printer.Line(s, line) }

// notice prints one line to standard error.
func (s *session) notice(line string) { printer.Line(s.App.ErrWriter, line) }

// warn prints a warning, unless it has been printed before.
func (s *session) warn(warning string) {
	if !s.warned[warning] {
		s.warned[warning] = true
		s.notice("Warning: " + warning)
	}
}

// note prints something that is no loss, and so no warning.
func (s *session) note(text string) { s.notice("Note: " + text) }

// printDone prints what a command has done, with a mark if this is a dry run.
func (s *session) printDone(what string) {
	s.println(what + map[string]string{"client": " (dry run)", "server": " (server dry run)"}[s.dryRun])
}

// printOutcome prints an object that a command has changed, or without a format what has become of it.
func (s *session) printOutcome(f printer.Format, obj specs.Object, outcome string) error {
	if !f.IsTable() {
		return s.printObjects(f, []specs.Object{obj}, true)
	}
	s.printDone(specs.Ref(obj) + " " + outcome)
	return nil
}

func (s *session) printNoneFound(among ...*specs.Kind) {
	if s.namespace() == "" || target.NodeWide(among) {
		s.notice("No resources found")
	} else {
		s.notice("No resources found in " + s.namespace() + " namespace.")
	}
}

// printObjects prints objects in a format other than a table. single asks for the one object without a list around it.
func (s *session) printObjects(f printer.Format, objects []specs.Object, single bool) error {
	converted := make([]specs.Object, len(objects))
	for i, obj := range objects {
		converted[i] = printer.InRequestedVersion(obj, s.Args().Slice())
		if f.Name != "jsonpath" && !s.Bool("show-managed-fields") && len(obj.GetManagedFields()) > 0 {
			converted[i] = specs.Copy(converted[i])
			converted[i].SetManagedFields(nil)
		}
	}
	if single {
		return f.One(s, converted[0])
	}
	return f.List(s, converted)
}

// layout reads the flags that shape a table.
func (s *session) layout(f printer.Format) printer.Layout {
	return printer.Layout{
		Wide:          f.Name == "wide",
		NoHeaders:     s.Bool("no-headers"),
		ShowLabels:    s.Bool("show-labels"),
		AllNamespaces: s.namespace() == "",
		Endpoints:     s.endpointsCell,
	}
}

// waiter returns a waiter that prints to standard output.
func (s *session) waiter() progress.Waiter {
	return progress.Waiter{
		Agent:      s.agent,
		Screen:     terminal.Stdout(s),
		Step:       s.println,
		Explain:    s.notice,
		BareErrors: target.IsSingle(s.Args().Slice()),
	}
}
