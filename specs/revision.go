package specs

import (
	"encoding/json"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
)

// revisionData is what a ControllerRevision holds: a patch that restores its template.
type revisionData struct {
	Spec struct {
		Template struct {
			corev1.PodTemplateSpec
			Patch string `json:"$patch"`
		} `json:"template"`
	} `json:"spec"`
}

// NewRevision returns a ControllerRevision that holds a template, and has no name yet.
func NewRevision(template *corev1.PodTemplateSpec) *appsv1.ControllerRevision {
	var data revisionData
	data.Spec.Template.PodTemplateSpec, data.Spec.Template.Patch = *template, "replace"
	revision := ControllerRevisions.New().(*appsv1.ControllerRevision)
	revision.Data.Raw, _ = json.Marshal(data) // an API type cannot fail
	return revision
}

// TemplateOf returns the template in a revision.
func TemplateOf(revision *appsv1.ControllerRevision) *corev1.PodTemplateSpec {
	var data revisionData
	_ = json.Unmarshal(revision.Data.Raw, &data) // only NewRevision makes them
	return &data.Spec.Template.PodTemplateSpec
}
