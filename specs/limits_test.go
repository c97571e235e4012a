package specs_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"berth/specs"
)

func TestEachLimitIsNamed(t *testing.T) {
	const values, depth = "one document may have 300000 keys and values", "may be nested 100 deep"
	aliases := "kind: List\na: &a [" + strings.Repeat("{},", 1000) + "]\nitems: [" + strings.Repeat("*a,", 400) + "]"
	for name, test := range map[string]struct{ text, want string }{
		"a flow list":        {"items: [" + strings.Repeat("a,", 900_000) + "]", values},
		"a block list":       {"items:\n" + strings.Repeat("- a\n", 310_000), values},
		"a JSON list":        {`{"items": [` + strings.Repeat("{},", 300_000) + "{}]}", values},
		"aliases of nothing": {aliases, values},
		"empty documents":    {strings.Repeat("---\n", 500_001), "and one apply or request 500000"},
		"deep YAML":          {strings.Repeat("- ", 101) + "a", depth},
		"deeper YAML":        {strings.Repeat("[", 20_000), depth},
		"deep JSON":          {strings.Repeat("[", 101) + strings.Repeat("]", 101), depth},
		"objects":            {strings.Repeat(`{"apiVersion": "v1", "kind": "Node"}`, 10_001), "may have 10000 objects"},
		"problems":           {strings.Repeat("1 ", 5000), "only the first 1000 are listed"},
		"escapes":            {asJSON(web)[:1] + `"a": "` + strings.Repeat("<", 1<<20) + `",` + asJSON(web)[1:], "3 MiB"},
	} {
		r := read(test.text)
		if got := fmt.Sprint(r.Err()); !strings.Contains(got, test.want) || len(r.Problems) > specs.MaxProblems+1 {
			t.Errorf("%s: got %.200q, want %q", name, got, test.want)
		}
	}
}

func TestTextIsOneValueWhateverItHolds(t *testing.T) {
	const head = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata:\n  text: "
	row := strings.Repeat("1,", 500_000)
	for _, text := range []string{"|\n    [" + row, `"[` + row + `"`, "'it''s [" + row + "'", "a\n    [" + row} {
		if got := readOne(t, head+text).Object.(*corev1.ConfigMap).Data["text"]; !strings.HasSuffix(got, row) {
			t.Errorf("%.20q was read as %.20q", text, got)
		}
	}
}

func TestAProblemQuotesOnlyPartOfALongValue(t *testing.T) {
	got := fmt.Sprint(read(webWith("name: web", "name: "+strings.Repeat("X", 100_000))).Err())
	if len(got) > 10_000 || !strings.Contains(got, "must be no more than 253") {
		t.Errorf("got %d bytes: %.200q", len(got), got)
	}
}

func TestAWorkloadsPodsMustFitTogether(t *testing.T) {
	sized := func(replicas int32, bytes int) specs.Object {
		d := readOne(t, webWith("grüße", strings.Repeat("x", bytes))).Object.(*appsv1.Deployment)
		d.Spec.Replicas = &replicas
		return d
	}
	for name, test := range map[string]struct {
		next, old specs.Object
		refused   bool
	}{
		"many of a usual size":     {sized(1000, 20_000), nil, false},
		"many large ones":          {sized(1000, 40_000), nil, true},
		"scaled up":                {sized(1000, 40_000), sized(1, 40_000), true},
		"edited at the limit":      {sized(32, 1<<20+100), sized(32, 1<<20-2000), false},
		"shrunk from an older one": {sized(999, 100_000), sized(1000, 100_000), false},
	} {
		equal(t, name, len(specs.CheckSize(test.next, test.old, specs.DefaultMaxPods)) > 0, test.refused)
	}
}

func TestProtobufIsCountedBeforeItIsDecoded(t *testing.T) {
	check := func(spec corev1.PodSpec, replace ...string) error {
		message, err := (&corev1.Pod{Spec: spec}).Marshal()
		must(t, err)
		return specs.CheckProtobuf([]byte(strings.NewReplacer(replace...).Replace(string(message))), &corev1.Pod{})
	}
	must(t, check(corev1.PodSpec{Containers: []corev1.Container{{Args: []string{strings.Repeat("\x12\x00", 1<<20)}}}}))
	if err := check(corev1.PodSpec{Containers: make([]corev1.Container, 60_001)}); !errors.Is(err, specs.ErrTooLarge) {
		t.Errorf("empty containers: got %v", err)
	}
	limited := readOne(t, pod("resources: {limits: {cpu: 123456789}}")).Object.(*corev1.Pod).Spec
	must(t, check(limited))
	if check(limited, "123456789", "1e9999999") == nil {
		t.Error("a quantity that takes hours to read has passed")
	}
}

func TestAJSONPatchHasFewOperations(t *testing.T) {
	const operation = `{"op": "test", "path": "/kind", "value": "Deployment"}`
	for n, want := range map[int]bool{1000: false, 1001: true} {
		patch := "[" + strings.Repeat(operation+",", n-1) + operation + "]"
		_, err := specs.Patch(readOne(t, web).Object, types.JSONPatchType, []byte(patch))
		equal(t, fmt.Sprint(n, " are too many"), errors.Is(err, specs.ErrTooLarge), want)
	}
}

func TestAVeryLongListIsReplacedWhole(t *testing.T) {
	withEnv := func(n int) string {
		var env strings.Builder
		for i := range n {
			fmt.Fprintf(&env, "{name: V%d},", i)
		}
		return webWith("        args:", "        env: ["+env.String()+"]\n        args:")
	}
	for n, want := range map[int]int{10: 11, 501: 501} {
		live := applied(t, nil, withEnv(n))
		container := &live.Spec.Template.Spec.Containers[0]
		container.Env = append(container.Env, corev1.EnvVar{Name: "BY_HAND"})
		merged := applied(t, live, withEnv(n)).Spec.Template.Spec.Containers[0]
		equal(t, fmt.Sprint("variables after ", n), len(merged.Env), want)
	}
}

// Each container gives a variable twice, so apply replaces each one's list whole.
func BenchmarkMergeOfManyAmbiguousLists(b *testing.B) {
	var containers []string
	for i := range 200 {
		containers = append(containers, fmt.Sprintf("{name: c%d, image: v1, env: [{name: A}, {name: A}]}", i))
	}
	manifest := read("{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [" + strings.Join(containers, ", ") + "]}}").Manifests[0]
	current, err := specs.Merge(nil, manifest)
	for err == nil && b.Loop() {
		_, err = specs.Merge(current, manifest)
	}
	if err != nil {
		b.Fatal(err)
	}
}
