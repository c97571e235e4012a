package specs_test

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/yaml"

	"berth/specs"
)

var update = flag.Bool("update", false, "rewrite the expected output in testdata")

func golden(t *testing.T, path, got string) {
	t.Helper()
	if *update {
		must(t, os.WriteFile(path, []byte(got), 0o644))
	}
	want, err := os.ReadFile(path)
	must(t, err)
	equal(t, path, got, string(want))
}

func pod(container string, more ...string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{name: a, image: a, %s}], %s}}",
		container, strings.Join(more, ", "))
}

func TestDefaults(t *testing.T) {
	r := read(webWith("args:", "readinessProbe: {httpGet: {port: 80}}\n        ports: [{containerPort: 80}]\n        args:") + `---
apiVersion: v1
kind: ReplicationController
metadata: {name: old}
spec: {template: {metadata: {labels: {a: b}}, spec: {containers: [{name: a, image: a}]}}}
---
` + pod("ports: [{containerPort: 80}]", "hostNetwork: true", "volumes: [{name: v, hostPath: {path: /v}}]"))
	must(t, r.Err())
	var all []string
	for _, m := range r.Manifests {
		text, err := yaml.Marshal(m.Object)
		must(t, err)
		all = append(all, string(text))
	}
	golden(t, "testdata/defaults.txt", strings.Join(all, "---\n"))

	digest := "@sha256:" + strings.Repeat("a", 64)
	for image, want := range map[string]corev1.PullPolicy{
		"a": "Always", "a:latest": "Always", "host:5000/a": "Always", "a:latest" + digest: "Always",
		"a:v1": "IfNotPresent", "a" + digest: "IfNotPresent", "Invalid": "IfNotPresent",
	} {
		spec, _, _ := specs.PodSpecOf(readOne(t, webWith("nginx:1.27", image)).Object)
		equal(t, image, spec.Containers[0].ImagePullPolicy, want)
	}
}

func TestSkippedKindsCauseWarnings(t *testing.T) {
	r := specs.Reader{SkipUnsupported: true}
	r.ReadPath("testdata/from-a-cluster.yaml")
	r.Read("in", strings.NewReader(`
{apiVersion: rbac.authorization.k8s.io/v1beta1, kind: Role, metadata: {name: r}}
---
{apiVersion: extensions/v1beta1, kind: Ingress, metadata: {name: i}}
---
{apiVersion: traefik.io/v1alpha1, kind: IngressRoute, metadata: {name: c}}
---
{apiVersion: apps.kruise.io/v1alpha1, kind: BroadcastJob, metadata: {name: j}}`))
	must(t, r.Err())
	equal(t, "warnings", lines(r.Warnings), []string{
		`in: Role "r": skipped: nothing will come of it; berth stores it only as rbac.authorization.k8s.io/v1`,
		`in: Ingress "i": skipped: no traffic will be routed by this version; use networking.k8s.io/v1`,
		`in: IngressRoute "c": skipped: no controller here acts on it, so what it asks for will not happen`,
		`in: BroadcastJob "j": skipped: berth does not run this kind of workload`,
	})
}

// If this fails, an upgrade would roll every workload. Fix the code, never these values.
func TestTheTemplateHashNeverChanges(t *testing.T) {
	hash := func(text string, collisions int32) string {
		return specs.TemplateHash(&readOne(t, text).Object.(*appsv1.Deployment).Spec.Template, collisions)
	}
	example, err := os.ReadFile("examples/single-writer.yaml")
	must(t, err)
	rich := &corev1.PodTemplateSpec{Spec: corev1.PodSpec{
		Volumes:         []corev1.Volume{{VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}},
		SecurityContext: &corev1.PodSecurityContext{RunAsUser: new(int64(0))},
		Overhead:        corev1.ResourceList{"memory": resource.MustParse("1024Mi")},
	}}
	equal(t, "hashes", []string{hash(web, 0), hash(web, 1), hash(string(example), 0), specs.TemplateHash(rich, 0)}, []string{"xlfmdzph9z", "lsfd46pw5j", "8stvbtwv2v", "dg5l8qlhcw"})
	token := "volumes: [{name: kube-api-access-x, projected: {sources: [{serviceAccountToken: {path: token}}]}}]\n      containers:"
	equal(t, "with a cluster's token volume", hash(webWith("containers:", token), 0), "t6kt6l6nzq")
	equal(t, "with empty fields and defaults spelt out", hash(webWith("args:", "env: []\n        imagePullPolicy: IfNotPresent\n        args:"), 0), hash(web, 0))
}

