package pod

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"berth/specs"
)

// LabelEdit maps the labels to change to their new values. As in containerd, an empty value removes the label.
type LabelEdit map[string]string

// Apply returns a copy of labels with the edit made.
func (e LabelEdit) Apply(labels map[string]string) map[string]string {
	edited := map[string]string{}
	maps.Copy(edited, labels)
	for key, value := range e {
		edited[key] = value
		if value == "" {
			delete(edited, key)
		}
	}
	return edited
}

// editBetween takes an empty label for an absent one, because containerd drops those.
func editBetween(from, to map[string]string) LabelEdit {
	edit := LabelEdit{}
	for _, side := range []map[string]string{from, to} {
		for key := range side {
			if from[key] != to[key] {
				edit[key] = to[key]
			}
		}
	}
	return edit
}

// containerLabels are the labels of one of a pod's containers.
func containerLabels(pod *corev1.Pod, container string) map[string]string {
	labels := LabelEdit{
		specs.NamespaceLabel: pod.Namespace, specs.PodLabel: pod.Name, specs.ContainerLabel: container,
	}.Apply(pod.Labels)
	maps.DeleteFunc(labels, func(_, value string) bool { return value == "" })
	return labels
}

// keepsake is the part of a pod that its containers carry: no status, and no owner, which may
// be gone when it is needed.
func keepsake(pod *corev1.Pod) *corev1.Pod {
	return &corev1.Pod{TypeMeta: pod.TypeMeta, Spec: pod.Spec, ObjectMeta: metav1.ObjectMeta{
		Name: pod.Name, GenerateName: pod.GenerateName, Namespace: pod.Namespace, UID: pod.UID, Generation: pod.Generation,
		CreationTimestamp: pod.CreationTimestamp, Labels: pod.Labels, Annotations: pod.Annotations,
		DeletionTimestamp: pod.DeletionTimestamp, DeletionGracePeriodSeconds: pod.DeletionGracePeriodSeconds,
	}}
}

// syncLabels makes the pod's labels and its containers' agree, and reports whether the pod is still there.
//
// Edits made in containerd go to the store first, and only then are the
// containers rewritten. A crash in between leaves the edit there to be found again.
func (w *worker) syncLabels(ctx context.Context) bool {
	if edit := w.editsInRuntime(); len(edit) > 0 {
		if err := w.node.Relabel(w.pod, edit); err != nil {
			w.warn("FailedRelabel", err.Error())
			w.doubt()
			return true
		}
		if !w.reload() {
			return false
		}
	}
	for id, c := range w.containers {
		want := containerLabels(w.pod, c.Note.Container)
		edit := editBetween(c.Labels, want)
		if len(edit) == 0 && c.Note.Pod.Generation == w.pod.Generation && maps.Equal(c.Note.Pod.Labels, w.pod.Labels) && maps.Equal(c.Note.Pod.Annotations, w.pod.Annotations) {
			continue
		}
		note := *c.Note
		note.Pod = keepsake(w.pod)
		if err := w.runtime.Annotate(ctx, id, note, edit); err != nil {
			if !errors.Is(err, ErrUnavailable) && !errors.Is(err, ErrNotFound) && ctx.Err() == nil {
				w.warn("FailedRelabel", err.Error())
			}
			w.doubt()
			continue
		}
		c.Labels, c.Note = want, &note
		w.containers[id] = c
	}
	return true
}

// editsInRuntime gathers the differences between the containers' labels and
// those that berth last wrote. Those that no pod could have are left out, and so get undone.
func (w *worker) editsInRuntime() LabelEdit {
	edits := LabelEdit{}
	for _, id := range slices.Sorted(maps.Keys(w.containers)) {
		c := w.containers[id]
		for key, value := range editBetween(containerLabels(c.Note.Pod, c.Note.Container), c.Labels) {
			complaints := slices.Concat(validation.IsQualifiedName(key), validation.IsValidLabelValue(value))
			if specs.IsReservedLabel(key) {
				complaints = append(complaints, "the key is reserved")
			}
			if len(complaints) > 0 {
				w.warn("InvalidLabel", fmt.Sprintf("Undoing the label %q=%q on container %s: %s", key, value, c.Note.Container, strings.Join(complaints, "; ")))
				continue
			}
			edits[key] = value
		}
	}
	return edits
}
