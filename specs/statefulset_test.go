package specs_test

import (
	"fmt"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	"sigs.k8s.io/yaml"

	"berth/specs"
)

const claimSpec = "accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}"

func claimTemplate(name, spec string) string {
	return fmt.Sprintf("volumeClaimTemplates: [{metadata: {name: %q}, spec: {%s}}]", name, spec)
}

// statefulSet mounts the volume "data". Its template has that as an emptyDir, unless the name is "bare".
func statefulSet(t *testing.T, name, more string) *appsv1.StatefulSet {
	t.Helper()
	volumes := "[{name: data, emptyDir: {}}]"
	if name == "bare" {
		volumes = "[]"
	}
	set := specs.StatefulSets.New().(*appsv1.StatefulSet)
	text := fmt.Sprintf(`{metadata: {name: %s, namespace: default}, spec: {selector: {matchLabels: {app: db}},
		template: {metadata: {labels: {app: db}}, spec: {volumes: %s,
		containers: [{name: db, image: db, volumeMounts: [{name: data, mountPath: /data}]}]}}, %s}}`,
		name, volumes, more)
	if err := yaml.UnmarshalStrict([]byte(text), set); err != nil {
		t.Fatal(err)
	}
	return set
}

func TestStatefulSetAdmission(t *testing.T) {
	const templates = "spec.volumeClaimTemplates"
	data := claimTemplate("data", claimSpec)
	for _, c := range []struct{ name, spec, refuses, warns string }{
		{name: "bare", spec: data},
		{name: "db", spec: data + ", replicas: 3"},
		{name: "db", spec: "updateStrategy: {rollingUpdate: {maxUnavailable: 1}}"},
		{name: strings.Repeat("x", 52)},
		{name: strings.Repeat("x", 53), refuses: "metadata.name"},
		{name: "a.b", refuses: "metadata.name"},
		{name: "bare", refuses: "spec.template.spec.containers[0].volumeMounts[0].name"},
		{name: "db", spec: "serviceName: a.b", refuses: "spec.serviceName"},
		{name: "db", spec: "ordinals: {start: -1}", refuses: "spec.ordinals.start"},
		{name: "db", spec: "podManagementPolicy: Serial", refuses: "spec.podManagementPolicy"},
		{
			name: "db", spec: "updateStrategy: {type: OnDelete, rollingUpdate: {}}",
			refuses: "spec.updateStrategy.rollingUpdate",
		},
		{
			name: "db", spec: "persistentVolumeClaimRetentionPolicy: {whenScaled: Keep}",
			refuses: "spec.persistentVolumeClaimRetentionPolicy.whenScaled",
		},
		{name: "db", spec: claimTemplate("", claimSpec), refuses: templates + "[0].metadata.name"},
		{
			name: "db", spec: claimTemplate("data", "resources: {requests: {storage: 1Gi}}"),
			refuses: templates + "[0].spec.accessModes",
		},
		{
			name: "db", spec: claimTemplate("data", claimSpec+", volumeMode: Block"),
			refuses: templates + "[0].spec.volumeMode",
		},
		{name: "db", spec: data + ", replicas: 4001", refuses: templates},
		{name: "db", spec: "updateStrategy: {rollingUpdate: {maxUnavailable: 2}}", warns: "maxUnavailable is ignored"},
		{name: "db", spec: "revisionHistoryLimit: -1", warns: "every revision"},
		{name: "db", spec: claimTemplate("data", claimSpec+", volumeName: v") + ", replicas: 2", warns: "only one pod"},
	} {
		errs, warnings := specs.Admit(statefulSet(t, c.name, c.spec), nil, 5000)
		var fields []string
		for _, err := range errs {
			fields = append(fields, err.Field)
		}
		if got := strings.Join(fields, " "); got != c.refuses {
			t.Errorf("%s {%s}: got %v, want a refusal of %q", c.name, c.spec, errs, c.refuses)
		}
		if got := strings.Join(warnings, "; "); !strings.Contains(got, c.warns) || c.warns == "" && got != "" {
			t.Errorf("%s {%s}: got the warnings %q, want %q", c.name, c.spec, got, c.warns)
		}
	}
}

func TestStatefulSetUpdates(t *testing.T) {
	data := claimTemplate("data", claimSpec)
	old := statefulSet(t, "db", data)
	if errs, _ := specs.Admit(old, nil, 10); len(errs) > 0 {
		t.Fatal(errs)
	}
	for spec, want := range map[string]string{
		data: "generation 1",
		data + ", updateStrategy: {rollingUpdate: {maxUnavailable: 2}}": "generation 1",
		data + ", revisionHistoryLimit: 1":                              "generation 2",
		data + ", serviceName: db":                                      "spec.serviceName",
		data + ", podManagementPolicy: Parallel":                        "spec.podManagementPolicy",
		strings.Replace(data, "1Gi", "2Gi", 1):                          "spec.volumeClaimTemplates",
	} {
		next := statefulSet(t, "db", spec)
		errs, _ := specs.Admit(next, old, 10)
		got := fmt.Sprint("generation ", next.Generation)
		if len(errs) > 0 {
			got = errs[0].Field
		}
		if got != want {
			t.Errorf("{%s}: got %s, want %s", spec, got, want)
		}
	}
}
