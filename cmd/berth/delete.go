package main

import (
	"fmt"
	"slices"

	"github.com/urfave/cli/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"berth/agent/client"
	"berth/cmd/berth/internal/errlist"
	"berth/specs"
)

func deleteCommand() *cli.Command {
	return &cli.Command{
		Name: "delete", Usage: "Delete objects",
		UsageText: "berth delete TYPE NAME... | TYPE/NAME... | -f PATH | -k DIR [options]",
		Description: `berth delete -f web.yaml
berth delete pods -l app=web --grace-period=5`,
		Flags: targetFlags(
			allFlag(), allNamespacesFlag(), fieldSelectorFlag(), ignoreNotFoundFlag(),
			dryRunFlag(), timeoutFlag(), outputFlag("name"),
			&cli.BoolFlag{Name: "wait", Value: true, Usage: "wait until the objects are gone"},
			&cli.StringFlag{
				Name: "cascade", Value: "background",
				Usage: "delete dependents in the background or foreground, or orphan them: `MODE`",
			},
			&cli.Int64Flag{Name: "grace-period", Value: -1, Usage: "give a pod `SECONDS` to stop", DefaultText: "the pod's own"},
			boolFlag("now", "give a pod one second to stop"),
			boolFlag("force", "give a pod the shortest grace period"),
		),
		Action: action(deleteObjects),
	}
}

func (s *session) deleteOptions() (options metav1.DeleteOptions, err error) {
	policy, ok := map[string]metav1.DeletionPropagation{
		"background": metav1.DeletePropagationBackground, "true": metav1.DeletePropagationBackground,
		"foreground": metav1.DeletePropagationForeground,
		"orphan":     metav1.DeletePropagationOrphan, "false": metav1.DeletePropagationOrphan,
	}[s.String("cascade")]
	if !ok {
		return options, usageError(s.Context, "--cascade must be background, foreground or orphan")
	}
	options.PropagationPolicy = &policy
	switch grace := s.Int64("grace-period"); {
	case grace > 0:
		options.GracePeriodSeconds = &grace
	case s.Bool("force"):
		options.GracePeriodSeconds = new(int64(0))
	case grace == 0 || s.Bool("now"):
		options.GracePeriodSeconds = new(int64(1))
	}
	return options, nil
}

func deleteObjects(s *session) error {
	options, err := s.deleteOptions()
	if err != nil {
		return err
	}
	if output := s.String("output"); output != "" && output != "name" {
		return usageError(s.Context, "the only output format of delete is name")
	}
	var deleted []specs.Object
	var errs errlist.List
	errs.Add(s.changeEach(s.Args().Slice(), func(obj specs.Object) error {
		key := specs.KeyOf(obj)
		// An object that has gone since it was listed, perhaps with its owner, counts as deleted.
		err := s.agent.Delete(s.ctx, key, options)
		if err != nil && !apierrors.IsNotFound(err) && !s.refusedOnlyInDryRun(obj, err, deleted) {
			return err
		}
		deleted = append(deleted, obj)
		switch {
		case s.IsSet("output"):
			s.println(specs.Ref(obj))
		case key.Kind.NodeWide:
			s.printDone(fmt.Sprintf("%s %q deleted", key.Kind.Qualified(), key.Name))
		default:
			s.printDone(fmt.Sprintf("%s %q deleted from %s namespace", key.Kind.Qualified(), key.Name, key.Namespace))
		}
		return nil
	}))
	if !s.Bool("wait") || s.dryRun != "" {
		return errs.Err()
	}
	for _, obj := range deleted {
		if err := s.waitForRemoval(obj); err != nil {
			errs.Add(fmt.Errorf("%w: %s is still there", err, specs.Ref(obj)))
			break
		}
	}
	return errs.Err()
}

// refusedOnlyInDryRun reports whether a namespace was refused for claims that a real run would have deleted by now.
func (s *session) refusedOnlyInDryRun(obj specs.Object, refusal error, deleted []specs.Object) bool {
	deletable := specs.KindOf(obj) == specs.Namespaces && obj.GetName() != metav1.NamespaceDefault
	if s.dryRun == "" || !apierrors.IsForbidden(refusal) || !deletable {
		return false
	}
	claims, err := s.agent.List(s.ctx, client.Query{Kind: specs.Claims, Namespace: obj.GetName()})
	return err == nil && !slices.ContainsFunc(claims, func(claim specs.Object) bool {
		isClaim := func(gone specs.Object) bool { return gone.GetUID() == claim.GetUID() }
		return claim.GetDeletionTimestamp() == nil && !slices.ContainsFunc(deleted, isClaim)
	})
}

func (s *session) waitForRemoval(obj specs.Object) error {
	exists := false
	for changes, err := range s.agent.Follow(s.ctx, client.Named(specs.KeyOf(obj))) {
		for _, change := range changes {
			exists = change.Type != watch.Deleted && change.Object.GetUID() == obj.GetUID()
		}
		if err != nil || !exists {
			return err
		}
	}
	return nil
}
