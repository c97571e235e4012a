package specs_test

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
	appsv1 "k8s.io/api/apps/v1"
	"sigs.k8s.io/yaml"

	"berth/specs"
)

const web = `apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
      - name: app
        image: nginx:1.27
        args:
        - |
          grüße
          ---
`

func read(text string) *specs.Reader {
	var r specs.Reader
	r.Read("in", strings.NewReader(text))
	return &r
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func readOne(t *testing.T, text string) specs.Manifest {
	t.Helper()
	r := read(text)
	must(t, r.Err())
	if len(r.Manifests) != 1 {
		t.Fatalf("read %d manifests", len(r.Manifests))
	}
	return r.Manifests[0]
}

// webWith is the Deployment with each old text replaced by the new one after it.
func webWith(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(web) }

func asJSON(text string) string {
	data, err := yaml.YAMLToJSON([]byte(text))
	if err != nil {
		panic(err)
	}
	return string(data)
}

func names(r *specs.Reader) (all []string) {
	for _, m := range r.Manifests {
		all = append(all, m.Object.GetName())
	}
	return all
}

func lines(problems specs.Problems) (all []string) {
	for _, p := range problems {
		all = append(all, p.String())
	}
	return all
}

func savedForms() map[string]string {
	utf16 := func(order unicode.Endianness, text string) string {
		encoded, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(text)
		return encoded
	}
	crlf := strings.ReplaceAll(web, "\n", "\r\n")
	return map[string]string{
		"CRLF":                  "---\r\n" + crlf + "---\r\n",
		"BOM":                   "\uFEFF" + web,
		"BOM before JSON":       "\uFEFF" + asJSON(web),
		"BOM after a separator": "# first\r\n---\r\n\uFEFF# second\r\n" + web,
		"the same before JSON":  "---\n\uFEFF" + asJSON(web),
		"joined files with BOM": "# first\n\uFEFF---\n" + web,
		"PowerShell's UTF-16":   utf16(unicode.LittleEndian, crlf),
		"big-endian UTF-16":     utf16(unicode.BigEndian, web),
		"JSON with tabs":        strings.ReplaceAll(asJSON(web), ",", ",\n\t"),
		"JSON escapes":          strings.NewReplacer("apps/v1", `apps\/v1`, "ü", `\u00fc`).Replace(asJSON(web)),
		"helm template":         "---\n# Source: chart/empty.yaml\n---   # a comment\n" + web + "\n---\n\n---\nnull\n",
		"directive and end":     "%YAML 1.2\n---\n" + web + "...\n",
		"after the separator":   "--- " + asJSON(web),
		"List":                  `{"apiVersion": "v1", "kind": "List", "items": [` + asJSON(web) + `]}`,
		"typed list":            `{"apiVersion": "apps/v1", "kind": "DeploymentList", "items": [` + asJSON(web[strings.Index(web, "metadata"):]) + `]}`,
		"anchors":               webWith("matchLabels: {", "matchLabels: &labels {", "labels: {app: web}", "labels: {<<: *labels, app: web}"),
		"a label given twice":   webWith("labels: {app: web}", "labels: {app: web, app: web}"),
		"kubectl get": webWith("  name: web\n", `  name: web
  namespace: default
  uid: 59c43d33
  resourceVersion: "498"
  generation: 7
  creationTimestamp: "2026-01-01T00:00:00Z"
  managedFields: [{manager: kubectl, fieldsV1: {"f:spec": {}}}]
  annotations: {deployment.kubernetes.io/revision: "4", kubectl.kubernetes.io/last-applied-configuration: "{}"}
status: {replicas: 9, fieldFromTheFuture: 1}
`),
	}
}

func TestEncodingsAndFormatsReadTheSame(t *testing.T) {
	want := readOne(t, web)
	equal(t, "the argument", want.Object.(*appsv1.Deployment).Spec.Template.Spec.Containers[0].Args, []string{"grüße\n---\n"})
	for name, text := range savedForms() {
		t.Run(name, func(t *testing.T) {
			got := readOne(t, text)
			equal(t, "object", got.Object, want.Object)
			equal(t, "JSON", asJSON(strings.ReplaceAll(string(got.JSON), `\/`, "/")), asJSON(string(want.JSON)))
		})
	}
}

func TestWholeNumbersMayHaveAPoint(t *testing.T) {
	text := strings.Replace(asJSON(web), `"spec":{`, `"spec":{"replicas":3.0,`, 1)
	equal(t, "replicas", *applied(t, applied(t, nil, text), text).Spec.Replicas, 3)
}

func TestSeveralDocuments(t *testing.T) {
	other := webWith("name: web", "name: other")
	for _, text := range []string{web + "---\n" + other, asJSON(web) + asJSON(other), asJSON(web) + "\n---\n" + asJSON(other)} {
		equal(t, text, names(read(text)), []string{"web", "other"})
	}
	equal(t, "warnings", lines(read(web+"---\n"+web).Warnings), []string{`in: Deployment "web": also given earlier, in in; the later one counts`})
}

func TestFolders(t *testing.T) {
	folder := t.TempDir()
	for path, text := range map[string]string{
		"b.yml": webWith("name: web", "name: b"), "a.JSON": asJSON(webWith("name: web", "name: a")), "sub/c.yaml": webWith("name: web", "name: c"),
		"kustomization.yaml": "resources: []", "sub/Kustomization.yml": "a: b", "README.md": "# no", "._b.yml": "\x00", ".git/x.yaml": "x",
	} {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(folder, path)), 0o700))
		must(t, os.WriteFile(filepath.Join(folder, path), []byte(text), 0o600))
	}
	for recursive, want := range map[bool][]string{false: {"a", "b"}, true: {"a", "b", "c"}} {
		r := specs.Reader{Recursive: recursive}
		r.ReadPath(folder)
		must(t, r.Err())
		equal(t, fmt.Sprint("recursive ", recursive), names(&r), want)
	}
}

