package specs

import (
	"encoding/json"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// ControllerRevisions keep the earlier templates of the workloads that have no ReplicaSets.
var ControllerRevisions = define(Kind{
	GroupVersionKind: appsv1.SchemeGroupVersion.WithKind("ControllerRevision"),
	Resource:         "controllerrevisions",
	Internal:         true,
	Columns:          columns("Name,Controller,Revision,Age", ""),
}, rules[*appsv1.ControllerRevision]{row: revisionRow})

func revisionRow(r *appsv1.ControllerRevision, now time.Time) []string {
	controller := None
	if owner := metav1.GetControllerOfNoCopy(r); owner != nil {
		kind := schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind()
		controller = strings.ToLower(kind.String()) + "/" + owner.Name
	}
	return []string{r.Name, controller, strconv.FormatInt(r.Revision, 10), Age(r.CreationTimestamp, now)}
}

// revisionData is what a ControllerRevision holds: a patch that restores its template.
type revisionData struct {
	Spec struct {
		Template struct {
			corev1.PodTemplateSpec `json:",inline"`
			Patch                  string `json:"$patch"`
		} `json:"template"`
	} `json:"spec"`
}

// NewRevision returns a ControllerRevision that holds a template, and has no name yet.
func NewRevision(template *corev1.PodTemplateSpec) *appsv1.ControllerRevision {
	var data revisionData
	data.Spec.Template.PodTemplateSpec = *template
	data.Spec.Template.Patch = "replace"
	revision := ControllerRevisions.New().(*appsv1.ControllerRevision)
	// With sorted keys: kubectl compares these bytes with its own to tell that an undo would change nothing.
	sorted, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(&data) // an API type cannot fail
	revision.Data.Raw, _ = json.Marshal(sorted)
	return revision
}

// TemplateOf returns the template in a revision.
func TemplateOf(revision *appsv1.ControllerRevision) *corev1.PodTemplateSpec {
	var data revisionData
	_ = json.Unmarshal(revision.Data.Raw, &data) // only NewRevision makes them
	return &data.Spec.Template.PodTemplateSpec
}