// applied returns what is stored after a manifest has been applied to current.
func applied(t *testing.T, current specs.Object, text string) *appsv1.Deployment {
	t.Helper()
	next, err := specs.Merge(current, readOne(t, text))
	must(t, err)
	errs, _ := specs.Admit(next, current, 10)
	must(t, errs.ToAggregate())
	return next.(*appsv1.Deployment)
}

func TestApplyMergesThreeWays(t *testing.T) {
	d := applied(t, nil, webWith("spec:\n  selector", "spec:\n  minReadySeconds: 5\n  selector", "args:", "env: [{name: A}, {name: B}]\n        args:"))
	d.Spec.Replicas, d.Labels = new(int32(4)), map[string]string{"by": "hand"}
	d = applied(t, d, webWith("spec:\n  selector", "spec:\n  strategy: {type: Recreate}\n  selector", "args:", "env: [{name: B}]\n        args:"))

	equal(t, "what neither manifest names", fmt.Sprint(*d.Spec.Replicas, d.Labels), "4 map[by:hand]")
	equal(t, "what only the first named", d.Spec.MinReadySeconds, 0)
	equal(t, "env", d.Spec.Template.Spec.Containers[0].Env, []corev1.EnvVar{{Name: "B"}})
	equal(t, "strategy", d.Spec.Strategy, appsv1.DeploymentStrategy{Type: "Recreate"})
	equal(t, "generation", d.Generation, 2)
}

// Lists merge by a key that need not be unique, which makes kubectl lose or mix up such entries.
func TestApplyKeepsEntriesThatShareAMergeKey(t *testing.T) {
	entries := map[string][]string{
		"ports": {"{containerPort: 53}", "{containerPort: 53, protocol: UDP}", "{containerPort: 80}"},
		"env":   {"{name: A, value: a}", "{name: A, value: b}", "{name: B}"},
	}
	orders := [][]int{{0}, {1}, {0, 1}, {1, 0}, {0, 2}, {0, 2, 1}, {1, 2, 0}, {2, 0, 1}, {0, 1, 2}}
	for list, entry := range entries {
		manifest := func(order []int) string {
			var chosen []string
			for _, i := range order {
				chosen = append(chosen, entry[i])
			}
			return webWith("args:", list+": ["+strings.Join(chosen, ", ")+"]\n        args:")
		}
		for _, from := range orders {
			for _, to := range orders {
				got := applied(t, applied(t, nil, manifest(from)), manifest(to))
				equal(t, fmt.Sprint(list, from, to), got.Spec, readOne(t, manifest(to)).Object.(*appsv1.Deployment).Spec)
			}
		}
	}
}

func TestApplyWithAPullSecretThatHasNoName(t *testing.T) {
	lists := []string{"[]", "[{}]", `[{name: ""}]`, "[{name: a}]", "[{name: a}, {name: null}]"}
	manifest := func(list string) string { return web + "      imagePullSecrets: " + list + "\n" }
	for _, from := range lists {
		for _, to := range lists {
			got, want := applied(t, applied(t, nil, manifest(from)), manifest(to)), readOne(t, manifest(to)).Object.(*appsv1.Deployment)
			equal(t, from+" to "+to, fmt.Sprint(got.Spec.Template.Spec.ImagePullSecrets), fmt.Sprint(want.Spec.Template.Spec.ImagePullSecrets))
		}
	}
}

func TestAPodStoredWithFewerDefaultsCanBeRelabelled(t *testing.T) {
	stored := readOne(t, pod("")).Object.(*corev1.Pod)
	stored.Spec.EnableServiceLinks = nil
	next := stored.DeepCopy()
	next.Labels = map[string]string{"a": "b"}
	errs, _ := specs.Admit(next, stored, 10)
	must(t, errs.ToAggregate())
}
