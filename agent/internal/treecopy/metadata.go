package treecopy

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

func copyMetadata(from, to entry, stat *unix.Stat_t) error {
	xattrs, err := readXattrs(from.path())
	if err != nil {
		return err
	}
	return setMetadata(to, xattrs, stat)
}

// setMetadata comes after the content, or a folder's files would inherit its default ACL. The owner comes first,
// since a change of it clears the setuid bit and the capabilities.
func setMetadata(to entry, xattrs map[string]string, stat *unix.Stat_t) error {
	if err := unix.Fchownat(to.parent, to.name, int(stat.Uid), int(stat.Gid), unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return err
	}
	for name, value := range xattrs {
		err := unix.Lsetxattr(to.path(), name, []byte(value), 0)
		if err != nil && (isPortable(name) || !errors.Is(err, unix.ENOTSUP)) {
			return fmt.Errorf("its attribute %q: %w", name, err)
		}
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFLNK {
		if err := unix.Fchmodat(to.parent, to.name, stat.Mode&^unix.S_IFMT, 0); err != nil {
			return err
		}
	}
	return unix.UtimesNanoAt(to.parent, to.name, []unix.Timespec{stat.Atim, stat.Mtim}, unix.AT_SYMLINK_NOFOLLOW)
}

// isPortable reports whether an attribute means something on any file system. One like system.nfs4_acl, which
// NFS gives every file, or btrfs.compression, cannot be copied to another kind.
func isPortable(xattr string) bool {
	prefixes := []string{"user.", "trusted.", "security.", "system.posix_acl_"}
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(xattr, prefix) })
}

func readXattrs(path string) (map[string]string, error) {
	names, err := readSized(func(buffer []byte) (int, error) { return unix.Llistxattr(path, buffer) })
	if errors.Is(err, unix.ENOTSUP) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	xattrs := map[string]string{}
	for name := range strings.FieldsFuncSeq(string(names), func(r rune) bool { return r == 0 }) {
		value, err := readSized(func(buffer []byte) (int, error) { return unix.Lgetxattr(path, name, buffer) })
		if err != nil {
			return nil, fmt.Errorf("its attribute %q: %w", name, err)
		}
		xattrs[name] = string(value)
	}
	return xattrs, nil
}

// readSized makes a system call that returns the size that it needs when it is given no buffer.
func readSized(call func([]byte) (int, error)) ([]byte, error) {
	size, err := call(nil)
	if err != nil || size == 0 {
		return nil, err
	}
	buffer := make([]byte, size)
	size, err = call(buffer)
	return buffer[:max(size, 0)], err
}
