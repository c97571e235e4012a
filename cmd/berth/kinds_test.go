package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/agent/agenttest"
	"berth/agent/metrics"
	"berth/agent/pod"
	"berth/agent/registry"
	"berth/cmd/berth/internal/clitest"
	"berth/cmd/berth/internal/export"
	"berth/cmd/berth/internal/human"
	"berth/cmd/berth/internal/progress"
	"berth/cmd/berth/internal/target"
	"berth/cmd/berth/internal/workload"
	"berth/rollout"
	"berth/specs"
)

const (
	oldImage = "example.com/app:v1"
	newImage = "example.com/app:v2"
)

// TestEveryKind runs each kind through every command, route and metric that its abilities promise, and expects a
// clear refusal where it lacks the ability. Each check gets a fresh node with the kind's sample on it.
func TestEveryKind(t *testing.T) {
	t.Setenv("TERM", "dumb") // no live view, even if the test runs on a terminal
	always := func(*specs.Kind) bool { return true }
	writable := func(k *specs.Kind) bool { return !k.Internal }
	checks := []struct {
		name    string
		applies func(*specs.Kind) bool
		run     func(*sample)
	}{
		{"tables", always, (*sample).checkTables},
		{"discovery", always, (*sample).checkDiscovery},
		{"routes", always, (*sample).checkRoutes},
		{"reading", always, (*sample).checkReading},
		{"completion", always, (*sample).checkCompletion},
		{"export", always, (*sample).checkExport},
		{"wait", always, (*sample).checkWait},
		{"scale", always, (*sample).checkScale},
		{"rollout", always, (*sample).checkRollout},
		{"containers", writable, (*sample).checkContainers},
		{"writing", writable, (*sample).checkWriting},
		{"server-side apply", writable, (*sample).checkServerSideApply},
		{"status", (*specs.Kind).HasPodSpec, (*sample).checkStatus},
		{"metrics", (*specs.Kind).HasPodSpec, (*sample).checkMetrics},
		{"image protection", (*specs.Kind).HasPodSpec, (*sample).checkImageProtection},
		{"config hash", (*specs.Kind).HasPodSpec, (*sample).checkConfigHash},
		{"pull-first", (*specs.Kind).HasPodSpec, (*sample).checkPullFirst},
		{"auto-rollback", (*specs.Kind).HasPodSpec, (*sample).checkAutoRollback},
	}
	for _, kind := range specs.Kinds() {
		t.Run(kind.Kind, func(t *testing.T) {
			if _, err := os.Stat(samplePath(kind)); err != nil && !kind.Internal {
				t.Fatalf("%s has no sample; add specs/testdata/kinds/%s.yaml, as the README there says", kind.Kind, kind.Singular())
			}
			for _, check := range checks {
				if !check.applies(kind) {
					continue
				}
				t.Run(check.name, func(t *testing.T) {
					clitest.OnNode(t, func(t *testing.T, node clitest.Node) { check.run(newSample(t, node, kind)) })
				})
			}
		})
	}
}

// checkTables holds the table of kinds and the table of controllers to each other.
func (s *sample) checkTables() {
	obj := s.get()
	equal(s, "whether there is a rollout.HistoryKind", rollout.HistoryKind(obj) != nil, s.kind.HasRollouts())
	equal(s, "whether a controller makes something for it", rollout.OwnedKind(obj) != nil, s.kind.HasPodTemplate())
	message, _, err := rollout.Progress(obj, 0)
	must(s.t, err)
	equal(s, "whether it reports progress", message != "", s.kind.HasPodSpec())
	equal(s, "whether it has pods", len(s.pods()) > 0, s.kind.HasPodSpec())
	equal(s, "the number of cells", len(specs.Row(obj, time.Now())), len(s.kind.Columns))
	equal(s, "whether it has a selector", specs.SelectorOf(obj).String() != "", s.kind.HasSelector())
	if s.kind.IsScalable() {
		counts := specs.PodCountsOf(obj)
		equal(s, "the desired pods", int(counts.Desired), len(s.pods()))
		equal(s, "the current pods", int(counts.Current), len(s.pods()))
	}
}

