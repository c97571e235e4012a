package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
	"k8s.io/apimachinery/pkg/util/validation"

	"berth/agent/client"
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

var errTimedOut = errors.New("timed out waiting for the condition")

// action turns a function of a session into a command's action.
func action(run func(*session) error) cli.ActionFunc {
	return func(c *cli.Context) error {
		s := &session{Context: c, ctx: c.Context, agent: client.AtSocket(cmp.Or(c.String("socket"), defaultSocket)), warned: map[string]bool{}}
		defer s.agent.Close()
		s.agent.Warn = s.warn
		switch mode := c.String("dry-run"); mode {
		case "", "none":
		case "client", "server":
			s.dryRun, s.agent.DryRun = mode, true
		default:
			return usageError(c, "--dry-run must be none, client or server, not %q", mode)
		}
		if namespace := c.String("namespace"); namespace != "" {
			if complaints := validation.IsDNS1123Label(namespace); len(complaints) > 0 {
				return fmt.Errorf("%q is not a namespace's name: %s", namespace, strings.Join(complaints, "; "))
			}
		}
		if timeout := c.Duration("timeout"); timeout > 0 {
			var cancel context.CancelFunc
			s.ctx, cancel = context.WithTimeoutCause(s.ctx, timeout, errTimedOut)
			defer cancel()
		}
		err := run(s)
		if err != nil && s.ctx.Err() != nil && !errors.Is(err, errTimedOut) { // whichever call it cut short
			return errTimedOut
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

// say prints one line of output.
func (s *session) say(line string) { s.print(specs.Printable(line) + "\n") }

// aside prints a line that is not output.
func (s *session) aside(line string) { _, _ = fmt.Fprintln(s.App.ErrWriter, specs.Printable(line)) }

func (s *session) warn(warning string) {
	if !s.warned[warning] {
		s.warned[warning] = true
		s.aside("Warning: " + warning)
	}
}

// done prints what a command has done, and that it has not if this is a dry run.
func (s *session) done(what string) {
	s.say(what + map[string]string{"client": " (dry run)", "server": " (server dry run)"}[s.dryRun])
}

// namespace is the one that the command works in, or "" for all.
func (s *session) namespace() string {
	if s.Bool("all-namespaces") {
		return ""
	}
	return cmp.Or(s.String("namespace"), "default")
}

// nodeWide reports whether no namespace has any of some kinds.
func nodeWide(kinds []*specs.Kind) bool {
	return !slices.ContainsFunc(kinds, func(kind *specs.Kind) bool { return !kind.NodeWide })
}

func (s *session) nothingFound(among ...*specs.Kind) {
	if s.namespace() == "" || nodeWide(among) {
		s.aside("No resources found")
	} else {
		s.aside("No resources found in " + s.namespace() + " namespace.")
	}
}
