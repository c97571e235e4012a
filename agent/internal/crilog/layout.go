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

// Attempt names one run of a container.
type Attempt struct {
	Namespace, Pod, UID, Container string
	Number                         int32
}

// Create makes an empty log where log shippers look for it, if dir is /var/log, and returns its path:
//
//	DIR/pods/NAMESPACE_POD_UID/CONTAINER/NUMBER.log
//	DIR/containers/POD_NAMESPACE_CONTAINER-HASH.log, a symlink to that
//
// link becomes a symlink to it too. That is how the agent finds the log, whatever dir is by then.
func Create(dir, link string, a Attempt) (path string, err error) {
	folder := fit(a.Namespace+"_", a.Pod, "_"+a.UID)
	path = filepath.Join(dir, "pods", folder, a.Container, fmt.Sprint(a.Number, ".log"))
	// A container that could not be started leaves its number to the next one.
	siblings, _ := os.ReadDir(filepath.Dir(link))
	for _, sibling := range siblings {
		other := filepath.Join(filepath.Dir(link), sibling.Name())
		if target, _ := os.Readlink(other); target == path || other == link {
			err = errors.Join(err, Remove(other))
		}
	}
	if err != nil {
		return "", err
	}
	// The link comes first, so that Remove finds whatever a crash leaves.
	if err := os.Symlink(path, link); err != nil {
		return "", err
	}
	alias := aliasOf(path, link)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.MkdirAll(filepath.Dir(alias), 0o755)); err != nil {
		return "", err
	}
	return path, errors.Join(os.WriteFile(path, nil, fileMode), os.Symlink(path, alias))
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

// Remove removes a file. If that is a link of Create's, the log goes first. What is gone already is no error.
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
