// Package volume makes the folders that pods mount.
//
// Containers can write to most of them, so it trusts nothing in there: every path
// within a volume is opened through an os.Root, which no symlink leads out of.
package volume

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"berth/agent/inputs"
	"berth/specs"
)

// Mounter is what volumes need of the kernel.
type Mounter interface {
	// Tmpfs mounts one on a folder, with the mode of that folder, unless something is mounted there. A size of
	// 0 is the kernel's default.
	Tmpfs(folder string, size int64) error
	// Bind mounts an open file or folder on another.
	Bind(source *os.File, target string) error
	// Unmount detaches a mount with all that is mounted below it. It succeeds if there is none.
	Unmount(target string) error
}

// Volumes is where a node keeps its pods' volumes.
//
//	Disk/UID/NAME                  an emptyDir
//	Memory/UID                     a tmpfs of the pod's own, with:
//	Memory/UID/volumes/NAME        a projected volume, or an emptyDir in memory
//	Memory/UID/subpaths/CONTAINER  mounts of the subPaths that have been checked
//	Claims/NAMESPACE/NAME          a claim, by name, so that it is found again if the store is lost
type Volumes struct {
	Disk, Memory, Claims string
	Mounter              Mounter
	// Guard, if set, is asked before a claim is mounted.
	Guard Guard
}

// Guard keeps a pod from a folder that does not hold its claim's data.
type Guard interface {
	CheckClaim(specs.Key) error
}

func (v Volumes) memory(uid types.UID, elements ...string) string {
	return filepath.Join(append([]string{v.Memory, string(uid)}, elements...)...)
}

func (v Volumes) mountMemory(uid types.UID) error {
	if err := os.MkdirAll(v.memory(uid), 0o700); err != nil {
		return err
	}
	return v.Mounter.Tmpfs(v.memory(uid), 0)
}

// Prepare makes a volume of a pod ready, if it is not, and returns its path. That is empty for one
// that is not to be mounted.
func (v Volumes) Prepare(from inputs.Source, volume corev1.Volume) (string, error) {
	pod := from.Pod
	switch {
	case volume.HostPath != nil:
		return volume.HostPath.Path, prepareHostPath(volume.HostPath)
	case volume.PersistentVolumeClaim != nil:
		return v.claim(from, volume)
	case volume.EmptyDir != nil:
		return v.emptyDir(pod, volume.Name, volume.EmptyDir)
	case volume.Ephemeral != nil: // on one host, a claim that goes with its pod is no different
		return v.emptyDir(pod, volume.Name, &corev1.EmptyDirVolumeSource{})
	case specs.Projected(volume) == nil: // a cluster's API token
		return "", nil
	}
	folder := v.memory(pod.UID, "volumes", volume.Name)
	err := v.Refresh(from, volume)
	if err != nil && !isWritten(folder) { // if its source has gone since, it keeps its content
		return "", err
	}
	return folder, nil
}

// Refresh brings a projected volume up to date.
func (v Volumes) Refresh(from inputs.Source, volume corev1.Volume) error {
	files, err := from.Files(specs.Projected(volume))
	if err != nil {
		return err
	}
	if err := v.mountMemory(from.Pod.UID); err != nil {
		return err
	}
	return writeAtomically(v.memory(from.Pod.UID, "volumes", volume.Name), files, from.Pod.Spec.SecurityContext.FSGroup)
}

func (v Volumes) emptyDir(pod *corev1.Pod, name string, volume *corev1.EmptyDirVolumeSource) (string, error) {
	folder := filepath.Join(v.Disk, string(pod.UID), name)
	if volume.Medium == corev1.StorageMediumMemory {
		folder = v.memory(pod.UID, "volumes", name)
		if err := v.mountMemory(pod.UID); err != nil {
			return "", err
		}
		if err := errors.Join(makeInaccessible(folder), v.Mounter.Tmpfs(folder, memoryFor(pod, volume))); err != nil {
			return "", err
		}
	}
	return folder, makeShared(folder, pod.Spec.SecurityContext.FSGroup)
}

// memoryFor is the lower of a volume's limit and its pod's, or 0 if neither has one.
func memoryFor(pod *corev1.Pod, volume *corev1.EmptyDirVolumeSource) int64 {
	var own, podLimit int64
	if volume.SizeLimit != nil {
		own = volume.SizeLimit.Value()
	}
	for c := range specs.AllContainers(&pod.Spec) {
		if c.Resources.Limits.Memory().IsZero() {
			return own
		}
		podLimit += c.Resources.Limits.Memory().Value()
	}
	return min(cmp.Or(own, podLimit), podLimit)
}

// makeShared makes a folder that any user of a pod can write to. The folder is created with mode 0 and then opened up,
// so that one that a crash left half done can be distinguished from one whose mode a pod has changed.
func makeShared(folder string, group *int64) error {
	if err := makeInaccessible(folder); err != nil {
		return err
	}
	info, err := os.Stat(folder)
	if err != nil || info.Mode().Perm() != 0 {
		return err
	}
	if group == nil {
		return os.Chmod(folder, 0o777)
	}
	if err := os.Chown(folder, -1, int(*group)); err != nil {
		return err
	}
	return os.Chmod(folder, 0o777|fs.ModeSetgid)
}

func ignore(err, harmless error) error {
	if errors.Is(err, harmless) {
		return nil
	}
	return err
}

// Remove deletes the volumes that belong only to a pod. It succeeds if there are none.
func (v Volumes) Remove(uid types.UID) error {
	// Never RemoveAll here: through the mount of a subPath, it would empty a claim.
	err := errors.Join(v.Mounter.Unmount(v.memory(uid)), ignore(os.Remove(v.memory(uid)), fs.ErrNotExist))
	if err != nil {
		return fmt.Errorf("removing the pod's volumes: %w", err)
	}
	return os.RemoveAll(filepath.Join(v.Disk, string(uid)))
}

func makeInaccessible(folder string) error {
	return errors.Join(os.MkdirAll(filepath.Dir(folder), 0o700), ignore(os.Mkdir(folder, 0), fs.ErrExist))
}
