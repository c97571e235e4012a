package volume

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"berth/agent/inputs"
	"berth/specs"
)

func (v Volumes) claimFolder(claim *corev1.PersistentVolumeClaim) string {
	return filepath.Join(v.Claims, claim.Namespace, claim.Name)
}

// claim returns the folder of a claim to which the pod has been admitted.
func (v Volumes) claim(from inputs.Source, volume corev1.Volume) (string, error) {
	key := specs.Claims.Key(from.Pod.Namespace, volume.PersistentVolumeClaim.ClaimName)
	if v.Guard != nil {
		if err := v.Guard.CheckClaim(key); err != nil {
			return "", err
		}
	}
	record, ok := from.Get(key)
	if !ok {
		return "", fmt.Errorf("persistentvolumeclaim %q not found", key.Name)
	}
	folder, isHostPath, err := v.makeClaimFolder(from.Get, record.Object.(*corev1.PersistentVolumeClaim))
	// fsGroup leaves a hostPath alone.
	if err != nil || isHostPath {
		return folder, err
	}
	if from.Pod.Spec.SecurityContext.FSGroup == nil || volume.PersistentVolumeClaim.ReadOnly {
		return folder, nil
	}
	return folder, v.applyFSGroup(from.Pod, volume.Name, folder)
}

// MakeClaimFolder makes a bound claim's folder, if it is missing and its volume allows that.
func (v Volumes) MakeClaimFolder(get func(specs.Key) (specs.Record, bool), claim *corev1.PersistentVolumeClaim) error {
	_, _, err := v.makeClaimFolder(get, claim)
	return err
}

func (v Volumes) makeClaimFolder(
	get func(specs.Key) (specs.Record, bool), claim *corev1.PersistentVolumeClaim,
) (folder string, isHostPath bool, err error) {
	if claim.Spec.VolumeName == "" {
		return v.claimFolder(claim), false, makeShared(v.claimFolder(claim), diskMode, nil)
	}
	record, ok := get(specs.Volumes.Key("", claim.Spec.VolumeName))
	if !ok {
		return "", false, fmt.Errorf("persistentvolume %q not found", claim.Spec.VolumeName)
	}
	volume := record.Object.(*corev1.PersistentVolume)
	if host := volume.Spec.HostPath; host != nil {
		return host.Path, true, prepareHostPath(host)
	}
	folder = specs.FolderOf(volume)
	local := &corev1.HostPathVolumeSource{Path: folder, Type: new(corev1.HostPathDirectory)}
	return folder, false, prepareHostPath(local)
}

// ownedSuffix ends the name of the file in which a pod records that a folder has its fsGroup.
const ownedSuffix = ".owned"

// applyFSGroup changes the group of everything in a folder to the pod's fsGroup, once for each pod and boot. It leaves
// alone a folder that another pod is using with that group: a database stops when its files are opened up under it.
func (v Volumes) applyFSGroup(pod *corev1.Pod, name, folder string) error {
	security := pod.Spec.SecurityContext
	done := v.memory(pod.UID, name+ownedSuffix)
	if _, err := os.Stat(done); err == nil {
		return nil
	}
	record := fmt.Sprint(*security.FSGroup, " ", folder)
	if !v.anyPodHas(record) {
		if err := shareFolder(folder, security); err != nil {
			return err
		}
	}
	if err := v.mountMemory(pod.UID); err != nil {
		return err
	}
	return os.WriteFile(done, []byte(record), 0o600)
}

func (v Volumes) anyPodHas(record string) bool {
	memory := os.DirFS(v.Memory)
	names, _ := fs.Glob(memory, "*/*"+ownedSuffix) // the pattern is valid
	return slices.ContainsFunc(names, func(name string) bool {
		text, _ := fs.ReadFile(memory, name) // its pod may just have ended
		return string(text) == record
	})
}

func shareFolder(folder string, security *corev1.PodSecurityContext) error {
	root, err := os.OpenRoot(folder)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	top, err := root.Stat(".")
	if err != nil {
		return err
	}
	always := ptr.Deref(security.FSGroupChangePolicy, "") != corev1.FSGroupChangeOnRootMismatch
	if always || !isShared(top, *security.FSGroup) {
		return share(root, ".", *security.FSGroup)
	}
	return nil
}

func sharedMode(info fs.FileInfo) fs.FileMode {
	switch {
	case info.IsDir():
		return info.Mode() | 0o770 | fs.ModeSetgid
	case info.Mode().Type() == fs.ModeSymlink:
		return info.Mode()
	}
	return info.Mode() | 0o660
}

func isShared(info fs.FileInfo, group int64) bool {
	return int64(info.Sys().(*syscall.Stat_t).Gid) == group && info.Mode() == sharedMode(info)
}

// share changes a folder after its content, so that a correct top folder means that everything is correct. Another pod
// may be deleting files meanwhile.
func share(root *os.Root, name string, group int64) error {
	info, err := root.Lstat(name)
	if err == nil && info.IsDir() {
		err = shareContent(root, name, group)
	}
	if err == nil && !isShared(info, group) {
		err = chgrp(root, name, &group)
		if err == nil && info.Mode().Type() != fs.ModeSymlink {
			err = root.Chmod(name, sharedMode(info))
		}
	}
	return ignore(err, fs.ErrNotExist)
}

func shareContent(root *os.Root, name string, group int64) error {
	inner, err := root.OpenRoot(name)
	if err != nil {
		return err
	}
	defer func() { _ = inner.Close() }()
	entries, err := fs.ReadDir(inner.FS(), ".")
	for i := 0; i < len(entries) && err == nil; i++ {
		err = share(inner, entries[i].Name(), group)
	}
	return err
}

// RemoveClaim deletes a claim's own folder. That of a PersistentVolume is never deleted.
func (v Volumes) RemoveClaim(claim *corev1.PersistentVolumeClaim) error {
	if claim.Spec.VolumeName != "" {
		return nil
	}
	err := os.RemoveAll(v.claimFolder(claim))
	_ = os.Remove(filepath.Dir(v.claimFolder(claim))) // if it was its namespace's last
	return err
}
