package specs

import (
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
)

func hasDotDot(path string) bool { return slices.Contains(strings.Split(path, "/"), "..") }

func (c *checks) absolutePath(path *field.Path, value string) {
	c.noNUL(path, value)
	c.matches(path, value, func(p string) []string {
		if !strings.HasPrefix(p, "/") || hasDotDot(p) {
			return []string{"must be an absolute path without '..'"}
		}
		return nil
	})
}

// IsInnerPath validates a relative path that must stay within a volume, and returns the errors.
func IsInnerPath(path string) []string {
	if strings.HasPrefix(path, "/") || hasDotDot(path) || strings.ContainsRune(path, 0) {
		return []string{"must be a relative path without '..'"}
	}
	return nil
}

func (c *checks) hostPath(path *field.Path, host *corev1.HostPathVolumeSource) {
	c.absolutePath(path.Child("path"), host.Path)
	oneOf(c, path.Child("type"), ptr.Deref(host.Type, ""),
		corev1.HostPathUnset, corev1.HostPathDirectoryOrCreate, corev1.HostPathDirectory,
		corev1.HostPathFileOrCreate, corev1.HostPathFile,
		corev1.HostPathSocket, corev1.HostPathCharDev, corev1.HostPathBlockDev)
}

func (c *checks) volume(path *field.Path, volume corev1.Volume, spec *corev1.PodSpec) {
	c.matches(path.Child("name"), volume.Name, validation.IsDNS1123Label)
	exactlyOne(c, path, volume.VolumeSource, "the sources, such as emptyDir or configMap")
	projected := Projected(volume)
	switch {
	case volume.HostPath != nil:
		c.hostPath(path.Child("hostPath"), volume.HostPath)
	case volume.PersistentVolumeClaim != nil:
		c.required(path.Child("persistentVolumeClaim", "claimName"), volume.PersistentVolumeClaim.ClaimName)
	case volume.Ephemeral != nil:
		path := path.Child("ephemeral", "volumeClaimTemplate")
		if template := volume.Ephemeral.VolumeClaimTemplate; template == nil {
			c.add(field.Required(path, ""))
		} else if template.Spec.VolumeName != "" || template.Spec.Selector != nil {
			c.add(field.Forbidden(path.Child("spec"),
				"an ephemeral volume is a new folder; to use a PersistentVolume, make a claim"))
		} else if dataSourceIn(&template.Spec) != nil {
			c.add(field.Forbidden(path.Child("spec"), "an ephemeral volume starts out empty; for a copy, make a claim"))
		}
	case volume.EmptyDir != nil:
		oneOf(c, path.Child("emptyDir", "medium"), volume.EmptyDir.Medium,
			corev1.StorageMediumDefault, corev1.StorageMediumMemory)
		if limit := volume.EmptyDir.SizeLimit; limit != nil && limit.Sign() < 0 {
			c.add(field.Invalid(path.Child("emptyDir", "sizeLimit"), limit.String(), "must be 0 or more"))
		}
	case projected == nil:
	case volume.Projected == nil:
		for name, source := range jsonFields(reflect.ValueOf(volume.VolumeSource)) {
			if !source.IsNil() {
				c.mode(path.Child(name, "defaultMode"), projected.DefaultMode)
			}
		}
		c.projection(path, projected.Sources[0], "secretName", spec)
	default:
		c.mode(path.Child("projected", "defaultMode"), projected.DefaultMode)
		for i, source := range projected.Sources {
			path := path.Child("projected", "sources").Index(i)
			if source != (corev1.VolumeProjection{}) {
				exactlyOne(c, path, source, "configMap, secret and downwardAPI")
			}
			c.projection(path, source, "name", spec)
		}
	}
}

func (c *checks) projection(path *field.Path, source corev1.VolumeProjection, secretName string, spec *corev1.PodSpec) {
	keyed := func(path *field.Path, nameField, name string, items []corev1.KeyToPath) {
		c.required(path.Child(nameField), name)
		for i, item := range items {
			c.required(path.Child("items").Index(i).Child("key"), item.Key)
			c.file(path.Child("items").Index(i), item.Path, item.Mode)
		}
	}
	switch {
	case source.ConfigMap != nil:
		keyed(path.Child("configMap"), "name", source.ConfigMap.Name, source.ConfigMap.Items)
	case source.Secret != nil:
		keyed(path.Child("secret"), secretName, source.Secret.Name, source.Secret.Items)
	case source.DownwardAPI != nil:
		for i, item := range source.DownwardAPI.Items {
			path := path.Child("downwardAPI", "items").Index(i)
			c.file(path, item.Path, item.Mode)
			choice := corev1.EnvVarSource{FieldRef: item.FieldRef, ResourceFieldRef: item.ResourceFieldRef}
			exactlyOne(c, path, choice, "fieldRef and resourceFieldRef")
			c.fieldRef(path.Child("fieldRef"), item.FieldRef, "metadata.labels", "metadata.annotations")
			c.resourceRef(path.Child("resourceFieldRef"), item.ResourceFieldRef, "", spec)
		}
	}
}

func (c *checks) file(path *field.Path, name string, mode *int32) {
	c.mode(path.Child("mode"), mode)
	c.matches(path.Child("path"), name, func(name string) []string {
		// Names that begin with two dots are reserved for the folders that update a volume atomically.
		if clean := filepath.Clean(name); !hasDotDot(name) && (clean == "." || strings.HasPrefix(clean, "..")) {
			return []string{"must name a file, and not begin with '..'"}
		}
		return IsInnerPath(name)
	})
}

func (c *checks) mode(path *field.Path, mode *int32) {
	if mode != nil && (*mode < 0 || *mode > 0o777) {
		c.add(field.Invalid(path, *mode, "must be from 0 to 0777; a number without a leading 0 is decimal"))
	}
}

func (c *checks) mounts(path *field.Path, container *corev1.Container, volumes []corev1.Volume) {
	targets := sets.New[string]()
	for i, mount := range container.VolumeMounts {
		path := path.Index(i)
		at := slices.IndexFunc(volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })
		if at < 0 {
			c.add(field.NotFound(path.Child("name"), mount.Name))
		}
		c.required(path.Child("mountPath"), mount.MountPath)
		c.noNUL(path.Child("mountPath"), mount.MountPath)
		c.unique(path.Child("mountPath"), mount.MountPath, targets)
		switch {
		case mount.SubPath != "" && mount.SubPathExpr != "":
			c.add(field.Forbidden(path.Child("subPathExpr"), "does not go with subPath"))
		case mount.SubPath != "":
			c.matches(path.Child("subPath"), mount.SubPath, IsInnerPath)
		case mount.SubPathExpr != "":
			c.matches(path.Child("subPathExpr"), mount.SubPathExpr, IsInnerPath)
		}
		propagation := ptr.Deref(mount.MountPropagation, corev1.MountPropagationNone)
		oneOf(c, path.Child("mountPropagation"), propagation,
			corev1.MountPropagationNone, corev1.MountPropagationHostToContainer, corev1.MountPropagationBidirectional)
		// A mount that a container made under one of berth's folders would be emptied when that folder is removed.
		wholeHostPath := at >= 0 && volumes[at].HostPath != nil && mount.SubPath+mount.SubPathExpr == ""
		if propagation == corev1.MountPropagationBidirectional && (!isPrivileged(container) || !wholeHostPath) {
			c.add(field.Forbidden(path.Child("mountPropagation"),
				"Bidirectional needs a privileged container and a hostPath volume, without a subPath"))
		}
	}
}
