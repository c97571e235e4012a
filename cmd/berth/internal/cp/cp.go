// Package cp copies files to and from a container, by running tar in it.
package cp

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"

	"berth/agent/pod"
)

// Location is an argument of cp. Its Pod is empty if it is on this host.
type Location struct{ Namespace, Pod, Path string }

// ParseLocation reads PATH or [NAMESPACE/]POD:PATH. A word that begins with a slash or a dot is a local path.
func ParseLocation(word string) (Location, error) {
	where, file, isRemote := strings.Cut(word, ":")
	if word != "" && (!isRemote || word[0] == '/' || word[0] == '.') {
		return Location{Path: word}, nil
	}
	l := Location{Pod: where, Path: file}
	if namespace, name, ok := strings.Cut(where, "/"); ok {
		l.Namespace, l.Pod = namespace, name
	}
	if l.Pod == "" || l.Path == "" || strings.Contains(l.Pod, "/") {
		return l, fmt.Errorf("%q is neither a local path nor [NAMESPACE/]POD:PATH", word)
	}
	return l, nil
}

// Container is one end of a copy.
type Container struct {
	// Exec runs a process in it. An exit code other than 0 is an error.
	Exec   func(context.Context, pod.Process) error
	Stderr io.Writer
	Warn   func(string)
}

// Upload copies a local file or folder to dest, or into it if that is a folder.
// With preserve, the files keep their owners and modes.
func (c Container) Upload(ctx context.Context, source, dest string, preserve bool) error {
	if _, err := os.Lstat(source); err != nil {
		return err
	}
	folder, name := split(dest)
	if strings.HasSuffix(dest, "/") || c.isFolder(ctx, dest) {
		folder, name = dest, filepath.Base(source)
	}
	if name == ".." {
		name = "."
	}
	command := []string{"tar", "-xmf", "-", "-C", folder}
	if !preserve {
		command = append(command, "--no-same-permissions", "--no-same-owner")
	}
	archive, writer := io.Pipe()
	packed := make(chan error, 1)
	go func() {
		err := pack(writer, source, name, c.Warn)
		writer.CloseWithError(err)
		packed <- err
	}()
	err := c.tar(ctx, pod.Process{Command: command, Stdin: archive, Stdout: io.Discard})
	_ = archive.Close()
	if failure := <-packed; failure != nil && !errors.Is(failure, io.ErrClosedPipe) {
		return failure
	}
	return err
}

func (c Container) isFolder(ctx context.Context, name string) bool {
	test := pod.Process{Command: []string{"test", "-d", name}, Stdout: io.Discard, Stderr: io.Discard}
	return c.Exec(ctx, test) == nil
}

// Download copies a file to dest, or into it if that is a folder. Of a folder, it copies the contents into dest.
func (c Container) Download(ctx context.Context, source, dest string) error {
	folder, name := split(source)
	command := []string{"tar", "-cf", "-", "-C", folder, "./" + name} // with the dot, it is never an option
	archive, writer := io.Pipe()
	unpacked := make(chan error, 1)
	go func() {
		err := unpack(archive, name, dest, c.Warn)
		if err == nil {
			_, _ = io.Copy(io.Discard, archive) // its padding
		}
		archive.CloseWithError(err)
		unpacked <- err
	}()
	err := c.tar(ctx, pod.Process{Command: command, Stdout: writer})
	writer.CloseWithError(err)
	if failure := <-unpacked; failure != nil && (err == nil || !errors.Is(failure, errEmpty)) {
		return failure
	}
	return err
}

// split returns a path's folder, and its name in that folder.
func split(file string) (folder, name string) {
	file = path.Clean(file)
	if name = path.Base(file); name == "/" || name == ".." {
		return file, "."
	}
	return path.Dir(file), name
}

func (c Container) tar(ctx context.Context, process pod.Process) error {
	process.Stderr = c.Stderr
	err := c.Exec(ctx, process)
	if err != nil && strings.Contains(err.Error(), "executable file not found") {
		return fmt.Errorf("cp needs the program tar in the container: %w", err)
	}
	return err
}
