package containerd

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
)

// forkedWithoutExec is the kernel's PF_FORKNOEXEC. A container's process has it until it is started.
const forkedWithoutExec = 0x40

// processesIn lists the processes of a cgroup and of those below it. Zombies are in none.
func processesIn(cgroup string) (pids []int, err error) {
	err = filepath.WalkDir(cgroup, func(folder string, entry fs.DirEntry, err error) error {
		var listed []byte
		if err == nil && entry.IsDir() {
			listed, err = os.ReadFile(filepath.Join(folder, "cgroup.procs"))
		}
		for field := range strings.FieldsSeq(string(listed)) {
			if pid, _ := strconv.Atoi(field); pid > 0 { // it is 0 for one in another process namespace
				pids = append(pids, pid)
			}
		}
		if folder != cgroup && errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
	return pids, err
}

// processes lists those of a container.
func (c cgroups) processes(id string) ([]int, error) {
	hierarchy := "devices" // the one that runc cannot do without
	if c.unified {
		hierarchy = ""
	}
	pids, err := processesIn(path.Join(cgroupRoot, hierarchy, c.folder(id)))
	if c.systemd && errors.Is(err, fs.ErrNotExist) { // it removes the cgroup with its last process
		return nil, nil
	}
	return pids, err
}

func statOf(pid int) (procfs.ProcStat, error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return procfs.ProcStat{}, err
	}
	return process.Stat()
}

// mainProcess returns the oldest of a container's processes that none of the others has started.
func mainProcess(pids []int) (main procfs.ProcStat, found bool) {
	var roots []procfs.ProcStat
	for _, pid := range pids {
		if stat, err := statOf(pid); err == nil && !slices.Contains(pids, stat.PPID) {
			roots = append(roots, stat)
		}
	}
	if len(roots) == 0 {
		return procfs.ProcStat{}, false
	}
	return slices.MinFunc(roots, func(a, b procfs.ProcStat) int { return cmp.Compare(a.Starttime, b.Starttime) }), true
}

// shimsOf walks /proc for the shims that were started for some containers. It reads no other program's
// command line, because that read hangs while the process is stuck in the kernel.
func shimsOf(ids []string) (pids []int, err error) {
	all, err := procfs.AllProcs()
	for _, process := range all {
		if name, _ := process.Comm(); name != "containerd-shim" { // the kernel keeps 15 characters
			continue
		}
		command, _ := process.CmdLine() // one that has just exited has none
		if slices.ContainsFunc(ids, func(id string) bool { return isShimOf(id, command) }) {
			pids = append(pids, process.PID)
		}
	}
	return pids, err
}

// isShimOf recognizes a container's shim by its command line. "delete" is containerd's own cleanup after a dead shim.
func isShimOf(id string, command []string) bool {
	hasFlag := func(name, value string) bool {
		i := slices.Index(command, name)
		return i > 0 && i+1 < len(command) && command[i+1] == value
	}
	return hasFlag("-namespace", namespace) && hasFlag("-id", id) &&
		filepath.Base(command[0]) == "containerd-shim-runc-v2" && command[len(command)-1] != "delete"
}
