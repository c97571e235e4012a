package specs_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth/specs"
)

const validationFile = "testdata/validation.txt"

// validationCases returns the lines of the file without the expected output.
func validationCases(t testing.TB) (cases []string) {
	text, err := os.ReadFile(validationFile)
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(text)) {
		if !strings.HasPrefix(line, "\t") {
			cases = append(cases, strings.TrimSuffix(line, "\n"))
		}
	}
	return cases
}

func object(kind, members string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: %s, metadata: {name: x}, %s}", kind, members)
}

func manifestFor(line string) string {
	switch kind, members, _ := strings.Cut(line, " "); {
	case kind == "" || kind == "#":
		return ""
	case kind == "container":
		return pod(members)
	case kind == "Pod":
		return pod("", members)
	case kind == "Service" && !strings.Contains(members, "selector"):
		return object(kind, "spec: {selector: {a: b}, "+members+"}")
	case kind == "NetworkPolicy":
		return strings.Replace(object(kind, "spec: {"+members+"}"), "v1", "networking.k8s.io/v1", 1)
	default:
		return object(kind, "spec: {"+members+"}")
	}
}

func TestValidation(t *testing.T) {
	var got strings.Builder
	for _, line := range validationCases(t) {
		r := read(manifestFor(line))
		got.WriteString(line + "\n")
		for _, p := range r.Problems {
			fmt.Fprintf(&got, "\terror: %s\n", specs.Problem{Field: p.Field, Message: p.Message})
		}
		for _, p := range r.Warnings {
			fmt.Fprintf(&got, "\twarning: %s\n", p.Message)
		}
	}
	golden(t, validationFile, got.String())
}

// wantText checks that got contains want, or is empty if want is.
func wantText(t *testing.T, what, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) || want == "" && got != "" {
		t.Errorf("%s: got %q, want %q", what, got, want)
	}
}

func TestDataAndNames(t *testing.T) {
	big := strings.Repeat("x", 1<<19+1)
	for text, want := range map[string]string{
		object("ConfigMap", "data: {.a-b_c: null}, binaryData: {b: AA==}"):                              "",
		object("ConfigMap", "data: {../a: b}"):                                                          "data[../a]: Invalid",
		object("ConfigMap", "data: {..data: b}"):                                                        "must not start with '..'",
		object("ConfigMap", "data: {a: b}, binaryData: {a: AA==}"):                                      "this key is in data too",
		object("ConfigMap", "data: {a: "+big+", b: "+big+"}"):                                           "at most 1 MiB",
		object("Secret", "type: kubernetes.io/tls, stringData: {tls.crt: ''}"):                          "data[tls.key]: Required",
		object("Secret", "type: kubernetes.io/service-account-token"):                                   "no token will be put in it",
		"{apiVersion: v1, kind: Namespace, metadata: {name: a.b}}":                                      "must not contain dots",
		"{apiVersion: v1, kind: Namespace, metadata: {name: a, namespace: b}}":                          "",
		"{apiVersion: v1, kind: Service, metadata: {name: a.b}, spec: {clusterIP: None}}":               "must not contain dots",
		"{apiVersion: serving.knative.dev/v1, kind: Service, metadata: {name: a}, spec: {traffic: []}}": "skipped",
	} {
		r := read(text)
		wantText(t, text[:min(len(text), 120)], strings.Join(append(lines(r.Problems), lines(r.Warnings)...), "\n"), want)
	}
}

// reapplied applies two manifests in turn, and returns the object and what is wrong with the second.
func reapplied(t *testing.T, first, second string) (stored specs.Object, problems string) {
	t.Helper()
	for _, text := range []string{first, second} {
		next, err := specs.Merge(stored, readOne(t, text))
		must(t, err)
		if errs, _ := specs.Admit(next, stored, 10); len(errs) > 0 {
			problems = errs.ToAggregate().Error()
		}
		if claim, ok := next.(*corev1.PersistentVolumeClaim); ok {
			claim.Status.Phase = corev1.ClaimBound
		}
		stored = next
	}
	return stored, problems
}

func TestImmutableFields(t *testing.T) {
	const (
		claim  = "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: %s}}, storageClassName: %s}"
		volume = "spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, local: {path: %s}}"
	)
	for _, c := range [][4]string{
		{"ConfigMap", "data: {a: b}", "data: {a: c}, immutable: true", ""},
		{"ConfigMap", "data: {a: b}, immutable: true", "data: {a: c}, immutable: true", "field is immutable"},
		{"Secret", "stringData: {a: b}, immutable: true", "data: {a: Yg==}, immutable: true", ""},
		{"Secret", "stringData: {a: b}, immutable: true", "stringData: {a: b}", "field is immutable"},
		{"Secret", "type: a", "type: b", "field is immutable"},
		{"PersistentVolumeClaim", fmt.Sprintf(claim, "1Gi", "a"), fmt.Sprintf(claim, "2Gi", "a"), ""},
		{"PersistentVolumeClaim", fmt.Sprintf(claim, "1Gi", "a"), fmt.Sprintf(claim, "1Gi", "b"), "only the size"},
		{"PersistentVolume", fmt.Sprintf(volume, "/a"), fmt.Sprintf(volume, "/b"), "folder cannot change"},
	} {
		_, problems := reapplied(t, object(c[0], c[1]), object(c[0], c[2]))
		wantText(t, fmt.Sprint(c[:3]), problems, c[3])
	}
}

