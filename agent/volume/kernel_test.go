package volume_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"berth/agent/volume"
)

// inOwnMounts runs the test again in user and mount namespaces of its own, and reports whether this is that run.
func inOwnMounts(t *testing.T) bool {
	const inside = "BERTH_TEST_OWN_MOUNTS"
	if os.Getenv(inside) != "" {
		return true
	}
	cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), inside+"=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWUSER, Unshareflags: syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}}, GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	output, err := cmd.CombinedOutput()
	if _, ran := errors.AsType[*exec.ExitError](err); ran {
		t.Errorf("%s", output)
	} else if err != nil {
		t.Skip("this user may not make namespaces: ", err)
	}
	return false
}

func TestAnEmptyDirInMemoryHasItsLimit(t *testing.T) {
	if !inOwnMounts(t) {
		return
	}
	n := newNode(t, volume.Kernel{}, "emptyDir: {medium: Memory, sizeLimit: 1Mi}", "")
	folder := n.prepare()
	must(t, os.WriteFile(folder+"/file", []byte("data"), 0o600))
	var stat unix.Statfs_t
	must(t, unix.Statfs(n.prepare(), &stat))
	equal(t, "size, mode and content", fmt.Sprint(stat.Blocks*uint64(stat.Bsize), " ", modes(t, folder, 0, "."), " ", content(folder+"/file")), "1048576 dtrwxrwxrwx data")
	must(t, errors.Join(n.Remove(uid), n.Remove(uid)))
	equal(t, "what is left", entries(t, n.Memory), "")
}

func TestRemovingAPodLeavesWhatItsSubPathShowed(t *testing.T) {
	if !inOwnMounts(t) {
		return
	}
	n := newNode(t, volume.Kernel{}, "hostPath: {path: HERE/media}", "")
	// Under systemd, all mounts are shared.
	must(t, errors.Join(volume.Kernel{}.Tmpfs(n.folder, 0), unix.Mount("", n.folder, "", unix.MS_SHARED, "")))
	defer func() { must(t, volume.Kernel{}.Unmount(n.folder)) }()
	folder := n.prepare()
	target, err := n.SubPath(uid, "a", 0, folder, "disks")
	must(t, err)

	usb := folder + "/disks/usb"
	must(t, errors.Join(os.Mkdir(usb, 0o700), volume.Kernel{}.Tmpfs(usb, 0), os.WriteFile(usb+"/file", []byte("data"), 0o600)))
	must(t, errors.Join(os.Rename(folder+"/disks", folder+"/moved"), os.Symlink("/", folder+"/disks")))
	equal(t, "through the mount, with its path swapped", content(target+"/usb/file"), "data")
	must(t, n.Remove(uid))
	equal(t, "on the host afterwards", content(folder+"/moved/usb/file"), "data")
}