func (s *sample) checkDiscovery() {
	for _, version := range s.kind.Versions() {
		root := s.root(version)
		resources := map[string]metav1.APIResource{}
		for _, resource := range getJSON[metav1.APIResourceList](s, root).APIResources {
			resources[resource.Name] = resource
		}
		resource := resources[s.kind.Resource]
		equal(s, "the kind in discovery", resource.Kind, s.kind.Kind)
		equal(s, "namespaced", resource.Namespaced, !s.kind.NodeWide)
		equal(s, "the short name", strings.Join(resource.ShortNames, ","), s.kind.ShortName)
		equal(s, "the category all", slices.Contains(resource.Categories, "all"), s.kind.InAll)
		equal(s, "the verb watch", slices.Contains(resource.Verbs, "watch"), true)
		equal(s, "the verb patch", slices.Contains(resource.Verbs, "patch"), !s.kind.Internal)
		equal(s, "the scale subresource", resources[s.kind.Resource+"/scale"].Kind == "Scale", s.kind.IsScalable())

		_, openAPI := s.request("GET", "/openapi/v3"+root, "")
		equal(s, "whether OpenAPI has it", strings.Contains(openAPI, `"kind":"`+s.kind.Kind+`"`), true)
	}
}

func (s *sample) checkRoutes() {
	for _, version := range s.kind.Versions() {
		one := s.path(version)
		got := getJSON[metav1.PartialObjectMetadata](s, one)
		equal(s, "what GET returns", got.GroupVersionKind(), s.kind.GroupKind().WithVersion(version))
		list := getJSON[metav1.PartialObjectMetadataList](s, path.Dir(one))
		equal(s, "whether the list has it", slices.ContainsFunc(list.Items, func(item metav1.PartialObjectMetadata) bool { return item.UID == got.UID }), true)

		table := getJSON[metav1.Table](s, one, "Accept", "application/json;as=Table;v=v1;g=meta.k8s.io")
		equal(s, "the Table's columns", fmt.Sprint(table.ColumnDefinitions), fmt.Sprint(s.kind.Columns))
		if len(table.Rows) != 1 || len(table.Rows[0].Cells) != len(s.kind.Columns) {
			s.t.Errorf("for %d columns, the Table has the rows %v", len(s.kind.Columns), table.Rows)
		}

		want := http.StatusOK
		if s.kind.Internal {
			want = http.StatusMethodNotAllowed
		}
		code, body := s.request("PATCH", one, `{"metadata":{"labels":{"via":"`+version+`"}}}`, mergePatch...)
		equal(s, "the answer to PATCH, "+body, code, want)
		equal(s, "whether PATCH took effect", s.get().GetLabels()["via"] == version, !s.kind.Internal)
		synctest.Wait() // for what a controller writes in turn
		_, current := s.request("GET", one, "")
		code, body = s.request("PUT", one, current, "Content-Type", "application/json")
		equal(s, "the answer to PUT, "+body, code, want)
	}
}

func (s *sample) checkReading() {
	obj := s.get()
	for _, word := range strings.Fields(s.kind.Resource + " " + s.kind.Kind + " " + s.kind.ShortName) {
		s.prints(specs.Ref(obj)+"\n", "get", word, s.key.Name, "-o", "name")
	}
	equal(s, "whether get all has it", strings.Contains(s.berth("get", "all", "-o", "name"), specs.Ref(obj)+"\n"), s.kind.InAll)
	s.prints("kind: "+s.kind.Kind+"\n", "get", s.ref, "-o", "yaml")
	for _, column := range s.kind.Columns {
		s.prints(strings.ToUpper(column.Name), "get", s.ref, "-o", "wide")
	}
	s.berth("events", "--for", s.ref)

	description := human.OneLine(s.berth("describe", s.ref))
	s.contains(description, "Name: "+s.key.Name)
	s.contains(description, "Events:")
	if s.kind.HasPodSpec() {
		s.contains(description, "Image: "+oldImage)
		equal(s, "whether it has conditions", strings.Contains(description, "Conditions:"), s.kind != specs.CronJobs)
	}
	if s.kind.HasSelector() {
		s.contains(description, "Selector: "+specs.SelectorOf(obj).String())
	}
}

