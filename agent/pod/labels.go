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

// editBetween treats an empty label as absent, because containerd drops empty labels.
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
func containerLabels(pod *corev1.Pod, name string) map[string]string {
	labels := LabelEdit{
		specs.NamespaceLabel: pod.Namespace, specs.PodLabel: pod.Name, specs.ContainerLabel: name,
	}.Apply(pod.Labels)
	maps.DeleteFunc(labels, func(_, value string) bool { return value == "" })
	return labels
}

// checkpointPod returns the part of a pod that a checkpoint holds. It has no status, and no owner, because the owner
// may be gone by the time the pod is recovered.
func checkpointPod(pod *corev1.Pod) *corev1.Pod {
	spec := pod.Spec
	spec.EphemeralContainers = unfinishedEphemeral(pod)
	return &corev1.Pod{TypeMeta: pod.TypeMeta, Spec: spec, ObjectMeta: metav1.ObjectMeta{
		Name:                       pod.Name,
		GenerateName:               pod.GenerateName,
		Namespace:                  pod.Namespace,
		UID:                        pod.UID,
		Generation:                 pod.Generation,
		CreationTimestamp:          pod.CreationTimestamp,
		Labels:                     pod.Labels,
		Annotations:                pod.Annotations,
		DeletionTimestamp:          pod.DeletionTimestamp,
		DeletionGracePeriodSeconds: pod.DeletionGracePeriodSeconds,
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
			w.inspectLater()
			return true
		}
		if !w.reload() {
			return false
		}
	}
	for id, info := range w.observed {
		want := containerLabels(w.pod, info.Note.Container)
		edit := editBetween(info.Labels, want)
		saved := info.Note.Pod
		upToDate := saved.Generation == w.pod.Generation &&
			len(saved.Spec.EphemeralContainers) == len(unfinishedEphemeral(w.pod)) &&
			maps.Equal(saved.Labels, w.pod.Labels) && maps.Equal(saved.Annotations, w.pod.Annotations)
		if len(edit) == 0 && upToDate {
			continue
		}
		checkpoint := *info.Note
		checkpoint.Pod = checkpointPod(w.pod)
		if err := w.runtime.Annotate(ctx, id, checkpoint, edit); err != nil {
			if !errors.Is(err, ErrUnavailable) && !errors.Is(err, ErrNotFound) && ctx.Err() == nil {
				w.warn("FailedRelabel", err.Error())
			}
			w.inspectLater()
			continue
		}
		info.Labels, info.Note = want, &checkpoint
		w.observed[id] = info
	}
	return true
}

// editsInRuntime collects the differences between the containers' labels and the labels that berth last wrote. Labels
// that are invalid on a pod are left out, and so get reverted.
func (w *worker) editsInRuntime() LabelEdit {
	edits := LabelEdit{}
	for _, id := range slices.Sorted(maps.Keys(w.observed)) {
		info := w.observed[id]
		for key, value := range editBetween(containerLabels(info.Note.Pod, info.Note.Container), info.Labels) {
			problems := slices.Concat(validation.IsQualifiedName(key), validation.IsValidLabelValue(value))
			if specs.IsReservedLabel(key) {
				problems = append(problems, "the key is reserved")
			}
			if len(problems) > 0 {
				w.warn("InvalidLabel", fmt.Sprintf("Undoing the label %q=%q on container %s: %s",
					key, value, info.Note.Container, strings.Join(problems, "; ")))
				continue
			}
			edits[key] = value
		}
	}
	return edits
}
