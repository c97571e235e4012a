package treecopy

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// noteXattr has the characters that a tar must escape.
const noteXattr = "user.note=%3D"

// describe has a line for each entry, with all that a copy must keep.
func describe(t *testing.T, root string) string {
	var text strings.Builder
	must(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		var stat unix.Stat_t
		must(t, err, unix.Lstat(path, &stat))
		link, _ := os.Readlink(path)
		note, _ := readSized(func(b []byte) (int, error) { return unix.Lgetxattr(path, noteXattr, b) })
		var content []byte
		if entry.Type().IsRegular() {
			content, _ = os.ReadFile(path)
		}
		fmt.Fprintf(&text, "%q %o %d:%d %d links %v %q %q %d bytes %q\n", strings.TrimPrefix(path, root), stat.Mode,
			stat.Uid, stat.Gid, stat.Nlink, stat.Mtim, link, note, len(content), strings.Trim(string(content), "\x00"))
		return nil
	}))
	return text.String()
}

func TestACopyKeepsEverythingAndFollowsNoLink(t *testing.T) { testCopy(t, Copy) }

func TestSoDoesACopyIntoAFolder(t *testing.T) {
	testCopy(t, func(ctx context.Context, source, target string) error {
		return errors.Join(os.MkdirAll(filepath.Join(target, "a"), 0o700), CopyInto(ctx, source, target))
	})
}

func TestSoDoesATar(t *testing.T) {
	testCopy(t, func(ctx context.Context, source, target string) error {
		var content bytes.Buffer
		writer := tar.NewWriter(&content)
		must(t, Pack(ctx, writer, source, "top"), writer.Close())
		reader := tar.NewReader(&content)
		top, err := reader.Next()
		must(t, err)
		if _, err := Unpack(reader, top, target); !errors.Is(err, io.EOF) {
			return fmt.Errorf("the archive does not end: %w", err)
		}
		return nil
	})
}

func testCopy(t *testing.T, makeCopy func(ctx context.Context, source, target string) error) {
	source, outside, target := t.TempDir(), t.TempDir(), filepath.Join(t.TempDir(), "copy")
	at := func(name string) string { return filepath.Join(source, name) }
	must(t,
		os.WriteFile(filepath.Join(outside, "secret"), []byte("secret"), 0o600),
		os.MkdirAll(at("a/b"), 0o750),
		os.WriteFile(at("a/b/odd\n\xff"), []byte("text"), 0o640),
		os.Link(at("a/b/odd\n\xff"), at("hard")),
		os.Symlink(outside, at("out")),
		os.Symlink("nowhere", at("a/dangling")),
		os.WriteFile(at("a/"+strings.Repeat("long", 60)), nil, 0o400),
		unix.Mkfifo(at("pipe"), 0o622),
	)
	sparse, err := os.Create(at("sparse"))
	must(t, err)
	_, err = sparse.WriteAt([]byte("middle"), 8<<20)
	must(t, err, sparse.Truncate(16<<20), sparse.Close())
	if os.Geteuid() == 0 {
		must(t, os.Chown(at("hard"), 70, 71), os.Lchown(at("out"), 72, 73))
	}
	must(t, unix.Chmod(at("hard"), 0o6750), unix.Chmod(source, 0o2777))
	for _, name := range []string{".", "a", "hard"} {
		if err := unix.Setxattr(at(name), noteXattr, []byte(name), 0); !errors.Is(err, unix.ENOTSUP) {
			must(t, err)
		}
	}
	outsideBefore := describe(t, outside)

	must(t, makeCopy(t.Context(), source, target))

	if got, want := describe(t, target), describe(t, source); got != want {
		t.Errorf("the copy has\n%s\nand the source\n%s", got, want)
	}
	if describe(t, outside) != outsideBefore {
		t.Error("what a link points to has changed")
	}
	var stat unix.Stat_t
	must(t, unix.Stat(filepath.Join(target, "sparse"), &stat))
	if stat.Blocks*512 > 4<<20 {
		t.Errorf("the sparse file takes %d bytes", stat.Blocks*512)
	}
}

func TestAnAttributeOfAnotherFileSystemIsLeftOut(t *testing.T) {
	folder := t.TempDir()
	var stat unix.Stat_t
	must(t, unix.Stat(folder, &stat))
	to := entry{unix.AT_FDCWD, folder}
	must(t, setMetadata(to, map[string]string{"system.nfs4_acl": "acl", "otherfs.compression": "zstd"}, &stat))
	if setMetadata(to, map[string]string{"system.posix_acl_access": "no ACL"}, &stat) == nil {
		t.Error("an ACL was dropped in silence")
	}
}

func TestACopyThatCannotBeMadeSaysWhy(t *testing.T) {
	source := t.TempDir()
	if err := Copy(t.Context(), source, filepath.Join(source, "copy")); !strings.Contains(fmt.Sprint(err), "inside") {
		t.Errorf("into itself: %v", err)
	}
	if err := Copy(t.Context(), source, t.TempDir()); !errors.Is(err, fs.ErrExist) {
		t.Errorf("over a folder: %v", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := Copy(ctx, source, filepath.Join(t.TempDir(), "copy")); !errors.Is(err, context.Canceled) {
		t.Errorf("when cancelled: %v", err)
	}
}
