package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/urfave/cli/v2"
	"k8s.io/apimachinery/pkg/util/intstr"

	"berth/cmd/berth/internal/describe"
	"berth/cmd/berth/internal/workload"
	"berth/rollout"
	"berth/specs"
)

func rolloutCommand() *cli.Command {
	revision := func(name, usage string) cli.Flag {
		return &cli.Int64Flag{Name: name, Usage: usage, DefaultText: "none"}
	}
	return &cli.Command{
		Name: "rollout", Usage: "Follow, undo, pause, promote or restart a rollout",
		Description: "berth rollout status deployment/web",
		Subcommands: []*cli.Command{
			rolloutSubcommand("status", "Wait until a rollout has finished, or has missed its deadline", rolloutStatus,
				&cli.BoolFlag{Name: "watch", Aliases: []string{"w"}, Value: true, Usage: "wait for the outcome"},
				revision("revision", "fail unless the rollout is that of revision `N`"), timeoutFlag()),
			rolloutSubcommand("history", "List the revisions that are kept", rolloutHistory,
				revision("revision", "show the template of revision `N`"), outputFlag("wide")),
			rolloutSubcommand("undo", "Go back to an earlier revision", rolloutUndo,
				revision("to-revision", "go to revision `N`, not the previous one"), dryRunFlag(),
				&cli.BoolFlag{Name: "data", Usage: "also put back the claims' data as that revision left it"}),
			rolloutSubcommand("pause", "Hold back template changes", rolloutPause),
			rolloutSubcommand("resume", "Let a paused rollout continue", rolloutResume),
			rolloutSubcommand("promote", "Lower a CloneSet's partition, so that more pods are updated", rolloutPromote,
				dryRunFlag(),
				&cli.StringFlag{Name: "partition", Value: "0", Usage: "still hold back `N` pods, or a percentage of them"}),
			rolloutSubcommand("restart", "Replace every pod, by a rollout", rolloutRestart),
		},
	}
}

// rolloutSubcommand returns a command that runs on each of its targets that has rollouts.
func rolloutSubcommand(name, usage string, run func(*session, specs.Object) error, flags ...cli.Flag) *cli.Command {
	example := "deployment/web"
	if name == "promote" {
		example = "cloneset/web --partition=50%"
	}
	return &cli.Command{
		Name: name, Usage: usage,
		UsageText:   "berth rollout " + name + " TYPE/NAME... [options]",
		Description: "berth rollout " + name + " " + example,
		Flags:       targetFlags(flags...),
		Action: action(func(s *session) error {
			return s.forEach(s.Args().Slice(), func(obj specs.Object) error {
				if !specs.KindOf(obj).HasRollouts() {
					return fmt.Errorf("%s has no rollouts", specs.Ref(obj))
				}
				return run(s, obj)
			})
		}),
	}
}

// edit changes an object, and prints the outcome after its name.
func (s *session) edit(obj specs.Object, outcome string, change func(specs.Object) (specs.Object, error)) error {
	_, _, err := s.agent.Edit(s.ctx, specs.KeyOf(obj), change)
	if err == nil {
		s.printDone(specs.Ref(obj) + " " + outcome)
	}
	return err
}

func rolloutPause(s *session, obj specs.Object) error {
	return s.edit(obj, "paused", func(obj specs.Object) (specs.Object, error) { return rollout.SetPaused(obj, true) })
}

func rolloutResume(s *session, obj specs.Object) error {
	return s.edit(obj, "resumed", func(obj specs.Object) (specs.Object, error) { return rollout.SetPaused(obj, false) })
}

func rolloutRestart(s *session, obj specs.Object) error {
	return s.edit(obj, "restarted", func(obj specs.Object) (specs.Object, error) {
		return rollout.Restart(obj, time.Now())
	})
}

func rolloutStatus(s *session, obj specs.Object) error {
	waiter := s.waiter()
	waiter.Revision = s.Int64("revision")
	if s.Bool("watch") {
		return waiter.Wait(s.ctx, []specs.Object{obj})
	}
	return waiter.Check(s.ctx, obj)
}

func rolloutHistory(s *session, obj specs.Object) error {
	format := s.String("output")
	if format != "" && format != "wide" {
		return usageError(s.Context, "-o must be wide, not %q", format)
	}
	if revision := s.Int64("revision"); revision != 0 {
		release, err := workload.Release(s.ctx, s.agent, obj, revision)
		if err != nil {
			return err
		}
		s.println(fmt.Sprintf("%s with revision #%d", specs.Ref(obj), revision))
		describe.Template(s, &release.Template)
		return nil
	}
	history, err := workload.History(s.ctx, s.agent, obj)
	if err != nil {
		return err
	}
	s.println(specs.Ref(obj))
	describe.History(s, history, format == "wide")
	return nil
}

func rolloutUndo(s *session, obj specs.Object) error {
	release, err := workload.Release(s.ctx, s.agent, obj, s.Int64("to-revision"))
	if err != nil {
		return err
	}
	undo := rollout.Undo
	if s.Bool("data") {
		undo = rollout.UndoWithData
	}
	err = s.edit(obj, "rolled back", func(obj specs.Object) (specs.Object, error) { return undo(obj, release) })
	if errors.Is(err, rollout.ErrAlreadyAtRevision) && !s.Bool("data") {
		s.printDone(fmt.Sprintf("%s skipped rollback (%v)", specs.Ref(obj), err))
		return nil
	}
	if err == nil && specs.RollsBackData(obj) && !s.Bool("data") {
		s.notice("Note: without --data, the claims' data stays as it is.")
	}
	if n := rollout.PodsLeftByUndo(obj); err == nil && n > 0 {
		s.warn(fmt.Sprintf("the partition keeps up to %d pod(s) on the abandoned revision; "+
			"replace them with 'berth rollout promote %s -n %s'", n, specs.Ref(obj), obj.GetNamespace()))
	}
	return err
}

func rolloutPromote(s *session, obj specs.Object) error {
	partition := intstr.Parse(s.String("partition"))
	promoted, changed, err := s.agent.Edit(s.ctx, specs.KeyOf(obj), func(obj specs.Object) (specs.Object, error) {
		return rollout.Promote(obj, partition)
	})
	if err != nil {
		return err
	}
	if changed {
		s.printDone(specs.Ref(obj) + " promoted")
	} else {
		s.printDone(fmt.Sprintf("%s skipped promotion (the partition is %s already)", specs.Ref(obj), &partition))
	}
	if specs.IsPaused(promoted) {
		s.warn(fmt.Sprintf("no pod is updated until 'berth rollout resume %s -n %s'",
			specs.Ref(obj), obj.GetNamespace()))
	}
	return nil
}