func TestAFolderThatLinksToItselfIsNotReadWithoutEnd(t *testing.T) {
	folder := t.TempDir()
	for _, name := range []string{"a.yaml", "b.yaml"} {
		must(t, os.Symlink(".", filepath.Join(folder, name)))
	}
	var r specs.Reader
	r.ReadPath(folder)
	equal(t, "problems", len(r.Problems), specs.MaxProblems+1)
	equal(t, "the first", r.Problems[0].Message, "too many levels of symbolic links")
}

func TestEveryProblemIsReportedWithItsLocation(t *testing.T) {
	r := specs.Reader{Namespace: "mine"}
	r.ReadPath("testdata/problems.yaml")
	r.ReadPath("testdata/absent.yaml")
	golden(t, "testdata/problems.txt", r.Err().Error()+"\n")
	equal(t, "manifests without a problem", names(&r), []string{"fine"})
}

func TestUnreadableText(t *testing.T) {
	for text, want := range map[string]string{
		"# one\n# caf\xe9\n" + web:                         "in: line 2: this is not UTF-8 text; save the file as UTF-8",
		"a\x00:\x00":                                       "in: line 1: this is not UTF-8 text; save the file as UTF-8",
		web + web:                                          `in: line 21: "metadata" was already given on line 3; remove one, or put --- between two objects`,
		"{\"kind\": 1,\n\"kind\": 2}":                      `in: line 2: "kind" was already given on line 1; remove one, or put --- between two objects`,
		asJSON(web) + "\n{\"kind\": \n":                    "in: line 2: did not find expected <document start>",
		webWith("  name: web", "\tname: web"):              "in: line 4: found character that cannot start any token (YAML is indented with spaces, not tabs)",
		webWith("kind: ", "kind:\u00a0"):                   "(there is a non-breaking space here)",
		"---\n" + webWith("        image", "       image"): "in: line 15: did not find expected key, while parsing a block mapping that begins on line 13",
		"just words":                                       "in: line 1: this is not a manifest: expected a map with apiVersion and kind",
		"a: &a [*a]":                                       "in: line 1: too large",
		"a: {{ .Values.a }}\n  b: c":                       `apply the output of "helm template"`,
		"kind: \"\\e[2J\"\napiVersion: v1":                 `in: line 1: \x1b[2J: kind`,
	} {
		if got := fmt.Sprint(read(text).Err()); !strings.Contains(got, want) {
			t.Errorf("%.30q: got %q, want %q", text, got, want)
		}
	}
}

func TestLimits(t *testing.T) {
	bomb := "a0: &a0 [xxxxxxxx, xxxxxxxx]\n"
	for i := 1; i < 40; i++ {
		bomb += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i, i-1)
	}
	sized := func(n int) string { return webWith("grüße", strings.Repeat("x", n)) }
	aliased := webWith("- |\n          grüße\n          ---", "- &big "+strings.Repeat("x", 1<<20)+"\n        - *big")
	for name, text := range map[string]string{
		"aliases":                  web + bomb,
		"aliases in a list":        "kind: List\nitems: []\n" + bomb,
		"one object":               sized(3 << 20),
		"one object, as JSON":      asJSON(sized(3 << 20)),
		"entries":                  pod("args: [" + strings.Repeat("a,", 20_000) + "]"),
		"one apply":                strings.Repeat("#", 32<<20) + "\n" + web,
		"one apply, once expanded": strings.Repeat(aliased+"---\n", 17),
	} {
		if got := fmt.Sprint(read(text).Err()); !strings.Contains(got, "too large") {
			t.Errorf("%s: got %.200q", name, got)
		}
	}
	readOne(t, sized(3<<20-1000))
}

func TestTheExamplesAreClean(t *testing.T) {
	var r specs.Reader
	r.ReadPath("examples")
	must(t, r.Err())
	equal(t, "warnings", lines(r.Warnings), nil)
	if len(r.Manifests) < 2 {
		t.Errorf("read %d examples", len(r.Manifests))
	}
}

func FuzzRead(f *testing.F) {
	for _, text := range savedForms() {
		f.Add(text)
	}
	for _, path := range []string{"testdata/problems.yaml", "testdata/from-a-cluster.yaml", "examples/single-writer.yaml"} {
		text, _ := os.ReadFile(path)
		f.Add(string(text))
	}
	for _, line := range validationCases(f) {
		f.Add(manifestFor(line))
	}
	for _, text := range invalidSecrets() {
		f.Add(text[:min(len(text), 200)])
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, m := range read(text).Manifests {
			// What was accepted must be accepted again, by the agent, and then apply cleanly onto itself.
			stored, err := specs.Merge(nil, readOne(t, string(m.JSON)))
			must(t, err)
			errs, _ := specs.Admit(stored, nil, math.MaxInt32)
			must(t, errs.ToAggregate())
			specs.Row(stored, time.Time{})
			again, err := specs.Merge(stored, m)
			must(t, err)
			errs, _ = specs.Admit(again, stored, math.MaxInt32)
			must(t, errs.ToAggregate())
		}
	})
}
