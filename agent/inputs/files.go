package inputs

import (
	"cmp"
	"fmt"
	"io/fs"
	"path"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"berth/specs"
)

// File is one file of a projected volume.
type File struct {
	Data []byte
	Mode fs.FileMode
}

// Files returns a projected volume's files by their paths. Of two with one path, the later counts.
func (s Source) Files(volume *corev1.ProjectedVolumeSource) (map[string]File, error) {
	files := map[string]File{}
	add := func(name string, mode *int32, data []byte) {
		files[path.Clean(name)] = File{data, fs.FileMode(*cmp.Or(mode, volume.DefaultMode))}
	}
	for _, source := range volume.Sources {
		var err error
		switch {
		case source.ConfigMap != nil:
			err = s.project(specs.ConfigMaps, corev1.SecretProjection(*source.ConfigMap), add)
		case source.Secret != nil:
			err = s.project(specs.Secrets, *source.Secret, add)
		case source.DownwardAPI != nil:
			for _, item := range source.DownwardAPI.Items {
				if item.FieldRef != nil {
					add(item.Path, item.Mode, []byte(s.field(item.FieldRef.FieldPath)))
				} else {
					add(item.Path, item.Mode, []byte(s.resource(item.ResourceFieldRef, "")))
				}
			}
		}
		if err != nil {
			return nil, err
		}
	}
	return files, nil
}

func (s Source) project(
	kind *specs.Kind, from corev1.SecretProjection, add func(name string, mode *int32, data []byte),
) error {
	data, err := s.data(kind, from.Name, from.Optional)
	if err != nil {
		return err
	}
	if len(from.Items) == 0 {
		for key, value := range data {
			add(key, nil, value)
		}
	}
	for _, item := range from.Items {
		if value, ok := data[item.Key]; ok {
			add(item.Path, item.Mode, value)
		} else if !ptr.Deref(from.Optional, false) {
			return fmt.Errorf("%s %q: the volume references non-existent %s key: %s",
				kind.Singular(), from.Name, strings.TrimSuffix(kind.Singular(), "map"), item.Key)
		}
	}
	return nil
}
