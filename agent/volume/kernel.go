package volume

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Kernel is the Mounter of a real host.
type Kernel struct{}

// Tmpfs implements Mounter.
func (Kernel) Tmpfs(folder string, size int64) error {
	var own, parent unix.Stat_t
	err := errors.Join(unix.Stat(folder, &own), unix.Stat(filepath.Dir(folder), &parent))
	if err != nil || own.Dev != parent.Dev {
		return pathError("stat", folder, err)
	}
	options := fmt.Sprintf("mode=%o", own.Mode&0o777)
	if size > 0 {
		options += fmt.Sprint(",size=", size)
	}
	err = unix.Mount("tmpfs", folder, "tmpfs", 0, options+",noswap") // so that no Secret reaches a disk
	if errors.Is(err, unix.EINVAL) {                                 // before Linux 6.4, or in a user namespace
		err = unix.Mount("tmpfs", folder, "tmpfs", 0, options)
	}
	return pathError("mount", folder, err)
}

// Bind implements Mounter. Detaching the copy of a shared mount would detach the host's too. So Bind
// leaves out the mounts below the source, and makes the target a slave mount: later mounts propagate to
// it, and nothing propagates back.
func (Kernel) Bind(source *os.File, target string) error {
	if err := unix.Mount(fmt.Sprint("/proc/self/fd/", source.Fd()), target, "", unix.MS_BIND, ""); err != nil {
		return pathError("mount", target, err)
	}
	return pathError("mount", target, unix.Mount("", target, "", unix.MS_SLAVE, ""))
}

// Unmount implements Mounter.
func (Kernel) Unmount(target string) error {
	err := unix.Unmount(target, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
	return pathError("unmount", target, ignore(ignore(err, unix.EINVAL), unix.ENOENT))
}

func pathError(operation, path string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: operation, Path: path, Err: err}
}
