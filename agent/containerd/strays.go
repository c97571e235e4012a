package containerd

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/opencontainers/go-digest"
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
// the cgroups in place. If its state is wiped, the whole container runs on. It offers no way to find these again but the container's ID.
func (r *Runtime) removeStrays(id string) error {
	cgroup := r.cgroups.folder(id)
	processes, err := filepath.Glob("/proc/[0-9]*")
	for _, process := range processes {
		command, _ := os.ReadFile(process + "/cmdline") // one that has just exited has none
		program, arguments, _ := strings.Cut(string(command), "\x00")
		groups, _ := os.ReadFile(process + "/cgroup")
		stray := strings.Contains(string(groups), cgroup+"\n") || strings.Contains(string(groups), cgroup+"/") ||
			filepath.Base(program) == "containerd-shim-runc-v2" &&
				strings.HasPrefix(arguments, "-namespace\x00"+namespace+"\x00") && strings.Contains(arguments, "\x00-id\x00"+id+"\x00")
		if pid, _ := strconv.Atoi(filepath.Base(process)); stray {
			_ = syscall.Kill(pid, syscall.SIGKILL) // it fails only if the process has gone
		}
	}
	hierarchies, _ := filepath.Glob(cgroupRoot + "/*")
	deadline := time.Now().Add(time.Second) // for the killed to die
	for _, hierarchy := range append(hierarchies, cgroupRoot) {
		for errors.Is(syscall.Rmdir(hierarchy+cgroup), syscall.EBUSY) {
			if time.Sleep(10 * time.Millisecond); time.Now().After(deadline) {
				return &fs.PathError{Op: "rmdir", Path: hierarchy + cgroup, Err: syscall.EBUSY}
			}
		}
	}
	// A shim names its socket by what it serves, and one that is killed leaves it.
	_ = os.Remove(filepath.Join(shimSockets, digest.FromString(filepath.Join(r.options.Address, namespace, id)).Encoded()))
	return errors.Join(err, os.RemoveAll(filepath.Join(runcRoot, id)))
}
