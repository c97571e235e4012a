package pod

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"berth/agent/inputs"
	"berth/agent/volume"
	"berth/specs"
)

// usedVolumes returns the volumes that some container mounts.
func usedVolumes(spec *corev1.PodSpec) []corev1.Volume {
	return slices.DeleteFunc(slices.Clone(spec.Volumes), func(v corev1.Volume) bool {
		for c := range specs.AllContainersWithEphemeral(spec) {
			if slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == v.Name }) {
				return false
			}
		}
		return true
	})
}

func mountFailure(v corev1.Volume, err error) error {
	return fmt.Errorf("MountVolume.SetUp failed for volume %q : %w", v.Name, err)
}

// Data snapshots claims between releases, and puts their data back in a rollback.
type Data interface {
	// PrepareData must return nil before a pod's first container starts. It may take as long as a copy does.
	PrepareData(context.Context, *corev1.Pod) error
}

// prepareVolumes returns the paths of the pod's volumes by their names.
func (w *worker) prepareVolumes(ctx context.Context) (map[string]string, error) {
	if w.data != nil && w.sandbox == nil { // before fsGroup changes a file
		if err := w.data.PrepareData(ctx, w.pod); err != nil {
			return nil, &setupError{reasonCreating, "FailedMount", err}
		}
	}
	folders := map[string]string{}
	for _, v := range usedVolumes(&w.pod.Spec) {
		folder, err := w.volumes.Prepare(w.source(), v)
		if err != nil {
			return nil, &setupError{reasonCreating, "FailedMount", mountFailure(v, err)}
		}
		folders[v.Name] = folder
	}
	return folders, nil
}

// volumeRefresh is the state of the updates to a pod's projected volumes.
type volumeRefresh struct {
	version  string   // of the inputs at the last try
	failures []string // of that try
	retry    backoff
}

// refreshVolumes updates the projected volumes of a running pod from their source objects. A volume whose update fails
// keeps its content, and is retried. Only a new failure causes a warning.
func (w *worker) refreshVolumes() {
	if len(w.pod.Spec.Volumes) == 0 || w.sandbox == nil || w.allExited() {
		return
	}
	from, last := w.source(), &w.refresh
	version := from.Version()
	if version != last.version {
		last.retry.reset()
	} else if len(last.failures) == 0 {
		return
	}
	if !last.retry.due() {
		w.wakeAt(last.retry.until)
		return
	}
	var failures []string
	for _, v := range usedVolumes(&w.pod.Spec) {
		if specs.Projected(v) == nil {
			continue
		}
		if err := w.volumes.Refresh(from, v); err != nil {
			failures = append(failures, mountFailure(v, err).Error())
		}
	}
	for _, failure := range failures {
		if !slices.Contains(last.failures, failure) {
			w.warn("FailedMount", failure)
		}
	}
	last.version, last.failures = version, failures
	if len(failures) > 0 {
		w.wakeAt(last.retry.fail())
	}
}

// mounts returns a container's volume mounts, and the sandbox's mounts that they do not replace, parents first.
func (w *worker) mounts(
	c *corev1.Container, folders map[string]string, env *inputs.Environment, messagePath string,
) ([]Mount, error) {
	readOnlyRoot := c.SecurityContext != nil && ptr.Deref(c.SecurityContext.ReadOnlyRootFilesystem, false)
	all := slices.Clone(w.sandbox.Mounts)
	for i := range all {
		// The hosts file stays writable, as under the kubelet: start-up scripts add names to it.
		all[i].ReadOnly = readOnlyRoot && (all[i].Target == "/etc/hostname" || all[i].Target == "/etc/resolv.conf")
	}
	message := Mount{Source: messagePath, Target: path.Join("/", c.TerminationMessagePath)}
	all = append(all, message)
	projected := map[string]bool{} // by source
	for i, wanted := range c.VolumeMounts {
		if folders[wanted.Name] == "" { // a cluster's API token
			continue
		}
		at := slices.IndexFunc(w.pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == wanted.Name })
		v := w.pod.Spec.Volumes[at]
		m := mountOf(v, wanted, folders[v.Name])
		var err error
		subPath := wanted.SubPath
		if wanted.SubPathExpr != "" {
			subPath, err = env.ExpandPath(wanted.SubPathExpr)
		}
		if err == nil && subPath != "" {
			m.Source, err = w.volumes.SubPath(w.uid, c.Name, i, m.Source, subPath)
		}
		if err != nil {
			return nil, fmt.Errorf("volume %q: %w", v.Name, err)
		}
		projected[m.Source] = specs.Projected(v) != nil
		// runc could not make the message's mount point there, or would make it among the host's devices.
		hidesMessage := isBelow(message, m) && v.HostPath != nil && (m.ReadOnly || m.Target == "/dev")
		all = slices.DeleteFunc(all, func(other Mount) bool {
			return other.Target == m.Target || other == message && hidesMessage
		})
		all = append(all, m)
	}
	slices.SortStableFunc(all, func(a, b Mount) int {
		return cmp.Compare(strings.Count(a.Target, "/"), strings.Count(b.Target, "/"))
	})
	return all, makeMountPoints(all, projected)
}

func mountOf(v corev1.Volume, wanted corev1.VolumeMount, folder string) Mount {
	readOnlyClaim := v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ReadOnly
	return Mount{
		Source:      folder,
		Target:      path.Join("/", wanted.MountPath),
		ReadOnly:    wanted.ReadOnly || specs.Projected(v) != nil || readOnlyClaim,
		Propagation: ptr.Deref(wanted.MountPropagation, ""),
		Device: v.HostPath != nil &&
			(*v.HostPath.Type == corev1.HostPathCharDev || *v.HostPath.Type == corev1.HostPathBlockDev),
	}
}

func isBelow(inner, outer Mount) bool { return strings.HasPrefix(inner.Target, outer.Target+"/") }

// makeMountPoints creates the mount points that are inside projected volumes.
func makeMountPoints(parentsFirst []Mount, projected map[string]bool) error {
	for i, inner := range parentsFirst {
		for _, outer := range slices.Backward(parentsFirst[:i]) {
			if !isBelow(inner, outer) {
				continue
			}
			if projected[outer.Source] {
				err := volume.MakeMountPoint(outer.Source, inner.Target[len(outer.Target)+1:], inner.Source)
				if err != nil {
					return fmt.Errorf("mounting %s within %s: %w", inner.Target, outer.Target, err)
				}
			}
			break
		}
	}
	return nil
}
