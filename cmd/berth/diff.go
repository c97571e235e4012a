package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/rogpeppe/go-internal/diff"
	"github.com/urfave/cli/v2"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"berth/cmd/berth/internal/render"
	"berth/rollout"
	"berth/specs"
	"berth/specs/kruise"
)

// errDiffers has nothing more to say. It exits with 1, so that any other error of diff's must exit with 2.
var errDiffers = errors.New("something would change")

func diffCommand() *cli.Command {
	return &cli.Command{
		Name: "diff", Usage: "Show what apply would change, and which pods it would replace",
		UsageText:   "berth diff -f PATH | -k DIR [options]",
		Description: "It exits with 0 if nothing would change, 1 if something would, and 2 if it cannot tell.\n\nberth diff -f web.yaml",
		Flags:       objectFlags(filenameFlag(), recursiveFlag(), kustomizeFlag(), skipUnsupportedFlag()),
		Action: action(func(s *session) error {
			differs, err := showDiff(s)
			if err == nil && s.writeErr == nil && differs {
				return errDiffers
			}
			return err
		}),
	}
}

func showDiff(s *session) (differs bool, err error) {
	reader, err := s.manifestsToApply()
	if err != nil || len(reader.Manifests) == 0 {
		return false, err
	}
	s.agent.DryRun = true
	results, err := s.submit(reader) // for problems and warnings that name their files
	if err != nil {
		return false, err
	}
	for _, result := range results {
		for _, warning := range result.Warnings {
			s.warn(warning)
		}
	}
	differences, err := s.agent.Diff(s.ctx, reader.Manifests)
	if err != nil {
		return false, err
	}
	screen := s.screen()
	for _, d := range differences {
		before, err := diffText(d.Before, d.After, "before")
		if err != nil {
			return false, err
		}
		after, err := diffText(d.After, d.Before, "after")
		if err != nil {
			return false, err
		}
		name := strings.ReplaceAll(specs.KeyOf(d.After).String(), "//", "/")
		for line := range strings.Lines(string(diff.Diff("live/"+name, before, "merged/"+name, after))) {
			look := map[byte]colour{'d': bold, '@': faint, '-': red, '+': green}[line[0]]
			s.print(screen.paint(look, strings.TrimSuffix(line, "\n")) + "\n")
			differs = true
		}
		if outcome := consequence(d.Before, d.After); outcome != "" && !bytes.Equal(before, after) {
			s.print(screen.paint(yellow, "# "+specs.Ref(d.After)+": "+outcome) + "\n")
		}
	}
	return differs, nil
}

// diffText is one side of a diff, which may be nil. The last applied manifest is left out, since it
// repeats a Secret's values.
func diffText(obj, other specs.Object, side string) ([]byte, error) {
	if obj == nil {
		return nil, nil
	}
	obj = withoutRecordKeeping(obj)
	secret, ok := obj.(*corev1.Secret)
	if !ok {
		text, err := withoutStatus(obj)
		if err != nil {
			return nil, err
		}
		return render.JSONToYAML(text)
	}
	masked := struct {
		*corev1.Secret
		Data map[string]string `json:"data,omitempty"`
	}{secret, map[string]string{}}
	for key, value := range secret.Data {
		masked.Data[key] = "***"
		if other == nil {
			continue
		}
		if counterpart, both := specs.DataOf(other)[key]; both && !bytes.Equal(value, counterpart) {
			masked.Data[key] += " (" + side + ")"
		}
	}
	text, err := json.Marshal(masked)
	if err != nil {
		return nil, err
	}
	return render.JSONToYAML(text)
}

// consequence says what a change to an object does to its pods, if it has any.
func consequence(before, after specs.Object) string {
	if pod, ok := before.(*corev1.Pod); ok && !equality.Semantic.DeepEqual(pod.Spec.Containers, after.(*corev1.Pod).Spec.Containers) {
		return "the containers whose image changes will be restarted"
	}
	next, ok := specs.WorkloadOf(after)
	if !ok {
		return ""
	}
	if before == nil {
		return counted(int(*next.Replicas), "pod") + " will be started"
	}
	was, _ := specs.WorkloadOf(before)
	outcome := replacement(before, after)
	if *was.Replicas != *next.Replicas {
		outcome += fmt.Sprintf("; it will be scaled from %d to %d", *was.Replicas, *next.Replicas)
	}
	return outcome
}

func replacement(before, after specs.Object) string {
	was, _ := specs.WorkloadOf(before)
	next, _ := specs.WorkloadOf(after)
	paused := func(w specs.Workload) bool { return w.Paused != nil && *w.Paused }
	switch same := rollout.SameTemplate(*was.Template, *next.Template); {
	case same && paused(was) && !paused(next):
		return "it will be resumed, so pods of earlier templates will be replaced"
	case same && releasesPods(before, after):
		return "the lower partition lets more pods be updated"
	case same || was.Current == 0:
		return "no pod will be replaced"
	case !rollout.HasRevisions(after):
		return "no pod will be replaced; only new pods get the new template"
	}
	outcome := "its pods will be " + manner(after, was.Template)
	if paused(next) {
		outcome += ", once it is resumed"
	}
	if hash := was.Template.Annotations[specs.ConfigHashAnnotation]; hash != "" && hash != next.Template.Annotations[specs.ConfigHashAnnotation] && specs.RollsOnConfig(after) {
		outcome += "; a ConfigMap or Secret that they use changes"
	}
	return outcome
}

// manner says how a Deployment or a CloneSet moves its pods from an old template to its own.
func manner(obj specs.Object, old *corev1.PodTemplateSpec) string {
	set, ok := obj.(*kruise.CloneSet)
	switch {
	case !ok && obj.(*appsv1.Deployment).Spec.Strategy.Type == appsv1.RecreateDeploymentStrategyType:
		return "replaced, all stopping before any starts"
	case !ok:
		return "replaced by a rolling update"
	case set.Spec.UpdateStrategy.Type == kruise.OnDeleteType:
		return "replaced only as they are deleted"
	}
	how := "replaced"
	if policy, _ := set.Rolling(); policy != kruise.ReCreate && specs.DifferOnlyInImages(&old.Spec, &set.Spec.Template.Spec) {
		how = "updated in place"
	} else if policy == kruise.InPlaceOnly {
		return "left as they are, because more than images changes and the policy is InPlaceOnly"
	}
	if kept := heldBack(set); kept > 0 {
		how += fmt.Sprintf(", but for %d that the partition holds back", kept)
	}
	return how
}

func releasesPods(before, after specs.Object) bool {
	set, ok := before.(*kruise.CloneSet)
	return ok && heldBack(after) < min(heldBack(before), set.Status.Replicas-set.Status.UpdatedReplicas)
}

// heldBack is how many pods a CloneSet's partition keeps on old revisions.
func heldBack(obj specs.Object) int32 {
	if set, ok := obj.(*kruise.CloneSet); ok {
		if _, pace := set.Rolling(); pace != nil && pace.Partition != nil {
			return rollout.KeptOld(*pace.Partition, *set.Spec.Replicas)
		}
	}
	return 0
}
