package containerd

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/containerd/containerd/v2/core/containers"
	"github.com/containerd/containerd/v2/pkg/oci"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"berth/agent/pod"
)

// This file makes a container under crun what it would be under runc.

// addRuncDefaults spells out in a spec what runc does without being asked.
func addRuncDefaults(spec *oci.Spec) error {
	// The clients of VPNs make /dev/net/tun for themselves. It is of no use without CAP_NET_ADMIN.
	tun := specs.LinuxDeviceCgroup{Allow: true, Type: "c", Major: new(int64(10)), Minor: new(int64(200)), Access: "rwm"}
	if rules := spec.Linux.Resources.Devices; len(rules) > 0 && !rules[0].Allow { // a privileged one may open any
		spec.Linux.Resources.Devices = append(rules, tun)
	}
	for i, m := range spec.Mounts {
		if m.Type != "bind" || !slices.Contains(m.Options, "rw") {
			continue
		}
		kept, err := restrictionsOf(m.Source)
		if err != nil {
			return err
		}
		spec.Mounts[i].Options = append(m.Options, kept...) // a later "ro" overrides "rw"
	}
	return nil
}

// checkCrun fails if crun has made a container outside its cgroup, where no limit would hold. See findCrun.
func (r *Runtime) checkCrun(record containers.Container) error {
	if filepath.Base(ociRuntimeIn(record)) != "crun" {
		return nil
	}
	if state, _ := r.kernelState(record); state != pod.Created {
		return fmt.Errorf("%w: crun has left it outside the cgroup %s", pod.ErrCannotRun, r.cgroups.folder(record.ID))
	}
	return nil
}

var mountRestrictions = []struct {
	flag   int64
	option string
}{{unix.ST_RDONLY, "ro"}, {unix.ST_NOSUID, "nosuid"}, {unix.ST_NODEV, "nodev"}, {unix.ST_NOEXEC, "noexec"}}

// restrictionsOf returns those of the mount that a path is on. crun drops from a bind mount any that is not named.
func restrictionsOf(path string) (options []string, err error) {
	var mounted unix.Statfs_t
	if err := unix.Statfs(path, &mounted); err != nil {
		return nil, &os.PathError{Op: "statfs", Path: path, Err: err}
	}
	for _, restriction := range mountRestrictions {
		if int64(mounted.Flags)&restriction.flag != 0 { //nolint:unconvert // it has 32 bits on armv7
			options = append(options, restriction.option)
		}
	}
	return options, nil
}

// adjustOOMScores follows an exec. crun leaves the command the OOM score of the shim, which under systemd is so low
// that the kernel would sooner kill anything else. So every process of the container that has that score gets the
// container's. This fails only for a process that has gone.
func (c cgroups) adjustOOMScores(id string, mainPID, score int) {
	file := func(pid int) string { return fmt.Sprintf("/proc/%d/oom_score_adj", pid) }
	main, err := statOf(mainPID)
	if err != nil {
		return
	}
	ofShim, err := os.ReadFile(file(main.PPID))
	if err != nil {
		return
	}
	for range 2 { // the second pass is for children that were born during the first
		pids, _ := c.processes(id)
		for _, pid := range pids {
			if current, _ := os.ReadFile(file(pid)); bytes.Equal(current, ofShim) {
				_ = os.WriteFile(file(pid), []byte(strconv.Itoa(score)), 0)
			}
		}
	}
}
