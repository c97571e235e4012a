package containerd

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// runcRoot is where shims have runc keep its state, whatever containerd's own folders are.
const runcRoot = "/run/containerd/runc/" + namespace

// removeStrays cleans up after a task that containerd has lost track of.
//
// When its client dies in the middle of creating or deleting a task, containerd
// abandons the call, and can leave the shim running, runc's child waiting and
// the cgroups in place. It offers no way to find these again but the container's ID.
func (r *Runtime) removeStrays(id string) error {
	cgroup := filepath.Join("/", r.options.CgroupParent, id)
	processes, err := filepath.Glob("/proc/[0-9]*")
	for _, process := range processes {
		command, _ := os.ReadFile(process + "/cmdline") // one that has just exited has none
		program, arguments, _ := strings.Cut(string(command), "\x00")
		stray := false
		switch filepath.Base(program) {
		case "containerd-shim-runc-v2":
			stray = strings.HasPrefix(arguments, "-namespace\x00"+namespace+"\x00") && strings.Contains(arguments, "\x00-id\x00"+id+"\x00")
		case "runc":
			groups, _ := os.ReadFile(process + "/cgroup")
			stray = strings.Contains(string(groups), cgroup+"\n")
		}
		if pid, _ := strconv.Atoi(filepath.Base(process)); stray {
			_ = syscall.Kill(pid, syscall.SIGKILL) // it fails only if the process has gone
		}
	}
	hierarchies, _ := filepath.Glob("/sys/fs/cgroup/*")
	for _, hierarchy := range append(hierarchies, "/sys/fs/cgroup") {
		if removeErr := syscall.Rmdir(hierarchy + cgroup); errors.Is(removeErr, syscall.EBUSY) {
			err = errors.Join(err, &fs.PathError{Op: "rmdir", Path: hierarchy + cgroup, Err: removeErr})
		}
	}
	return errors.Join(err, os.RemoveAll(filepath.Join(runcRoot, id)))
}
