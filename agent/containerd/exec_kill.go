package containerd

import (
	"slices"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

// reapTimeout bounds each of the two passes of killCommand.
const reapTimeout = time.Second

// command is a process that Exec has started, and the session that the OCI runtime has made for it.
type command struct{ pid, session int }

// commandOf is for a process that has just been started. It leads its session under runc, but not under crun.
func commandOf(pid int) command {
	started := command{pid: pid, session: pid}
	process, err := statOf(pid)
	if err != nil {
		return started
	}
	if shim, err := statOf(process.PPID); err == nil && shim.Session != process.Session {
		started.session = process.Session
	}
	return started
}

// killCommand kills a command that Exec has started, with its children. The shim would kill only the first process.
//
// Children die before their parents, which so get to reap them. Orphans would go to the container's first process,
// and if that reaps nothing, the zombies of a probe would in time use up the container's limit of processes.
func (c cgroups) killCommand(id string, started command) {
	tree := c.commandTree(id, started)
	deadline := time.Now().Add(reapTimeout)
	for _, process := range slices.Backward(tree) {
		_ = syscall.Kill(process.PID, syscall.SIGKILL) // it may have exited
		for isParentIn(tree, process) && isListed(process.PID) && time.Now().Before(deadline) {
			time.Sleep(time.Millisecond)
		}
	}
	// A parent may have started more meanwhile.
	for deadline = time.Now().Add(reapTimeout); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		tree = c.commandTree(id, started)
		if len(tree) == 0 {
			return
		}
		for _, process := range tree {
			_ = syscall.Kill(process.PID, syscall.SIGKILL)
		}
	}
}

// commandTree lists the processes of a container that belong to a command, parents first: the members of its session,
// and their descendants.
func (c cgroups) commandTree(id string, started command) (tree []procfs.ProcStat) {
	pids, _ := c.processes(id) // without them, the shim still kills the first
	var members []procfs.ProcStat
	children := map[int][]procfs.ProcStat{}
	for _, pid := range pids {
		stat, err := statOf(pid)
		if err != nil {
			continue
		}
		children[stat.PPID] = append(children[stat.PPID], stat)
		if stat.Session == started.session || stat.PID == started.pid {
			members = append(members, stat)
		}
	}
	for _, member := range members {
		if !isParentIn(members, member) {
			tree = append(tree, member)
		}
	}
	for i := 0; i < len(tree); i++ {
		tree = append(tree, children[tree[i].PID]...)
		delete(children, tree[i].PID)
	}
	return tree
}

func isParentIn(processes []procfs.ProcStat, child procfs.ProcStat) bool {
	return slices.ContainsFunc(processes, func(p procfs.ProcStat) bool { return p.PID == child.PPID })
}

// isListed reports whether a process exists, if only as a zombie.
func isListed(pid int) bool { return syscall.Kill(pid, 0) == nil }
