package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"berth/specs"
)

func (p sheet) configMap(config *corev1.ConfigMap) {
	p.heading("Data")
	for _, key := range slices.Sorted(maps.Keys(config.Data)) {
		p.row(key + ":")
		p.row("----")
		for line := range strings.Lines(config.Data[key]) {
			p.row(strings.ReplaceAll(strings.TrimRight(line, "\r\n"), "\t", "    "))
		}
		p.row()
	}
	if len(config.BinaryData) > 0 {
		p.sizes("BinaryData", config.BinaryData)
	}
}

func (p sheet) secret(secret *corev1.Secret) {
	p.field("Type", string(secret.Type))
	p.sizes("Data", secret.Data)
}

func (p sheet) heading(name string) {
	p.row()
	p.row(name)
	p.row("====")
}

// sizes lists entries without their values.
func (p sheet) sizes(name string, data map[string][]byte) {
	p.heading(name)
	for _, key := range slices.Sorted(maps.Keys(data)) {
		p.field(key, fmt.Sprintf("%d bytes", len(data[key])))
	}
	p.row()
}

// columns writes as fields what "get -o wide" shows of an object, but for what the metadata has said.
func (p sheet) columns(obj specs.Object) {
	for i, cell := range specs.Row(obj, time.Now()) {
		if name := specs.KindOf(obj).Columns[i].Name; name != "Name" && name != "Age" {
			p.field(name, cell)
		}
	}
}

func (p sheet) claim(claim *corev1.PersistentVolumeClaim, view claimView) {
	p.columns(claim)
	p.field("Path", view.path(claim))
	var names []string
	for _, pod := range view.pods {
		names = append(names, pod.GetName())
	}
	p.list("Used By", names)
	if problems := view.problems(claim); len(problems) > 0 {
		p.list("Problems", problems)
	}
}

func (p sheet) mounts(mounts []corev1.VolumeMount) {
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
	p.list("Mounts", lines)
}

func (p sheet) podVolumes(volumes []corev1.Volume) {
	var lines []string
	for _, volume := range volumes {
		lines = append(lines, volume.Name+": "+strings.TrimSpace(describeVolume(volume)))
	}
	p.list("Volumes", lines)
}

func describeVolume(volume corev1.Volume) string {
	switch projected := specs.Projected(volume); {
	case volume.HostPath != nil:
		return fmt.Sprintf("HostPath %s %s", volume.HostPath.Path, ptr.Deref(volume.HostPath.Type, ""))
	case volume.PersistentVolumeClaim != nil:
		return "PersistentVolumeClaim " + volume.PersistentVolumeClaim.ClaimName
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
