package volume

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/types"

	"berth/specs"
)

const maxLinks = 40

// SubPath returns a path to mount for a part of the volume at folder, making that part if it is missing.
// container and index say which of the pod's mounts it is for.
//
// The part's own path will not do: a container could swap it for a symlink before
// runc mounts it. So it is opened, and what was opened is mounted where no container can reach.
func (v Volumes) SubPath(uid types.UID, container string, index int, folder, subPath string) (string, error) {
	if problems := specs.IsInnerPath(subPath); len(problems) > 0 { // it may have come from variables
		return "", fmt.Errorf("the subPath %q %s", subPath, problems[0])
	}
	source, info, err := openWithin(folder, path.Clean(subPath))
	if err != nil {
		return "", fmt.Errorf("the subPath %q: %w", subPath, err)
	}
	defer func() { _ = source.Close() }()
	if err := v.mountMemory(uid); err != nil {
		return "", err
	}
	target := v.memory(uid, "subpaths", container, strconv.Itoa(index))
	err = errors.Join(
		v.Mounter.Unmount(target),
		ignore(os.Remove(target), fs.ErrNotExist),
		os.MkdirAll(filepath.Dir(target), 0o700),
	)
	if err != nil {
		return "", err
	}
	if info.IsDir() {
		err = os.Mkdir(target, 0o700)
	} else {
		err = os.WriteFile(target, nil, 0o600)
	}
	if err != nil {
		return "", err
	}
	return target, v.Mounter.Bind(source, target)
}

// openWithin opens a name of any type without reading it, following symlinks as long as they stay within the folder.
func openWithin(folder, name string) (*os.File, fs.FileInfo, error) {
	root, err := os.OpenRoot(folder)
	if err != nil {
		return nil, nil, err
	}
	defer func() { _ = root.Close() }()
	if err := makeLikeRoot(root, name); err != nil {
		return nil, nil, err
	}
	for range maxLinks {
		file, err := root.OpenFile(name, unix.O_PATH, 0) // opens a last symlink itself
		if err != nil {
			return nil, nil, err
		}
		info, err := file.Stat()
		if err == nil && info.Mode().Type() != fs.ModeSymlink {
			return file, info, nil
		}
		target, linkErr := root.Readlink(name)
		if err := errors.Join(err, linkErr, file.Close()); err != nil {
			return nil, nil, err
		}
		if path.IsAbs(target) {
			return nil, nil, fmt.Errorf("%s is a symlink that leads out of the volume", name)
		}
		name = name[:strings.LastIndex(name, "/")+1] + target
	}
	return nil, nil, unix.ELOOP
}

// makeLikeRoot makes the folders of a name that are missing, with the mode of the volume itself.
func makeLikeRoot(root *os.Root, name string) error {
	if _, err := root.Lstat(name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	top, err := root.Stat(".")
	if err := errors.Join(err, makeLikeRoot(root, path.Dir(name))); err != nil {
		return err
	}
	if err := root.Mkdir(name, 0o700); err != nil {
		return ignore(err, fs.ErrExist)
	}
	return root.Chmod(name, top.Mode()&(fs.ModePerm|fs.ModeSetgid|fs.ModeSticky))
}

// MakeMountPoint makes a place for source to be mounted at a name in a projected volume, where runc could
// not: it is read-only by then.
func MakeMountPoint(folder, name, source string) error {
	info, statErr := os.Stat(source)
	root, err := os.OpenRoot(folder)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	if _, err := root.Stat(name); statErr != nil || !errors.Is(err, fs.ErrNotExist) {
		return errors.Join(statErr, err)
	}
	if info.IsDir() {
		return makeFolders(root, name, nil)
	}
	return errors.Join(makeFolders(root, path.Dir(name), nil), root.WriteFile(name, nil, 0o644))
}