func TestAKeyDroppedFromStringDataIsRemoved(t *testing.T) {
	secret, _ := reapplied(t, object("Secret", "stringData: {a: old, b: old}"), object("Secret", "data: {a: b2xk}, stringData: {a: new}"))
	equal(t, "data", specs.DataOf(secret), map[string][]byte{"a": []byte("new")})
}

func invalidSecrets() (texts []string) {
	for _, rest := range []string{
		"stringData:\n  p: *hunter2", "stringData:\n  p: !!int hunter2", "stringData:\n  p: {{hunter2}}", "stringData:\n  ~: hunter2",
		"stringData:\n  p: [hunter2]", "stringData:\n  p: {a: hunter2}", "stringData: hunter2", "stringData:\n- p: hunter2",
		"stringData:\n  p: 'hunter2", "stringData:\n  p: hunter2: x", "stringData:\n  p: hunter2\n  p: hunter22", "stringData:\n  a b: hunter2",
		"data:\n  p: hunter2", "data: hunter2", "password: hunter2", "stringdata:\n  p: hunter2",
		"type: kubernetes.io/dockerconfigjson\nstringData:\n  .dockerconfigjson: '{\"auths\": hunter2}'",
		"stringData:\n  p: " + strings.Repeat("hunter2", 150_000),
	} {
		texts = append(texts, "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\n"+rest+"\n")
	}
	return texts
}

func TestASecretsValuesAreNeverQuoted(t *testing.T) {
	_, immutable := reapplied(t, object("Secret", "stringData: {a: hunter2}, immutable: true"), object("Secret", "stringData: {a: hunter22}"))
	messages := []string{immutable}
	for _, text := range invalidSecrets() {
		r := read(text)
		messages = append(messages, strings.Join(append(lines(r.Problems), lines(r.Warnings)...), "\n"))
	}
	for i, text := range messages {
		if text == "" || strings.Contains(text, "hunter2") || strings.Contains(text, "aHVudGVy") {
			t.Errorf("case %d: %.300q", i, text)
		}
	}
}

func TestSingleHostWarnings(t *testing.T) {
	const (
		hostPort = "  ports: [{containerPort: 80, hostPort: 80}]"
		claim    = "volumes: [{name: v, persistentVolumeClaim: {claimName: c}}]"
		noSurge  = "strategy: {rollingUpdate: {maxSurge: 0%, maxUnavailable: 1}}"
	)
	for _, c := range [][3]string{
		{"", hostPort, "still holds the host's port"},
		{"", "hostNetwork: true", "still holds the host's port"},
		{"strategy: {rollingUpdate: {maxSurge: 100%}}", claim, "both write to the folder of one claim"},
		{"", strings.Replace(claim, "c}", "c, readOnly: true}", 1), ""},
		{noSurge, hostPort, ""},
		{noSurge, claim, "use the strategy Recreate"},
		{"strategy: {type: Recreate}", "hostNetwork: true\n      " + claim, ""},
		{noSurge + "\n  replicas: 2", hostPort, "only one of its pods can have the host's port"},
	} {
		r := read(webWith("  selector:", "  "+c[0]+"\n  selector:") + "      " + c[1] + "\n")
		must(t, r.Err())
		wantText(t, fmt.Sprint(c[:2]), strings.Join(lines(r.Warnings), "\n"), c[2])
	}
}

func TestAServicesColumnsAndSourceRanges(t *testing.T) {
	s := readOne(t, `{apiVersion: v1, kind: Service,
		metadata: {name: dns, annotations: {service.beta.kubernetes.io/load-balancer-source-ranges: "192.0.2.7/24, 10.0.0.0/8"}},
		spec: {type: LoadBalancer, selector: {a: b}, ports: [{name: a, port: 53, protocol: UDP, nodePort: 30053}, {name: b, port: 80}]}}`).Object.(*corev1.Service)
	equal(t, "ranges", fmt.Sprint(specs.SourceRanges(s)), "[192.0.2.0/24 10.0.0.0/8]")
	equal(t, "row", specs.Row(s, time.Time{}), []string{"dns", "LoadBalancer", "<none>", "<pending>", "53:30053/UDP,80/TCP", "<unknown>", "<none>", "a=b"})
	s.Status.LoadBalancer.Ingress, s.Spec.ExternalIPs = []corev1.LoadBalancerIngress{{IP: "192.0.2.1"}}, []string{"192.0.2.2"}
	equal(t, "addresses", specs.Row(s, time.Time{})[3], "192.0.2.1,192.0.2.2")
}
