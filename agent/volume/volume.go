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
	"k8s.io/apimachinery/pkg/api/resource"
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

// EmptyDirPath returns the folder of an emptyDir on disk.
func (v Volumes) EmptyDirPath(uid types.UID, name string) string {
	return filepath.Join(v.Disk, string(uid), name)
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
		return v.emptyDir(from, volume.Name, volume.EmptyDir)
	case volume.Ephemeral != nil: // on one host, a claim that goes with its pod is no different
		return v.emptyDir(from, volume.Name, &corev1.EmptyDirVolumeSource{})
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
	mode := tmpfsMode
	if volume.ConfigMap != nil { // the kubelet keeps these on disk
		mode = diskMode
	}
	folder, group := v.memory(from.Pod.UID, "volumes", volume.Name), from.Pod.Spec.SecurityContext.FSGroup
	if err := makeShared(folder, mode, group); err != nil {
		return err
	}
	return writeAtomically(folder, files, group)
}

func (v Volumes) emptyDir(from inputs.Source, name string, volume *corev1.EmptyDirVolumeSource) (string, error) {
	pod := from.Pod
	if volume.Medium != corev1.StorageMediumMemory {
		folder := v.EmptyDirPath(pod.UID, name)
		return folder, makeShared(folder, diskMode, pod.Spec.SecurityContext.FSGroup)
	}
	folder := v.memory(pod.UID, "volumes", name)
	if err := v.mountMemory(pod.UID); err != nil {
		return "", err
	}
	if err := errors.Join(makeInaccessible(folder), v.Mounter.Tmpfs(folder, memoryFor(from, volume))); err != nil {
		return "", err
	}
	return folder, makeShared(folder, tmpfsMode, pod.Spec.SecurityContext.FSGroup)
}

// memoryFor is the lowest of a volume's limit, its pod's and the host's memory, or 0 if none is known.
func memoryFor(from inputs.Source, volume *corev1.EmptyDirVolumeSource) (size int64) {
	podLimits := specs.PodResources(&from.Pod.Spec).Limits
	for _, limit := range []*resource.Quantity{volume.SizeLimit, podLimits.Memory(), from.Host.Capacity.Memory()} {
		if limit != nil && limit.Sign() > 0 {
			size = min(cmp.Or(size, limit.Value()), limit.Value())
		}
	}
	return size
}

// The modes of a new volume. Some programs refuse a temporary folder without the sticky bit.
const (
	diskMode  = fs.ModePerm
	tmpfsMode = fs.ModePerm | fs.ModeSticky
)

// makeShared makes a folder that any user of a pod can write to. The folder is created with mode 0 and then opened up,
// so that one that a crash left half done can be distinguished from one whose mode a pod has changed.
func makeShared(folder string, mode fs.FileMode, group *int64) error {
	if err := makeInaccessible(folder); err != nil {
		return err
	}
	info, err := os.Stat(folder)
	if err != nil || info.Mode().Perm() != 0 {
		return err
	}
	if group == nil {
		return os.Chmod(folder, mode)
	}
	if err := os.Chown(folder, -1, int(*group)); err != nil {
		return err
	}
	return os.Chmod(folder, mode|fs.ModeSetgid)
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
