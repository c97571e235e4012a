package specs_test

import (
	"fmt"
	"strings"
	"testing"

	"berth/specs"
	"berth/specs/kruise"
)

func cloneSet(version, more string) string {
	return fmt.Sprintf(`{apiVersion: apps.kruise.io/%s, kind: CloneSet, metadata: {name: web}, spec: {selector: {matchLabels: {app: web}},
		template: {metadata: {labels: {app: web}}, spec: {containers: [{name: app, image: "app:v1"}]}}, %s}}`, version, more)
}

// inBothVersions returns the same CloneSet in both versions, by the path of its rolling update parameters.
func inBothVersions(policy, params string) map[string]string {
	return map[string]string{
		"spec.updateStrategy.":               cloneSet("v1alpha1", fmt.Sprintf("updateStrategy: {type: %q, %s}", policy, params)),
		"spec.updateStrategy.rollingUpdate.": cloneSet("v1beta1", fmt.Sprintf("updateStrategy: {rollingUpdate: {podUpdatePolicy: %q, %s}}", policy, params)),
	}
}

func wantProblem(t *testing.T, text, want string) {
	t.Helper()
	if got := lines(read(text).Problems); len(got) != 1 || !strings.Contains(got[0], want) {
		t.Errorf("got %q, want one problem with %q, in %s", got, want, text)
	}
}

// admitted is what the store would hold after a manifest is applied to current.
func admitted(t *testing.T, current specs.Object, text string) (specs.Object, error) {
	t.Helper()
	next, err := specs.Merge(current, readOne(t, text))
	must(t, err)
	errs, _ := specs.Admit(next, current, 1000)
	return specs.Convert(next, specs.KindOf(next).Version), errs.ToAggregate()
}

func TestBothVersionsOfACloneSetMeanTheSame(t *testing.T) {
	for _, params := range []string{"", `partition: "12.5%", maxSurge: 1, maxUnavailable: 0, paused: true, inPlaceUpdateStrategy: {gracePeriodSeconds: 3}`} {
		texts := inBothVersions("", params)
		alpha, beta := readOne(t, texts["spec.updateStrategy."]).Object, readOne(t, texts["spec.updateStrategy.rollingUpdate."]).Object
		equal(t, "as v1beta1", specs.Convert(alpha, "v1beta1"), beta)
		equal(t, "as v1alpha1", specs.Convert(beta, "v1alpha1"), alpha)
	}
	set := readOne(t, cloneSet("v1alpha1", "")).Object.(*kruise.CloneSet)
	policy, params := set.Rolling()
	equal(t, "defaults", fmt.Sprintln(policy, params.Partition, params.MaxUnavailable, params.MaxSurge, *set.Spec.Replicas, *set.Spec.RevisionHistoryLimit,
		set.Spec.Template.Spec.Containers[0].ImagePullPolicy), "ReCreate 0 20% 0 1 10 Always\n")
}

func TestACloneSetsDeepCopySharesNothing(t *testing.T) {
	text := cloneSet("v1beta1", "progressDeadlineSeconds: 9, scaleStrategy: {maxUnavailable: 1, podsToDelete: [a]}")
	set := readOne(t, text).Object.(*kruise.CloneSet)
	c := set.DeepCopy()
	_, params := c.Rolling()
	params.Paused, params.Partition.IntVal, params.MaxSurge.IntVal, params.MaxUnavailable.StrVal = true, 7, 7, ""
	*c.Spec.Replicas, *c.Spec.RevisionHistoryLimit, *c.Spec.ProgressDeadlineSeconds = 7, 7, 7
	c.Spec.ScaleStrategy.MaxUnavailable.IntVal, c.Spec.ScaleStrategy.PodsToDelete[0] = 7, ""
	c.Spec.Selector.MatchLabels["app"], c.Spec.Template.Labels["app"] = "", ""
	equal(t, "the original", specs.Object(set), readOne(t, text).Object)
}

