package specs

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestRevisionIsThePatchThatKubectlMakes(t *testing.T) {
	var template corev1.PodTemplateSpec
	template.Labels = map[string]string{"app": "db"}
	template.Spec.Containers = []corev1.Container{{Name: "db", Image: "db:1"}}

	revision := NewRevision(&template)

	const want = `{"spec":{"template":{"$patch":"replace","metadata":{"labels":{"app":"db"}},` +
		`"spec":{"containers":[{"image":"db:1","name":"db","resources":{}}]}}}}`
	if got := string(revision.Data.Raw); got != want {
		t.Errorf("the data is\n%s, want\n%s", got, want)
	}
	if got := TemplateOf(revision).Spec.Containers[0].Image; got != "db:1" {
		t.Errorf("the image reads back as %q", got)
	}
}
