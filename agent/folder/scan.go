package folder

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"berth/specs"
)

// maxDepth ends a loop of symlinks.
const maxDepth = 16

// listing is the folder's manifest files at one moment.
type listing struct {
	paths []string
	// stamps differs whenever one of the files does.
	stamps   string
	problems specs.Problems
}

// scan asks the file system and not inotify, which loses track when a folder is
// swapped or its symlink turned, as a checkout does, and hears nothing from a network mount.
func (l *listing) scan(folder string, depth int) {
	entries, err := os.ReadDir(folder)
	if err == nil && depth > maxDepth {
		err = syscall.ELOOP
	}
	if err != nil {
		l.complain(folder, err)
		return
	}
	for _, entry := range entries {
		if specs.IsHidden(entry.Name()) {
			continue
		}
		path := filepath.Join(folder, entry.Name())
		switch info, err := os.Stat(path); {
		case err == nil && info.IsDir():
			l.scan(path, depth+1)
		case !specs.IsManifestName(entry.Name()):
		case err != nil:
			l.complain(path, err)
		case info.Mode().IsRegular():
			stat := info.Sys().(*syscall.Stat_t)
			l.paths, l.stamps = append(l.paths, path), l.stamps+fmt.Sprintln(path, stat.Ino, stat.Size, stat.Ctim)
		}
	}
}

func (l *listing) complain(path string, err error) {
	l.problems = append(l.problems, specs.Unreadable(path, err))
	l.stamps += fmt.Sprintln(path, err)
}

// scanned is what one file asks for. If it has problems, it asks for nothing.
type scanned struct {
	path               string
	manifests          []specs.Manifest
	problems, warnings specs.Problems
}

func read(path string) scanned {
	var reader specs.Reader
	reader.ReadPath(path)
	if len(reader.Manifests)+len(reader.Problems)+len(reader.Warnings) == 0 {
		reader.Problems = specs.Problems{{Source: path, Message: "it has no manifest; to remove its objects, remove the file"}}
	}
	return scanned{path, reader.Manifests, reader.Problems, reader.Warnings}
}