func (s *sample) checkCompletion() {
	for command, want := range map[string]bool{
		"get":            true,
		"scale":          s.kind.IsScalable(),
		"set image":      s.kind.HasPodTemplate(),
		"rollout status": s.kind.HasRollouts(),
	} {
		offered := strings.Fields(s.berth("completion", "--line", "berth "+command+" "))
		equal(s, "whether "+command+" completes the type", slices.Contains(offered, s.kind.Resource), want)
	}
	s.prints(s.ref+"\n", "completion", "--line", "berth describe "+s.kind.Singular()+"/")
}

func (s *sample) checkExport() {
	exported := s.berth("export", "--stand-ins=false")
	if s.kind.Internal {
		equal(s, "whether it is exported", strings.Contains(exported, "\nkind: "+s.kind.Kind+"\n"), false)
		return
	}
	var reader specs.Reader
	reader.Read("export", strings.NewReader(exported))
	must(s.t, reader.Err())
	var want []specs.Key
	for _, pod := range s.pods() { // the claims that were made for its pods outlive it, so they are exported too
		want = append(want, specs.ClaimsOf(pod)...)
	}
	equal(s, "what is exported", fmt.Sprint(target.InManifests(reader.Manifests).Keys), fmt.Sprint(append(want, s.key)))
	equal(s, "the diff with its export", s.berth("diff", "-f", s.file(exported)), "")
}

func (s *sample) checkWait() {
	met := specs.Ref(s.get()) + " condition met\n"
	s.prints(met, "wait", s.ref, "--for=create")
	s.prints(met, "wait", s.ref, "--for=jsonpath={.metadata.name}="+s.key.Name)
	for _, c := range specs.ConditionsOf(s.get()) {
		s.prints(met, "wait", s.ref, "--for=condition="+c.Type+"="+string(c.Status))
	}
	s.refuses("timed out waiting for the condition on "+s.kind.Resource+"/", "wait", s.ref, "--for=condition=Unheard")
}

func (s *sample) checkScale() {
	scalePath := s.path(s.kind.Version) + "/scale"
	if !s.kind.IsScalable() {
		s.refuses("has no replicas to scale", "scale", s.ref, "--replicas=3")
		code, _ := s.request("GET", scalePath, "")
		equal(s, "the answer to GET scale", code, http.StatusNotFound)
		return
	}
	s.prints(" scaled\n", "scale", s.ref, "--replicas=3")
	settle()
	equal(s, "the pods after scale", len(s.pods()), 3)
	s.contains(s.diff(samplePath(s.kind)), "it will be scaled from 3 to ")

	s.request("PATCH", scalePath, `{"spec":{"replicas":1}}`, mergePatch...)
	settle()
	scale := getJSON[autoscalingv1.Scale](s, scalePath)
	equal(s, "the Scale's spec", scale.Spec.Replicas, int32(1))
	equal(s, "the Scale's status", scale.Status, autoscalingv1.ScaleStatus{Replicas: 1, Selector: specs.SelectorOf(s.get()).String()})
}

func (s *sample) checkRollout() {
	if !s.kind.HasRollouts() {
		for _, command := range rolloutCommand().Subcommands {
			s.refuses("has no rollouts", "rollout", command.Name, s.ref)
		}
		return
	}
	wait := func() {
		s.berth("rollout", "status", s.ref, "--timeout=5m")
		settle()
	}
	s.berth("set", "image", s.ref, "app="+newImage)
	wait()
	s.berth("rollout", "status", s.ref, "--revision=2")
	equal(s, "the pods' images after a rollout", s.podImages(), newImage)
	s.refuses("desired revision (1) is different", "rollout", "status", s.ref, "--revision=1")
	s.contains(human.OneLine(s.berth("rollout", "history", s.ref)), "CHANGE-CAUSE 1 <none> 2 <none>")
	s.prints(oldImage, "rollout", "history", s.ref, "--revision=1")
	s.contains(s.diff(samplePath(s.kind)), "its pods will be ")
	for _, pod := range s.pods() {
		release, _ := rollout.ReleaseOf(pod, s.get())
		s.prints(newImage, "describe", rollout.HistoryKind(s.get()).Resource, release)
	}

	s.berth("rollout", "undo", s.ref)
	wait()
	equal(s, "the pods' images after an undo", s.podImages(), oldImage)

	starts := s.starts()
	s.berth("rollout", "restart", s.ref)
	wait()
	equal(s, "the containers that a restart has started", s.starts()-starts, len(s.pods()))

	if _, canPause := specs.PausedOf(s.get()); !canPause {
		s.refuses("nothing to pause or resume", "rollout", "pause", s.ref)
		return
	}
	s.berth("rollout", "pause", s.ref)
	s.berth("set", "image", s.ref, "app="+newImage)
	settle()
	equal(s, "the pods' images while paused", s.podImages(), oldImage)
	s.prints("(paused)", "status")
	s.berth("rollout", "resume", s.ref)
	wait()
	equal(s, "the pods' images once resumed", s.podImages(), newImage)
}

