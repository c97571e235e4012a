package main

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/urfave/cli/v2"
	"k8s.io/apimachinery/pkg/util/intstr"

	"berth/agent/client"
	"berth/rollout"
	"berth/specs"
	"berth/specs/kruise"
)

func rolloutCommand() *cli.Command {
	revision := func(name, usage string) cli.Flag {
		return &cli.Int64Flag{Name: name, Usage: usage, DefaultText: "none"}
	}
	sub := func(name, usage string, run func(*session, specs.Object) error, flags ...cli.Flag) *cli.Command {
		example := map[string]string{"promote": "cloneset/web --partition=50%"}[name]
		return &cli.Command{
			Name: name, Usage: usage, UsageText: "berth rollout " + name + " TYPE/NAME... [options]",
			Description: "berth rollout " + name + " " + cmp.Or(example, "deployment/web"), Flags: targetFlags(flags...),
			Action: action(func(s *session) error {
				return s.each(s.Args().Slice(), false, func(obj specs.Object) error {
					if !rollout.HasRevisions(obj) {
						return fmt.Errorf("%s has no rollouts", specs.Ref(obj))
					}
					return run(s, obj)
				})
			}),
		}
	}
	return &cli.Command{
		Name: "rollout", Usage: "Follow, undo, pause, promote or restart a rollout",
		Description: "berth rollout status deployment/web",
		Subcommands: []*cli.Command{
			sub("status", "Wait until a rollout has finished, or has missed its deadline", rolloutStatus,
				&cli.BoolFlag{Name: "watch", Aliases: []string{"w"}, Value: true, Usage: "wait for the outcome"},
				revision("revision", "fail unless the rollout is that of revision `N`"), timeoutFlag()),
			sub("history", "List the revisions that are kept", rolloutHistory, revision("revision", "show the template of revision `N`")),
			sub("undo", "Go back to an earlier revision", rolloutUndo, revision("to-revision", "go to revision `N`, not the previous one"), dryRunFlag()),
			sub("pause", "Hold back template changes", editor("paused", func(obj specs.Object) (specs.Object, error) { return rollout.SetPaused(obj, true) })),
			sub("resume", "Let a paused rollout go on", editor("resumed", func(obj specs.Object) (specs.Object, error) { return rollout.SetPaused(obj, false) })),
			sub("promote", "Lower a CloneSet's partition, so that more pods are updated", rolloutPromote, dryRunFlag(),
				&cli.StringFlag{Name: "partition", Value: "0", Usage: "still hold back `N` pods, or a percentage of them"}),
			sub("restart", "Replace every pod, by a rollout", editor("restarted", func(obj specs.Object) (specs.Object, error) { return rollout.Restart(obj, time.Now()) })),
		},
	}
}

func editor(outcome string, change func(specs.Object) (specs.Object, error)) func(*session, specs.Object) error {
	return func(s *session, obj specs.Object) error {
		_, _, err := s.agent.Edit(s.ctx, specs.KeyOf(obj), change)
		if err == nil {
			s.done(specs.Ref(obj) + " " + outcome)
		}
		return err
	}
}

func rolloutStatus(s *session, obj specs.Object) error {
	if s.Bool("watch") {
		return s.awaitRollouts([]specs.Object{obj}, s.Int64("revision"), s.say, s.screen())
	}
	message, done, err := s.progress(obj, s.Int64("revision"))
	if err == nil {
		s.say(message)
	}
	if !done {
		w := &waiter{session: s, obj: obj}
		w.look(s.ctx)
		w.explain(err != nil)
	}
	return err
}

// progress is rollout.Progress. A CloneSet does not carry its revision's number, so that is looked up.
func (s *session) progress(obj specs.Object, revision int64) (message string, done bool, err error) {
	if set, ok := obj.(*kruise.CloneSet); ok && revision > 0 && set.Status.ObservedGeneration >= set.Generation {
		release, err := s.release(obj, revision)
		if err != nil {
			return "", false, err
		}
		if release.Name != set.Status.UpdateRevision {
			return "", false, fmt.Errorf("desired revision (%d) is different from the running revision (%s)", revision, set.Status.UpdateRevision)
		}
	}
	return rollout.Progress(obj, revision)
}

func (s *session) history(obj specs.Object) ([]rollout.Release, error) {
	kept, err := s.agent.List(s.ctx, client.Query{Kind: rollout.HistoryKind(obj), Namespace: obj.GetNamespace()})
	return rollout.History(obj, kept), err
}

func (s *session) release(obj specs.Object, revision int64) (rollout.Release, error) {
	history, err := s.history(obj)
	if err != nil {
		return rollout.Release{}, err
	}
	release, err := rollout.FindRelease(history, revision)
	if err != nil {
		err = fmt.Errorf("%w; list the revisions with 'berth rollout history %s -n %s'", err, specs.Ref(obj), obj.GetNamespace())
	}
	return release, err
}

func rolloutHistory(s *session, obj specs.Object) error {
	if revision := s.Int64("revision"); revision != 0 {
		release, err := s.release(obj, revision)
		if err == nil {
			s.say(fmt.Sprintf("%s with revision #%d", specs.Ref(obj), revision))
			s.sheet(func(page sheet) { page.template(&release.Template) })
		}
		return err
	}
	history, err := s.history(obj)
	if err != nil {
		return err
	}
	s.say(specs.Ref(obj))
	s.sheet(func(page sheet) {
		page.row("REVISION", "CHANGE-CAUSE")
		for _, release := range history {
			page.row(strconv.FormatInt(release.Revision, 10), cmp.Or(release.ChangeCause(), specs.None))
		}
	})
	return nil
}

func rolloutUndo(s *session, obj specs.Object) error {
	release, err := s.release(obj, s.Int64("to-revision"))
	if err != nil {
		return err
	}
	err = editor("rolled back", func(obj specs.Object) (specs.Object, error) { return rollout.Undo(obj, release) })(s, obj)
	if errors.Is(err, rollout.ErrAlreadyThere) {
		s.done(fmt.Sprintf("%s skipped rollback (%v)", specs.Ref(obj), err))
		return nil
	}
	if n := rollout.Stranded(obj); err == nil && n > 0 {
		s.warn(fmt.Sprintf("the partition keeps up to %d pod(s) on the abandoned revision; replace them with 'berth rollout promote %s -n %s'",
			n, specs.Ref(obj), obj.GetNamespace()))
	}
	return err
}

func rolloutPromote(s *session, obj specs.Object) error {
	partition := intstr.Parse(s.String("partition"))
	promoted, changed, err := s.agent.Edit(s.ctx, specs.KeyOf(obj), func(obj specs.Object) (specs.Object, error) { return rollout.Promote(obj, partition) })
	if err != nil {
		return err
	}
	if changed {
		s.done(specs.Ref(obj) + " promoted")
	} else {
		s.done(fmt.Sprintf("%s skipped promotion (the partition is %s already)", specs.Ref(obj), &partition))
	}
	if w, _ := specs.WorkloadOf(promoted); *w.Paused {
		s.warn(fmt.Sprintf("no pod is updated until 'berth rollout resume %s -n %s'", specs.Ref(obj), obj.GetNamespace()))
	}
	return nil
}
