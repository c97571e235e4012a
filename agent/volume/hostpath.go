package volume

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	corev1 "k8s.io/api/core/v1"
)

var hostPathTypes = map[corev1.HostPathType]struct {
	mode fs.FileMode
	name string
}{
	corev1.HostPathDirectoryOrCreate: {fs.ModeDir, "directory"},
	corev1.HostPathDirectory:         {fs.ModeDir, "directory"},
	corev1.HostPathFileOrCreate:      {0, "file"},
	corev1.HostPathFile:              {0, "file"},
	corev1.HostPathSocket:            {fs.ModeSocket, "socket file"},
	corev1.HostPathCharDev:           {fs.ModeDevice | fs.ModeCharDevice, "character device"},
	corev1.HostPathBlockDev:          {fs.ModeDevice, "block device"},
}

func prepareHostPath(host *corev1.HostPathVolumeSource) error {
	name, kind := host.Path, *host.Type
	info, err := os.Stat(name)
	if errors.Is(err, fs.ErrNotExist) {
		switch kind {
		case corev1.HostPathUnset, corev1.HostPathDirectoryOrCreate:
			return os.MkdirAll(name, 0o755)
		case corev1.HostPathFileOrCreate:
			file, err := os.OpenFile(name, os.O_CREATE, 0o644)
			if err != nil {
				return err
			}
			return file.Close()
		}
	} else if err != nil {
		return err
	}
	if want, checked := hostPathTypes[kind]; checked && (err != nil || info.Mode().Type() != want.mode) {
		return fmt.Errorf("hostPath type check failed: %s is not a %s", name, want.name)
	}
	return nil
}