func (s *sample) checkContainers() {
	if !s.kind.HasPodSpec() {
		lack := "has no containers"
		if s.kind == specs.Services { // it stands for the pods that it selects
			lack = "has no pods"
		}
		s.refuses(lack, "logs", s.ref)
		s.refuses(lack, "exec", s.ref, "--", "true")
		s.refuses("has no containers", "set", "image", s.ref, "app="+newImage)
		return
	}
	s.prints(oldImage+" started\n", "logs", s.ref)
	s.prints("hello\n", "exec", s.ref, "--", "echo", "hello")

	next := specs.Copy(s.get())
	spec, _, _ := specs.PodSpecOf(next)
	spec.Containers[0].Image = newImage
	if errs, _ := specs.Admit(next, s.get(), specs.DefaultMaxPods); len(errs) > 0 { // its template is immutable
		s.refuses(errs[0].Field, "set", "image", s.ref, "app="+newImage)
		return
	}
	s.prints(" image updated\n", "set", "image", s.ref, "app="+newImage)
	equal(s, "the image", s.image(), newImage)
	s.contains(s.diff(samplePath(s.kind)), "\n# "+specs.Ref(next)+": ")
}

func (s *sample) checkWriting() {
	file := samplePath(s.kind)
	s.prints(specs.Ref(s.get())+" unchanged\n", "apply", "-f", file)
	equal(s, "the diff with its own manifest", s.berth("diff", "-f", file), "")
	s.berth("label", s.ref, "tier=front")
	s.berth("annotate", s.ref, "example.com/team=shop")
	equal(s, "the label and the annotation", s.get().GetLabels()["tier"]+" "+s.get().GetAnnotations()["example.com/team"], "front shop")

	s.prints(`"sample" deleted`, "delete", "-f", file, "--timeout=5m")
	settle()
	s.refuses("not found", "get", s.ref)
	equal(s, "what is left", s.berth("get", "all", "-o", "name"), "")
	s.contains(s.diff(file), "+kind: "+s.kind.Kind+"\n")

	// A workload whose pods are meant to end may not be done, since nothing ends on the fake runtime.
	_, _, err := s.try("apply", "-f", file, "--wait", "--timeout=5m")
	spec, _, runs := specs.PodSpecOf(s.get())
	if !runs || spec.RestartPolicy == corev1.RestartPolicyAlways {
		must(s.t, err)
		equal(s, "whether pods are ready after --wait", workload.CountPods(s.pods()).Ready > 0, runs)
	} else if !errors.Is(err, progress.ErrTimedOut) {
		must(s.t, err)
	}
}

func (s *sample) checkStatus() {
	output := s.berth("status", "--exit-code")
	_, rows, _ := strings.Cut(output, "IMAGES\n")
	equal(s, "the rows in status", strings.Count(rows, "\n"), 1) // what it owns has no row
	s.contains(human.OneLine(rows), fmt.Sprintf("%s/sample %d/", cmp.Or(s.kind.ShortName, s.kind.Singular()), len(s.pods())))
	s.prints(s.pods()[0].Name, "top")

	s.node.Runtime.Do(func(w *agenttest.World) { w.Images[oldImage] = pod.Image{Name: oldImage, Digest: "sha256:0123"} })
	reported := strings.Contains(s.berth("status"), "  "+s.ref+": runs an older build of "+oldImage)
	equal(s, "whether status reports an older build", reported, !workload.BelongsToJob(s.pods()[0]))
}

