package claims

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/sys/mountinfo"
)

// mountUsers is what the kernel says containers have mounted. That holds with no agent, store or containerd.
type mountUsers struct {
	host       []*mountinfo.Info
	containers map[string][]*mountinfo.Info // by the ID of one process in each
}

func readMountUsers() (mountUsers, error) {
	root, err := os.Stat("/")
	if err != nil {
		return mountUsers{}, err
	}
	users := mountUsers{containers: map[string][]*mountinfo.Info{}}
	processes, _ := filepath.Glob("/proc/[0-9]*") // the pattern is sound
	seen := map[string]bool{}
	for _, process := range processes { // any may end meanwhile
		namespace, _ := os.Readlink(process + "/ns/mnt")
		itsRoot, err := os.Stat(process + "/root")
		if err != nil || os.SameFile(root, itsRoot) || seen[namespace] {
			continue
		}
		if table, err := os.Open(process + "/mountinfo"); err == nil {
			mounts, err := mountinfo.GetMountsFromReader(table, nil)
			_ = table.Close()
			users.containers[filepath.Base(process)], seen[namespace] = mounts, err == nil
		}
	}
	users.host, err = mountinfo.GetMounts(nil)
	return users, err
}

// checkUnused fails if a container has a folder mounted, or a part of it. It would go on writing to the displaced data.
func (u mountUsers) checkUnused(folder string) error {
	var holder *mountinfo.Info
	mountPoint := mountPointOf(folder)
	for _, m := range u.host {
		if m.Mountpoint == mountPoint {
			holder = m // the last is on top
		}
	}
	if holder == nil {
		return nil
	}
	onDisk := filepath.Join(holder.Root, strings.TrimPrefix(folder, holder.Mountpoint))
	for process, mounts := range u.containers {
		for _, m := range mounts {
			if m.Major == holder.Major && m.Minor == holder.Minor && isWithin(m.Root, onDisk) {
				return fmt.Errorf("a container (process %s) still uses %s; stop its pod, "+
					"or all pods with 'sudo berth reset', which keeps the data", process, folder)
			}
		}
	}
	return nil
}
