package containerd

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/containerd/containerd/v2/core/mount"
	"github.com/moby/sys/mountinfo"
)

// Where shims have runc keep its state, and keep their sockets, whatever containerd's own folders are.
const (
	runcRoot    = "/run/containerd/runc/" + namespace
	shimSockets = "/run/containerd/s"
)

// removeStrays cleans up after a task that containerd has lost track of.
//
// When its client dies in the middle of creating or deleting a task, containerd
// abandons the call, and can leave the shim running, runc's child waiting and
// the cgroups and the root's mount in place. If its state is wiped, the whole container runs on.
// It offers no way to find these again but the container's ID.
func (r *Runtime) removeStrays(ctx context.Context, id string) error {
	if err := r.killUnusedShim(ctx, id); err != nil {
		return err
	}
	cgroup := r.cgroups.folder(id)
	hierarchies, _ := filepath.Glob(cgroupRoot + "/*")
	hierarchies = append(hierarchies, cgroupRoot)
	deadline := time.Now().Add(time.Second) // for the killed processes to exit
	for _, hierarchy := range hierarchies {
		for {
			pids, _ := processesIn(hierarchy + cgroup) // if they cannot be listed, it stays busy
			kill(pids)
			if !errors.Is(syscall.Rmdir(hierarchy+cgroup), syscall.EBUSY) {
				break
			}
			time.Sleep(10 * time.Millisecond)
			if time.Now().After(deadline) {
				return &fs.PathError{Op: "rmdir", Path: hierarchy + cgroup, Err: syscall.EBUSY}
			}
		}
	}
	return errors.Join(os.RemoveAll(filepath.Join(runcRoot, id)), removeBundle(id))
}

// removeBundle finds a task's folder by its mounted root, since containerd does not say where it keeps its state.
// containerd may be cleaning up at the same time, so a path that has gone meanwhile is no failure.
func removeBundle(id string) error {
	suffix := filepath.Join("/io.containerd.runtime.v2.task", namespace, id, "rootfs")
	roots, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
		return !strings.HasSuffix(m.Mountpoint, suffix), false
	})
	if err != nil || len(roots) == 0 {
		return err
	}
	root := roots[0].Mountpoint
	if err := mount.UnmountAll(root, syscall.MNT_DETACH); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	bundle := filepath.Dir(root)
	if work, err := os.Readlink(filepath.Join(bundle, "work")); err == nil {
		_ = os.Remove(work) // or else containerd does when it next starts
	}
	return os.RemoveAll(bundle)
}
