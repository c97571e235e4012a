package doctor

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strings"

	"berth/agent/containerd"
	"berth/agent/internal/cgroupfs"
	"berth/agent/layout"
)

const installRuntime = "run 'apt-get install containerd runc', or install Docker's containerd.io"

// checkContainerd also returns the folder that images are unpacked in, if it is known.
func (o *Options) checkContainerd(ctx context.Context) (Finding, string) {
	address := cmp.Or(o.ContainerdAddress, containerd.DefaultAddress)
	private := layout.Folders{State: o.StateDir, Run: o.RunDir}.Containerd()
	if o.ContainerdAddress == "" && containerd.Reachable(private.Address()) {
		address = private.Address()
	}
	if !containerd.Reachable(address) {
		_, noSystemd := os.Stat("/run/systemd/system")
		switch _, missing := exec.LookPath("containerd"); {
		case o.ContainerdAddress != "":
			return fault("nothing answers at "+address, "start containerd there, or correct --containerd-address"), ""
		case missing != nil:
			return fault("it is not installed", installRuntime), ""
		case noSystemd != nil:
			return o.checkPrivate(ctx, private), ""
		}
		const remedy = "run 'systemctl start containerd'; 'journalctl -u containerd' says why it stopped"
		return fault("nothing answers at "+address, remedy), ""
	}
	found, err := containerd.Examine(ctx, address, o.Snapshotter)
	if err != nil {
		text := fmt.Sprintf("it listens at %s but does not answer: %v", address, err)
		return fault(text, "restart it, which stops no pod"), ""
	}
	return assessContainerd(found, address, o.Snapshotter), found.SnapshotDir
}

// checkPrivate tries the containerd that the agent would start, on the file system where it would be.
func (o *Options) checkPrivate(ctx context.Context, private containerd.Private) Finding {
	const plan = "none is running, so the agent will start a private one"
	found, err := containerd.ExaminePrivate(ctx, nearestExisting(private.StateDir), o.Snapshotter)
	if err != nil {
		return fault(plan+", and a trial of that failed: "+err.Error(), "check the state folder's disk, or "+installRuntime)
	}
	finding := assessContainerd(found, "", o.Snapshotter)
	if finding.Verdict == OK {
		return healthy(plan + "; version " + found.Version + " passed a trial" + describeCrun(found))
	}
	finding.Text = plan + ", but " + finding.Text
	return finding
}

func assessContainerd(found containerd.Findings, address, snapshotter string) Finding {
	var major, minor int
	_, err := fmt.Sscanf(strings.TrimPrefix(found.Version, "v"), "%d.%d", &major, &minor)
	switch {
	case err == nil && slices.Compare([]int{major, minor}, []int{1, 6}) < 0:
		return fault("version "+found.Version+" is too old", "install 1.6 or later")
	case found.SnapshotterFault != "":
		return fault(fmt.Sprintf("the snapshotter %s cannot be used: %s", snapshotter, found.SnapshotterFault),
			"for overlayfs, run 'modprobe overlay' and restart containerd; "+
				"or set BERTH_SNAPSHOTTER=native, which takes more disk")
	case strings.Contains(found.ContainerFault, "mount") && strings.Contains(found.ContainerFault, "overlay"):
		return fault("a container's root cannot be mounted: "+found.ContainerFault,
			"put containerd's folder on a file system such as ext4 or XFS, not on an overlay or NFS "+
				"(in a container, mount a volume there); or set BERTH_SNAPSHOTTER=native, which takes more disk")
	case found.ContainerFault != "":
		return fault("a trial container cannot be made: "+found.ContainerFault,
			"fix any other fault first; in a container, run it privileged")
	}
	text := fmt.Sprintf("version %s answers at %s, with the snapshotter %s", found.Version, address, snapshotter)
	return healthy(text + describeCrun(found))
}

// describeCrun is no warning, since a node needs no crun.
func describeCrun(found containerd.Findings) string {
	switch {
	case found.Crun == "":
		return ""
	case found.CrunFault != "":
		return "; only runc works, for crun cannot make a container: " + found.CrunFault
	}
	return "; runc and crun both work"
}

// checkRegistries reads the files that each pull reads.
func (o *Options) checkRegistries() (findings []Finding) {
	for _, err := range containerd.CheckRegistries(o.DockerConfig, o.HostsDir) {
		findings = append(findings, fault(err.Error(), "correct or remove that file, since the pulls that need it fail"))
	}
	if len(findings) == 0 {
		return []Finding{healthy("no broken hosts.toml or config.json was found")}
	}
	return findings
}

func checkRunc(ctx context.Context) Finding {
	for _, program := range []string{"runc", "containerd-shim-runc-v2"} {
		if _, err := exec.LookPath(program); err != nil {
			return fault(program+" is not on the PATH", installRuntime)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	output, err := exec.CommandContext(ctx, "runc", "--version").CombinedOutput()
	line, _, _ := strings.Cut(string(output), "\n")
	if err != nil {
		return fault(fmt.Sprintf("it does not run: %v: %s", err, line), "reinstall it")
	}
	return healthy(strings.TrimPrefix(line, "runc "))
}

// checkCgroups looks at what is mounted at /sys/fs/cgroup.
func checkCgroups(root fs.FS) Finding {
	mounted := cgroupfs.Controllers(root)
	version, needed := "v1", []string{"cpu", "memory", "devices"}
	if mounted.Unified {
		version, needed = "v2", []string{"cpu", "memory"}
	}
	missing := slices.DeleteFunc(needed, mounted.Has)
	const otherKernel = "boot a kernel that has them, with no cgroup_disable on its command line; " +
		"in a container, have them delegated"
	lacks := version + " lacks the controllers " + strings.Join(missing, ", ")
	switch {
	case len(missing) == 0:
		return healthy(version + ", with the controllers for limits")
	case len(missing) == 3:
		return fault("none are mounted", "run 'mount -t cgroup2 none /sys/fs/cgroup'")
	case slices.Contains(missing, "devices"):
		return fault(lacks, otherKernel)
	case slices.Equal(missing, []string{"memory"}):
		return warning(version+" lacks the memory controller, so a container with a memory limit cannot start",
			"add cgroup_enable=memory to the kernel's command line "+
				"(on a Raspberry Pi, in /boot/firmware/cmdline.txt) and reboot")
	}
	return warning(lacks+", so a container with such a limit cannot start", otherKernel)
}
