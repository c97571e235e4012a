package inputs_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"berth/agent/inputs"
	"berth/specs"
)

const objects = `
{apiVersion: v1, kind: ConfigMap, metadata: {name: c}, data: {a: one, b: $(a)}, binaryData: {bin: AAE=}}
---
{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {a: hunter, long: "hunter\"2\n"}}
---
{apiVersion: v1, kind: Secret, metadata: {name: nul}, stringData: {a: "hunter\0"}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: absent, namespace: other}}
---
`

// source is a pod with the given members in its container, and perhaps a volume.
func source(t *testing.T, container, volume string) inputs.Source {
	t.Helper()
	var r specs.Reader
	r.Read("in", strings.NewReader(objects+`{apiVersion: v1, kind: Pod, metadata: {name: p, labels: {app: web, b: c}, annotations: {note: "x\ny"}},
		spec: {containers: [{name: a, image: a, `+container+`}], volumes: [{name: v, `+volume+`}]}}`))
	if r.Err() != nil {
		t.Fatal(r.Err())
	}
	stored := map[specs.Key]specs.Object{}
	for _, m := range r.Manifests {
		stored[specs.KeyOf(m.Object)] = m.Object
	}
	return inputs.Source{
		Pod: stored[specs.Pods.Key("default", "p")].(*corev1.Pod), PodIP: "10.0.0.2", HostIP: "192.0.2.1",
		Host: inputs.Host{Name: "node", Capacity: corev1.ResourceList{"cpu": resource.MustParse("4"), "memory": resource.MustParse("1Gi")}},
		Get:  func(key specs.Key) (specs.Record, bool) { return specs.Record{Object: stored[key]}, stored[key] != nil },
	}
}

func environment(t *testing.T, container string) (*inputs.Environment, error) {
	t.Helper()
	from, env := source(t, container, ""), &inputs.Environment{}
	return env, from.Environment(&from.Pod.Spec.Containers[0], env)
}

func equal(t *testing.T, what, got, want string) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%.200s (-want +got):\n%s", what, diff)
	}
}

func from(sources ...string) string {
	for i, source := range sources {
		sources[i] = fmt.Sprintf("{name: %c, valueFrom: {%s}}", 'A'+i, source)
	}
	return "env: [" + strings.Join(sources, ", ") + "]"
}

func field(path string) string { return `fieldRef: {fieldPath: "` + path + `"}` }

func amount(name, divisor string) string {
	return "resourceFieldRef: {resource: " + name + ", divisor: " + divisor + "}"
}

func TestVariables(t *testing.T) {
	doubling := "{name: V0, value: xx}"
	for i := range 60 {
		doubling += fmt.Sprintf(", {name: V%d, value: $(V%d)$(V%[2]d)}", i+1, i)
	}
	for _, c := range [][2]string{
		{"envFrom: [{configMapRef: {name: c}}]", "a=one b=$(a)"},
		{"envFrom: [{configMapRef: {name: c}, prefix: P_}], env: [{name: P_a, value: $(P_a)+$(Z)}, {name: Z, value: z}]", "P_b=$(a) P_a=one+$(Z) Z=z"},
		{"envFrom: [{secretRef: {name: absent, optional: true}}]", ""},
		{"envFrom: [{configMapRef: {name: absent}}]", `configmap "absent" not found`},
		{from("secretKeyRef: {name: s, key: a}", "configMapKeyRef: {name: c, key: z, optional: true}", "secretKeyRef: {name: z, key: z, optional: true}"), "A=hunter"},
		{from("secretKeyRef: {name: s, key: z}"), "couldn't find key z in Secret default/s"},
		{from("configMapKeyRef: {name: c, key: bin}"), "couldn't find key bin in ConfigMap default/c"},
		{from("secretKeyRef: {name: z, key: z}"), `secret "z" not found`},
		{from("secretKeyRef: {name: nul, key: a}"), "the value of the variable A contains a NUL byte; mount it as a file"},
		{from(field("metadata.name"), field("metadata.namespace"), field("metadata.labels['app']"), field("metadata.annotations['z']")), "A=p B=default C=web D="},
		{from(field("spec.nodeName"), field("spec.serviceAccountName"), field("status.podIP"), field("status.hostIPs")), "A=node B=default C=10.0.0.2 D=192.0.2.1"},
		{from(amount("limits.cpu", "0"), amount("limits.memory", "1Mi"), amount("requests.cpu", "1m")), "A=4 B=1024 C=0"},
		{"resources: {limits: {cpu: 250m, memory: 100M}}, " + from(amount("limits.cpu", "0"), amount("requests.cpu", "1m"), amount("limits.memory", "1Mi")), "A=1 B=250 C=96"},
		{"env: [" + doubling + "]", "the variables are too large for a process; mount large values as files"},
	} {
		env, err := environment(t, c[0])
		got := strings.Join(env.List(), " ")
		if err != nil {
			got = err.Error()
		}
		equal(t, c[0], got, c[1])
	}
}

