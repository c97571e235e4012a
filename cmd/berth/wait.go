package main

import (
	"context"
	"time"

	"github.com/urfave/cli/v2"

	"berth/cmd/berth/internal/printer"
	"berth/cmd/berth/internal/progress"
	"berth/cmd/berth/internal/waitfor"
	"berth/specs"
)

// longestWait is what a negative --timeout stands for.
const longestWait = 7 * 24 * time.Hour

func waitCommand() *cli.Command {
	return &cli.Command{
		Name: "wait", Usage: "Wait until objects meet a condition",
		UsageText: "berth wait TYPE NAME... | TYPE/NAME... | -f PATH | -k DIR --for=CONDITION [options]",
		Description: `berth wait job/migrate --for=condition=Complete --timeout=10m
berth wait pods -l app=web --for=delete
berth wait statefulset/db --for=jsonpath='{.status.readyReplicas}'=3`,
		Flags: targetFlags(
			stringFlag("for",
				"wait for `CONDITION`: create, delete, condition=NAME[=VALUE] or jsonpath={PATH}[=VALUE]"),
			&cli.DurationFlag{
				Name: "timeout", Value: 30 * time.Second,
				Usage: "give up after `DURATION`; 0 checks once, and a negative one waits for a week",
			},
			allFlag(), allNamespacesFlag(), fieldSelectorFlag(), objectOutputFlag(),
		),
		Action: action(waitForCondition),
	}
}

func waitForCondition(s *session) error {
	condition, err := waitfor.Parse(s.String("for"))
	if err != nil {
		return err
	}
	format, err := printer.ParseFormat(s.String("output"))
	if err != nil {
		return err
	}
	targets, err := s.explicitTargets(s.Args().Slice())
	if err != nil {
		return err
	}
	ctx := s.ctx
	if s.Duration("timeout") < 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, longestWait, progress.ErrTimedOut)
		defer cancel()
	}
	waiter := waitfor.Waiter{Agent: s.agent, For: condition, Once: s.Duration("timeout") == 0}
	waiter.Met = func(obj specs.Object) error {
		if !format.IsTable() {
			return s.printObjects(format, []specs.Object{obj}, true)
		}
		s.println(specs.Ref(obj) + " condition met")
		return nil
	}
	return waiter.Wait(ctx, targets)
}