func TestCloneSetsThatAreRefused(t *testing.T) {
	for params, want := range map[string]string{
		"partition: -1": "partition", `partition: "3"`: "partition", `partition: "-5%"`: "partition",
		`maxSurge: "2"`: "maxSurge", `maxSurge: "12.5%"`: "maxSurge", "maxUnavailable: -1": "maxUnavailable", `maxUnavailable: "0%"`: "maxUnavailable",
		"scatterStrategy: [{key: a, value: b}]": "scatterStrategy", "priorityStrategy: {orderPriority: [{orderedKey: a}]}": "priorityStrategy",
		"inPlaceUpdateStrategy: {gracePeriodSeconds: -1}": "inPlaceUpdateStrategy.gracePeriodSeconds",
	} {
		for path, text := range inBothVersions("", params) {
			wantProblem(t, text, path+want+":")
		}
	}
	for path, text := range inBothVersions("InPlaceOnly", "maxSurge: 1") {
		wantProblem(t, text, path+"maxSurge:")
	}
	for _, text := range inBothVersions("Recreate", "") {
		wantProblem(t, text, `supported values: "ReCreate"`)
	}
	for _, version := range []string{"v1alpha1", "v1beta1"} {
		for more, want := range map[string]string{
			"replicas: -1": "spec.replicas", "minReadySeconds: -1": "spec.minReadySeconds", "revisionHistoryLimit: -1": "spec.revisionHistoryLimit",
			"minReadySeconds: 5, progressDeadlineSeconds: 5":   "spec.progressDeadlineSeconds",
			"scaleStrategy: {podsToDelete: [a, a]}":            "podsToDelete[1]: Duplicate",
			"lifecycle: {preDelete: {finalizersHandler: [a]}}": "spec.lifecycle:", "volumeClaimTemplates: [{metadata: {name: a}}]": "spec.volumeClaimTemplates:",
		} {
			wantProblem(t, cloneSet(version, more), want)
		}
		for _, edit := range [][3]string{
			{"name: web", "name: " + strings.Repeat("w", 53), "metadata.name"},
			{"{app: web}", "{pod-template-hash: a}", "must not test the label pod-template-hash"},
			{"containers:", "restartPolicy: Never, containers:", "restartPolicy"},
			{"containers:", "activeDeadlineSeconds: 5, containers:", "activeDeadlineSeconds"},
			{"containers:", "readinessGates: [{conditionType: Mine}], containers:", "readinessGates[0]"},
			{"{labels:", "{annotations: {apps.kruise.io/container-launch-priority: Ordered}, labels:", "container-launch-priority"},
			{"name: app,", "name: app, env: [{name: KRUISE_CONTAINER_PRIORITY, value: '1'}],", "env[0]"},
		} {
			wantProblem(t, strings.ReplaceAll(cloneSet(version, ""), edit[0], edit[1]), edit[2])
		}
	}
	wantProblem(t, cloneSet("v1alpha1", "updateStrategy: {type: OnDelete}"), "spec.updateStrategy.type")
	wantProblem(t, cloneSet("v1alpha1", "updateStrategy: {rollingUpdate: {}}"), "its fields go directly under updateStrategy")
	wantProblem(t, cloneSet("v1beta1", "updateStrategy: {partition: 1}"), "it goes under updateStrategy.rollingUpdate")
	wantProblem(t, cloneSet("v1", ""), "a CloneSet has apiVersion apps.kruise.io/v1beta1")
}

func TestCloneSetFieldsThatPass(t *testing.T) {
	for _, text := range inBothVersions("", `partition: "150%", maxUnavailable: 0, maxSurge: 1, priorityStrategy: {}, scatterStrategy: []`) {
		r := read(strings.Replace(text, "spec: {selector", "spec: {lifecycle: {preDelete: {}}, volumeClaimTemplates: [], selector", 1))
		equal(t, "problems and warnings", lines(append(r.Problems, r.Warnings...)), nil)
	}
	for text, want := range map[string]string{
		cloneSet("v1alpha1", "scaleStrategy: {disablePVCReuse: true}"):                                                                          "spec.scaleStrategy.disablePVCReuse",
		cloneSet("v1beta1", "scaleStrategy: {excludePreparingDelete: true}"):                                                                    "spec.scaleStrategy.excludePreparingDelete",
		cloneSet("v1beta1", "updateStrategy: {rollingUpdate: {inPlaceUpdateStrategy: {imagePreDownloadParallelism: 2}}}"):                       "imagePreDownloadParallelism",
		strings.Replace(cloneSet("v1beta1", ""), "name: web", "name: web, annotations: {apps.kruise.io/image-predownload-parallelism: '2'}", 1): "image-predownload",
		"{apiVersion: apps.kruise.io/v1alpha1, kind: SidecarSet}":                                                                               "no controller here acts on it",
	} {
		r := read(text)
		must(t, r.Err())
		if got := lines(r.Warnings); len(got) != 1 || !strings.Contains(got[0], want) {
			t.Errorf("got %q, want a warning with %q", got, want)
		}
	}
}

func TestAMisspeltCloneSetIsNotSkippedAsACustomResource(t *testing.T) {
	for _, kind := range []string{"Cloneset", "CLONESET", "ClonSet", "CloneSets"} {
		r := read(strings.Replace(cloneSet("v1alpha1", ""), "CloneSet", kind, 1))
		if err := r.Err(); err == nil || !strings.Contains(err.Error(), `unknown kind; did you mean "CloneSet"?`) {
			t.Errorf("%s: got %v, want a refusal that suggests CloneSet", kind, err)
		}
	}
}

func TestApplyingACloneSetAgain(t *testing.T) {
	alpha := cloneSet("v1alpha1", "updateStrategy: {type: InPlaceOnly, partition: 2}")
	stored, err := admitted(t, nil, alpha)
	must(t, err)
	again, err := admitted(t, stored, alpha)
	must(t, err)
	equal(t, "the same manifest", again, stored)
	equal(t, "version to show", specs.VersionOf(specs.AsApplied(stored)), "v1alpha1")

	moved, err := admitted(t, stored, cloneSet("v1beta1", ""))
	must(t, err)
	policy, params := moved.(*kruise.CloneSet).Rolling()
	equal(t, "after a manifest in the other version that leaves them out", fmt.Sprintln(policy, params.Partition), "ReCreate 0\n")

	for edit, want := range map[[2]string]string{
		{"app:v1", "app:v2"}:                    "<nil>",
		{"name: app,", "name: app, args: [a],"}: "nothing but the containers' images can change",
		{"{app: web}", "{app: other}"}:          "field is immutable",
	} {
		if _, err := admitted(t, stored, strings.ReplaceAll(alpha, edit[0], edit[1])); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%v: got %v, want %s", edit, err, want)
		}
	}
}
