package claims

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"berth/agent/internal/snapshots"
)

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// isEmpty reports whether a path is a folder with nothing in it but what mkfs makes.
func isEmpty(path string) bool {
	if !isFolder(path) { // opening a device or a pipe could have effects
		return false
	}
	folder, err := os.Open(path)
	if err != nil {
		return false
	}
	defer func() { _ = folder.Close() }()
	names, err := folder.Readdirnames(2)
	return errors.Is(err, io.EOF) || slices.Equal(names, []string{"lost+found"})
}

func hasData(path string) bool {
	_, err := os.Stat(path)
	return err == nil && !isEmpty(path)
}

func isMountPoint(path string) bool {
	var stat unix.Statx_t
	return unix.Statx(unix.AT_FDCWD, path, 0, 0, &stat) == nil && stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
}

// mountPointOf returns where the file system that holds a path is mounted.
func mountPointOf(path string) string {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return ""
	}
	for path != filepath.Dir(path) && !isMountPoint(path) {
		path = filepath.Dir(path)
	}
	return path
}

// nearestFolder returns a path if it is a folder, and otherwise the nearest of its parents that is.
func nearestFolder(path string) string {
	for !isFolder(path) && path != filepath.Dir(path) {
		path = filepath.Dir(path)
	}
	return path
}

// syncParents makes a new folder's whole path durable. Those that are read-only, or of a kind that
// cannot be synced, need none.
func syncParents(path string) error {
	for path != filepath.Dir(path) {
		path = filepath.Dir(path)
		err := snapshots.SyncFolder(path)
		if err != nil && !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.EROFS) {
			return err
		}
	}
	return nil
}