func (s *sample) checkMetrics() {
	handler := metrics.Handler(metrics.Node{
		Store: s.node.Store, Problems: s.node.API.Problems, DiskUse: func() (float64, error) { return 0, nil },
	})
	response := httptest.NewRecorder()
	handler.ServeHTTP(response, httptest.NewRequest("GET", "/metrics", nil))
	equal(s, "the answer to a scrape", response.Code, http.StatusOK)
	series := response.Body.String()
	label := s.kind.Singular()
	if s.kind == specs.Jobs { // Prometheus has a label "job" of its own
		label = "job_name"
	}
	s.contains(series, label+`="sample"`)

	declared := specs.MetricsOf(s.get())
	equal(s, "whether it declares gauges", len(declared.Gauges) > 0, s.kind.HasPodTemplate())
	for name, value := range declared.Gauges {
		pattern := fmt.Sprintf(`(?m)^%s%s\{.*%s="sample".*\} %s$`, declared.Prefix, name, label, regexp.QuoteMeta(fmt.Sprint(float64(value))))
		equal(s, "whether a series matches "+pattern, regexp.MustCompile(pattern).MatchString(series), true)
	}
}

func (s *sample) checkImageProtection() {
	if s.kind.IsScalable() { // so that no pod protects the image
		s.berth("scale", s.ref, "--replicas=0")
		settle()
	}
	s.refuses("it is in use", "image", "rm", oldImage)
	if s.kind.HasRollouts() {
		s.berth("image", "pull", newImage)
		s.berth("set", "image", s.ref, "app="+newImage)
		settle()
		s.refuses("it is in use", "image", "rm", newImage)
		s.refuses("it is in use", "image", "rm", oldImage) // an undo needs it
	}
	s.berth("delete", s.ref, "--timeout=5m")
	settle()
	s.prints(oldImage+" removed\n", "image", "rm", oldImage)
}

// optIn sets an annotation, and reports whether the kind supports it. If not, it expects a warning.
func (s *sample) optIn(annotation string) bool {
	s.berth("annotate", s.ref, annotation+"=true")
	settle()

	// A pod is warned of only when it is created, so a copy is applied.
	copied := s.get()
	copied.SetName("copy")
	text, _, err := export.Manifest(copied)
	must(s.t, err)
	_, warnings, err := s.try("apply", "--dry-run=server", "-f", s.file(string(text)))
	must(s.t, err)
	supported := s.kind.Supports(annotation)
	equal(s, "whether it warns that "+annotation+" has no effect", strings.Contains(warnings, annotation+" has no effect"), !supported)
	return supported
}

func (s *sample) checkConfigHash() {
	supported := s.optIn(specs.RollOnConfigAnnotation)
	hashOf := func(pod *corev1.Pod) string { return pod.Annotations[specs.ConfigHashAnnotation] }
	before := hashOf(s.pods()[0])
	s.berth("create", "configmap", "settings", "--from-literal=MODE=edge")
	settle()
	for _, pod := range s.pods() {
		equal(s, "whether a pod has a new config hash", hashOf(pod) != before, supported)
	}
	equal(s, "whether an export has the hash", strings.Contains(s.berth("export"), specs.ConfigHashAnnotation), false)
}

// failPulls makes the registry refuse every image, or serve them all again.
func (s *sample) failPulls(failure error) {
	s.node.Runtime.Do(func(w *agenttest.World) {
		w.Registry = func(context.Context, string, registry.Keyring) error { return failure }
	})
}

func (s *sample) checkPullFirst() {
	supported := s.optIn(specs.PullFirstAnnotation)
	if !supported {
		return
	}
	s.failPulls(errors.New("the registry is down"))
	s.berth("set", "image", s.ref, "app="+newImage)
	settle()
	equal(s, "the pods' images while the pull fails", s.podImages(), oldImage)
	s.prints("the registry is down", "status")
	s.failPulls(nil)
	time.Sleep(10 * time.Minute) // longer than any back-off
	equal(s, "the pods' images after the pull", s.podImages(), newImage)
}

func (s *sample) checkAutoRollback() {
	supported := s.optIn(specs.AutoRollbackAnnotation)
	if !supported {
		return
	}
	s.failPulls(errors.New("the registry is down"))
	s.berth("set", "image", s.ref, "app="+newImage)
	s.refuses("Rolled back to revision 1", "rollout", "status", s.ref, "--timeout=1h")
	settle()
	equal(s, "the template's image", s.image(), oldImage)
	equal(s, "the pods' images", s.podImages(), oldImage)
}
