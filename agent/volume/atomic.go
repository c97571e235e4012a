package volume

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"berth/agent/inputs"
)

// dataLink points to the current files. Programs that reload their settings watch for this name.
const dataLink = "..data"

func isWritten(folder string) bool {
	_, err := os.Stat(filepath.Join(folder, dataLink))
	return err == nil
}

// writeAtomically makes a folder show exactly some files, so that a reader sees all of the old or all of the new.
//
// The files go in a hidden folder that is named by their digest, dataLink is switched to it by one rename, and each
// visible name is a link through dataLink. Every step is idempotent, so the next call repairs a crash in between.
func writeAtomically(folder string, files map[string]inputs.File, group *int64) error {
	root, err := os.OpenRoot(folder)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()

	digest := sha256.New()
	names := slices.Sorted(maps.Keys(files))
	visible := map[string]bool{}
	for _, name := range names {
		_, _ = fmt.Fprintf(digest, "%q %o %x\n", name, files[name].Mode, sha256.Sum256(files[name].Data))
		top, _, _ := strings.Cut(name, "/")
		visible[top] = true
	}
	version := fmt.Sprintf("..%x", digest.Sum(nil)[:12])
	if current, _ := root.Readlink(dataLink); current != version {
		const nextLink = dataLink + "_tmp"
		err := errors.Join(root.RemoveAll(version), root.RemoveAll(nextLink), makeFolders(root, version, group))
		if err != nil {
			return err
		}
		for _, name := range names {
			if err := writeFile(root, path.Join(version, name), files[name], group); err != nil {
				return err
			}
		}
		if err := root.Symlink(version, nextLink); err != nil {
			return err
		}
		if err := root.Rename(nextLink, dataLink); err != nil {
			return err
		}
	}
	return relink(root, version, visible)
}

// relink adds the links that are missing, and removes old links and versions. Other entries are mount points.
func relink(root *os.Root, version string, visible map[string]bool) error {
	for name := range visible {
		if err := ignore(root.Symlink(path.Join(dataLink, name), name), fs.ErrExist); err != nil {
			return err
		}
	}
	entries, err := fs.ReadDir(root.FS(), ".")
	for _, entry := range entries {
		name := entry.Name()
		inUse := name == dataLink || name == version || visible[name]
		if !inUse && (entry.Type() == fs.ModeSymlink || strings.HasPrefix(name, "..")) {
			err = errors.Join(err, root.RemoveAll(name))
		}
	}
	return err
}

// makeFolders sets the modes separately, so that no umask hides a file from a pod that is not root.
func makeFolders(root *os.Root, name string, group *int64) error {
	mode := fs.FileMode(0o755)
	if group != nil {
		mode |= fs.ModeSetgid
	}
	err := root.MkdirAll(name, 0o755)
	for ; name != "." && err == nil; name = path.Dir(name) {
		err = errors.Join(chgrp(root, name, group), root.Chmod(name, mode))
	}
	return err
}

func writeFile(root *os.Root, name string, file inputs.File, group *int64) error {
	if group != nil {
		file.Mode |= 0o440
	}
	if err := makeFolders(root, path.Dir(name), group); err != nil {
		return err
	}
	if err := root.WriteFile(name, file.Data, 0o600); err != nil {
		return err
	}
	return errors.Join(chgrp(root, name, group), root.Chmod(name, file.Mode))
}

func chgrp(root *os.Root, name string, group *int64) error {
	if group == nil {
		return nil
	}
	return root.Lchown(name, -1, int(*group))
}
