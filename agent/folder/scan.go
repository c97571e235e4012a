package folder

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"berth/internal/kustomize"
	"berth/specs"
)

// maxDepth is how deep subfolders may be nested.
const maxDepth = 16

// listing is the folder's sources at one moment, none of them read yet.
type listing struct {
	sources []source
	// markers names the files by which an operator may have accepted the folder; see checkpoint.marker.
	markers []string
	// fingerprint differs whenever one of the sources does, or the disk under it.
	fingerprint string
}

type scanner struct {
	listing
	text         strings.Builder
	known, trees map[string]*tree // of the last scan, and of this one
}

// scan asks the file system and not inotify, which loses track when a folder is
// swapped or its symlink turned, as a checkout does, and hears nothing from a network mount.
func (f *Follower) scan() listing {
	s := scanner{known: f.trees, trees: map[string]*tree{}}
	s.scanFolder(filepath.Clean(f.Path), nil)
	if f.VersionFile != "" {
		s.text.WriteString(fingerprintOf(f.VersionFile))
	}
	s.fingerprint, f.trees = s.text.String(), s.trees
	return s.listing
}

// readFolder refuses a folder that a symlink has put inside itself. Stopping at maxDepth alone would take too long:
// three such symlinks make 3^16 paths.
func readFolder(folder string, parents []fs.FileInfo) (fs.FileInfo, []fs.DirEntry, error) {
	info, err := os.Stat(folder)
	if err != nil {
		return nil, nil, err
	}
	isSame := func(parent fs.FileInfo) bool { return os.SameFile(parent, info) }
	if len(parents) > maxDepth || slices.ContainsFunc(parents, isSame) {
		return nil, nil, syscall.ELOOP
	}
	entries, err := os.ReadDir(folder)
	return info, entries, err
}

func (s *scanner) scanFolder(folder string, parents []fs.FileInfo) {
	own, entries, err := readFolder(folder, parents)
	if err != nil {
		s.addUnreadable(source{path: folder}, err)
		return
	}
	s.text.WriteString(stamp(folder, own))
	for _, entry := range entries {
		if len(parents) == 0 && strings.HasPrefix(entry.Name(), markerPrefix) {
			s.markers = append(s.markers, entry.Name())
			s.text.WriteString(entry.Name())
		}
	}
	if slices.ContainsFunc(entries, kustomize.IsFile) {
		s.addTree(folder)
		return
	}
	for _, entry := range entries {
		if specs.IsHidden(entry.Name()) {
			continue
		}
		path := filepath.Join(folder, entry.Name())
		switch info, err := os.Stat(path); {
		case err != nil:
			s.addUnreadable(source{path: path, optional: !specs.IsManifestName(entry.Name())}, err)
		case info.IsDir():
			s.scanFolder(path, append(parents, own))
		case info.Mode().IsRegular() && specs.IsManifestName(entry.Name()):
			s.sources = append(s.sources, source{path: path})
			s.text.WriteString(stamp(path, info))
		}
	}
}

func (s *scanner) addTree(folder string) {
	t := s.known[folder]
	if t == nil {
		t = &tree{dir: folder}
	}
	t.refresh()
	s.trees[folder] = t
	s.sources = append(s.sources, source{path: folder, tree: t})
	s.text.WriteString(t.fingerprint)
}

func (s *scanner) addUnreadable(unreadable source, err error) {
	unreadable.problems = specs.Problems{specs.Unreadable(unreadable.path, err)}
	s.sources = append(s.sources, unreadable)
	fmt.Fprintln(&s.text, unreadable.path, err)
}

// stamp differs when a file is changed or replaced, and when a folder is replaced.
func stamp(path string, info fs.FileInfo) string {
	stat := info.Sys().(*syscall.Stat_t)
	if info.IsDir() {
		return fmt.Sprintln(path, stat.Dev, stat.Ino)
	}
	return fmt.Sprintln(path, stat.Dev, stat.Ino, stat.Size, stat.Ctim)
}

// fingerprintOf joins the stamps of those paths that exist.
func fingerprintOf(paths ...string) string {
	var fingerprint strings.Builder
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil {
			fingerprint.WriteString(stamp(path, info))
		}
	}
	return fingerprint.String()
}
