package folder

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// maxLinks is the most symlinks that Linux follows in one path.
const maxLinks = 40

// mount is what is mounted at one mount point.
type mount struct {
	// Types names the file systems that are stacked there, the lowest first.
	Types string `json:"types"`
	// ID is statfs's. Some file systems derive it from their UUID. Others get a
	// new one at each boot, so a change says only that it may be another disk.
	ID string `json:"id"`
}

// depth is how many file systems are stacked at the mount point.
func (m mount) depth() int { return len(strings.Fields(m.Types)) }

// mountTable returns what is mounted at a path, if anything.
type mountTable func(path string) (mount, bool)

func hostMounts() (mountTable, error) {
	all, err := mountinfo.GetMounts(nil)
	if err != nil {
		return nil, fmt.Errorf("cannot tell whether its disk is mounted: %w", err)
	}
	types := map[string][]string{}
	for _, m := range all {
		types[m.Mountpoint] = append(types[m.Mountpoint], m.FSType)
	}
	return func(path string) (mount, bool) {
		var stat unix.Statfs_t
		if types[path] == nil || unix.Statfs(path, &stat) != nil {
			return mount{}, false
		}
		return mount{strings.Join(types[path], " "), fmt.Sprintf("%x %x", stat.Type, stat.Fsid.Val)}, true
	}, nil
}

// disks compares the mount points and symlinks on the way to the folder's files with those of a checkpoint.
// Device numbers play no part: they change across boots, and a bind mount shares its number.
type disks struct {
	folder string
	before checkpoint
	table  mountTable
	err    error // from reading the table

	mounts    map[string]mount
	links     map[string]string
	unmounted map[string]bool // mount points
	// changed is the paths that lead to what may be another disk, though no symlink was turned to it.
	changed map[string]bool
}

func newDisks(folder string, before checkpoint, readMounts func() (mountTable, error)) *disks {
	d := &disks{
		folder: filepath.Clean(folder), before: before,
		mounts: map[string]mount{}, links: map[string]string{},
		unmounted: map[string]bool{}, changed: map[string]bool{},
	}
	d.table, d.err = readMounts()
	return d
}

// check records the way to some paths, which need not exist, and reports whether every disk on it is still mounted.
func (d *disks) check(paths ...string) bool {
	return d.err == nil && !slices.ContainsFunc(paths, func(path string) bool { return !d.walk(path) })
}

// walk resolves a path one name at a time, as the kernel does.
func (d *disks) walk(path string) bool {
	_, err := os.Lstat(path)
	// A disk that only hides the manifests is not theirs, and must not be missed once it has been taken away again.
	adopt := d.before.accepted || err == nil && path != d.folder
	absolute, _ := filepath.Abs(path) // without a working directory, a relative folder cannot be read either
	at, rest := "/", strings.Split(absolute, "/")
	links, turned := 0, false
	for len(rest) > 0 && links <= maxLinks {
		at, rest = filepath.Join(at, rest[0]), rest[1:]
		if at == "/" {
			continue
		}
		was, known := d.before.Mounts[at]
		is, mounted := d.table(at)
		if known && is.ID != was.ID && is.depth() < was.depth() {
			d.unmounted[at] = true
			return false
		}
		if mounted && (known || turned || adopt) {
			d.mounts[at] = is
		}
		if is.ID != was.ID && (known || !turned) {
			d.changed[path] = true
		}
		target, err := os.Readlink(at)
		if err != nil {
			turned = turned || d.before.Links[at] != ""
			continue
		}
		d.links[at] = target
		links++
		turned = turned || target != d.before.Links[at]
		at, rest = filepath.Dir(at), append(strings.Split(target, "/"), rest...)
		if filepath.IsAbs(target) {
			at = "/"
		}
	}
	return true
}