func TestExpansion(t *testing.T) {
	c := source(t, "env: [{name: A, value: a}, {name: C, valueFrom: {configMapKeyRef: {name: c, key: a}}}]", "").Pod.Spec.Containers[0]
	env := inputs.Literals(&c)
	equal(t, "words", strings.Join(env.ExpandAll(strings.Fields("$(A)$(A) $$(A) $$$(A) $A ${A} $(B) $() $(A $(B$$ $($(A)) $ [$(C)]")), " "),
		"aa $(A) $a $A ${A} $(B) $() $(A $(B$ $($(A)) $ []")
	for expression, want := range map[string]string{"logs/$(A)": "logs/a<nil>", "$$(B)": "$(B)<nil>", "$(B)": "missing value for B", "x/$(C)": "missing value for C"} {
		path, err := env.ExpandPath(expression)
		equal(t, expression, path+fmt.Sprint(err), want)
	}
}

func TestSecretsAreRedacted(t *testing.T) {
	env, err := environment(t, "envFrom: [{configMapRef: {name: c}, prefix: C}, {secretRef: {name: s}}]")
	if err != nil {
		t.Fatal(err)
	}
	equal(t, "message", env.Redact(fmt.Sprintf("%s, %q, %s", env.Expand("$(Ca) $(a)"), env.Expand("$(long)"), env.Expand("$(long)"))),
		"one [secret], \"[secret]\\n\", [secret]\n")
}

func TestFiles(t *testing.T) {
	file := func(data string, mode int) string { return fmt.Sprintf("%q %o", data, mode) }
	for volume, want := range map[string]map[string]string{
		"configMap: {name: c}": {"a": file("one", 0o644), "b": file("$(a)", 0o644), "bin": file("\x00\x01", 0o644)},
		"secret: {secretName: s, defaultMode: 0400, optional: true, items: [{key: a, path: ./x//y}, {key: a, path: z, mode: 0}, {key: z, path: w}]}": {
			"x/y": file("hunter", 0o400), "z": file("hunter", 0),
		},
		"projected: {sources: [{secret: {name: nul}}, {configMap: {name: c, items: [{key: a, path: a}]}}, {secret: {name: z, optional: true}}]}": {"a": file("one", 0o644)},
		"downwardAPI: {items: [{path: l, " + field("metadata.labels") + "}, {path: a, " + field("metadata.annotations") + "}]}": {
			"l": file("app=\"web\"\nb=\"c\"", 0o644), "a": file(`note="x\ny"`, 0o644),
		},
		"configMap: {name: c, items: [{key: z, path: z}]}": {"error": `configmap "c": the volume references non-existent config key: z`},
		"secret: {secretName: z}":                          {"error": `secret "z" not found`},
	} {
		from, got := source(t, "", volume), map[string]string{}
		files, err := from.Files(specs.Projected(from.Pod.Spec.Volumes[0]))
		if err != nil {
			got["error"] = err.Error()
		}
		for name, f := range files {
			got[name] = file(string(f.Data), int(f.Mode))
		}
		equal(t, volume, fmt.Sprint(got), fmt.Sprint(want))
	}
}
