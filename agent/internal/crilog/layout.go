package crilog

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Location says where the log of one run of a container is. If Dir is /var/log, that is where log shippers look:
//
//	DIR/pods/NAMESPACE_POD_UID/CONTAINER/ATTEMPT.log
//	DIR/containers/POD_NAMESPACE_CONTAINER-HASH.log, a symlink to that
type Location struct {
	Dir                            string
	Namespace, Pod, UID, Container string
	Attempt                        int32
	// Link is a symlink to the log too. That is how the agent finds it, whatever its Dir is by then.
	Link string
}

// Path returns the log's newest file.
func (l Location) Path() string {
	pod := fit(l.Namespace+"_", l.Pod, "_"+l.UID)
	return filepath.Join(l.Dir, "pods", pod, l.Container, fmt.Sprint(l.Attempt, ".log"))
}

// Create makes whatever is missing of the log and its symlinks.
func (l Location) Create() error {
	path := l.Path()
	// The link comes first, so that Remove finds whatever a crash leaves.
	if target, _ := os.Readlink(l.Link); target != path {
		if err := l.takeOver(); err != nil {
			return err
		}
		if err := errors.Join(remove(l.Link), os.Symlink(path, l.Link)); err != nil {
			return err
		}
	}
	alias := aliasOf(path, l.Link)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.MkdirAll(filepath.Dir(alias), 0o755)); err != nil {
		return err
	}
	if err := os.Symlink(path, alias); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	file, err := os.OpenFile(path, os.O_CREATE, fileMode)
	if err != nil {
		return err
	}
	return file.Close()
}

// takeOver removes the log of a container that could not be started, and so has left its number to this one.
func (l Location) takeOver() error {
	siblings, err := os.ReadDir(filepath.Dir(l.Link))
	for _, sibling := range siblings {
		other := filepath.Join(filepath.Dir(l.Link), sibling.Name())
		if target, _ := os.Readlink(other); target == l.Path() {
			err = errors.Join(err, Remove(other))
		}
	}
	return err
}

// fit shortens a pod's name so that a file's name with it is not too long.
func fit(before, pod, after string) string {
	return before + pod[:min(len(pod), max(unix.NAME_MAX-len(before)-len(after), 0))] + after
}

// aliasOf returns a log's name under DIR/containers. Shippers expect an ID of 64 hexadecimal digits in it.
func aliasOf(path, link string) string {
	container := filepath.Dir(path)
	pod := filepath.Dir(container)
	namespace, rest, _ := strings.Cut(filepath.Base(pod), "_")
	name, _, _ := strings.Cut(rest, "_")
	id := sha256.Sum256([]byte(filepath.Base(link)))
	alias := fit("", name, fmt.Sprintf("_%s_%s-%x.log", namespace, filepath.Base(container), id))
	return filepath.Join(pod, "..", "..", "containers", alias)
}

// Remove removes a file. If that is a Location's Link, the log goes first. What is gone already is no error.
func Remove(link string) error {
	if path, err := os.Readlink(link); err == nil {
		files := []string{aliasOf(path, link), path}
		for _, number := range rotated(path) {
			files = append(files, rotatedPath(path, number))
		}
		for _, file := range files {
			if err := remove(file); err != nil {
				return err
			}
		}
		// These fail while there are other logs in them.
		_ = os.Remove(filepath.Dir(path))
		_ = os.Remove(filepath.Dir(filepath.Dir(path)))
	}
	return remove(link)
}

// RemoveAll removes a folder, and the logs that its links lead to.
func RemoveAll(folder string) error {
	entries, _ := os.ReadDir(folder)
	for _, entry := range entries {
		if entry.Type() != fs.ModeSymlink {
			continue
		}
		if err := Remove(filepath.Join(folder, entry.Name())); err != nil {
			return err
		}
	}
	return os.RemoveAll(folder)
}

func remove(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Size returns the bytes in all of a log's files.
func Size(path string) int64 {
	size := sizeOf(path)
	for _, number := range rotated(path) {
		size += sizeOf(rotatedPath(path, number))
	}
	return size
}

func sizeOf(path string) int64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return info.Size()
}

// rotated returns the numbers of a log's older files, oldest first.
func rotated(path string) (numbers []int) {
	entries, _ := os.ReadDir(filepath.Dir(path))
	for _, entry := range entries {
		suffix, found := strings.CutPrefix(entry.Name(), filepath.Base(path)+".")
		if number, err := strconv.Atoi(suffix); found && err == nil {
			numbers = append(numbers, number)
		}
	}
	slices.Sort(numbers)
	return numbers
}

func rotatedPath(path string, number int) string { return path + "." + strconv.Itoa(number) }
