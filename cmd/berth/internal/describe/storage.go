package describe

import (
	"cmp"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"berth/cmd/berth/internal/diagnose"
	"berth/specs"
	"berth/specs/snapshot"
)

func (w writer) claim(claim *corev1.PersistentVolumeClaim, storage diagnose.Storage) {
	w.columns(claim)
	w.field("Path", storage.Path(claim))
	w.list("Used By", names(storage.Pods))
	if problems := storage.Problems(claim); len(problems) > 0 {
		w.list("Problems", problems)
	}
}

func (w writer) volumeSnapshot(s *snapshot.VolumeSnapshot) {
	w.columns(s)
	if failure := s.Status.Error; failure != nil {
		w.field("Error", failure.Message)
	}
}

func (w writer) mounts(mounts []corev1.VolumeMount) {
	var lines []string
	for _, mount := range mounts {
		how := "rw"
		if mount.ReadOnly {
			how = "ro"
		}
		if path := cmp.Or(mount.SubPath, mount.SubPathExpr); path != "" {
			how += fmt.Sprintf(",path=%q", path)
		}
		lines = append(lines, fmt.Sprintf("%s from %s (%s)", mount.MountPath, mount.Name, how))
	}
	w.list("Mounts", lines)
}

func (w writer) podVolumes(volumes []corev1.Volume) {
	var lines []string
	for _, volume := range volumes {
		lines = append(lines, volume.Name+": "+strings.TrimSpace(describeVolume(volume)))
	}
	w.list("Volumes", lines)
}

func describeVolume(volume corev1.Volume) string {
	switch projected := specs.Projected(volume); {
	case volume.HostPath != nil:
		return fmt.Sprintf("HostPath %s %s", volume.HostPath.Path, ptr.Deref(volume.HostPath.Type, ""))
	case volume.PersistentVolumeClaim != nil:
		return "PersistentVolumeClaim " + volume.PersistentVolumeClaim.ClaimName
	case volume.Ephemeral != nil:
		return "Ephemeral, a folder that goes with the pod"
	case volume.EmptyDir != nil:
		text := strings.TrimSpace("EmptyDir " + string(volume.EmptyDir.Medium))
		if limit := volume.EmptyDir.SizeLimit; limit != nil {
			text += ", up to " + limit.String()
		}
		return text
	case projected != nil:
		var sources []string
		for _, source := range projected.Sources {
			switch {
			case source.ConfigMap != nil:
				sources = append(sources, "ConfigMap "+source.ConfigMap.Name+ifOptional(source.ConfigMap.Optional))
			case source.Secret != nil:
				sources = append(sources, "Secret "+source.Secret.Name+ifOptional(source.Secret.Optional))
			case source.DownwardAPI != nil:
				sources = append(sources, "DownwardAPI")
			}
		}
		return cmp.Or(strings.Join(sources, ", "), specs.None)
	}
	return "not mounted on this node"
}
