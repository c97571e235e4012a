package cp

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"berth/agent/pod"
	"berth/cmd/berth/internal/clitest"
)

func write(t *testing.T, name, text string) {
	t.Helper()
	clitest.Must(t, errors.Join(os.MkdirAll(filepath.Dir(name), 0o700), os.WriteFile(name, []byte(text), 0o600)))
}

// files lists the regular files under a folder, each as "name=content".
func files(t *testing.T, folder string) string {
	t.Helper()
	var all []string
	clitest.Must(t, filepath.WalkDir(folder, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		content, err := os.ReadFile(name)
		all = append(all, strings.TrimPrefix(name, folder+"/")+"="+string(content))
		return err
	}))
	return strings.Join(all, " ")
}

// The container's tar is this machine's, in a folder of the test's.
func TestCopiesGoThereAndBack(t *testing.T) {
	remote := t.TempDir()
	t.Chdir(t.TempDir())
	var warnings []string
	c := Container{Stderr: io.Discard, Warn: func(text string) { warnings = append(warnings, text) }}
	c.Exec = func(ctx context.Context, p pod.Process) error {
		command := exec.CommandContext(ctx, p.Command[0], p.Command[1:]...)
		command.Dir, command.Stdin, command.Stdout, command.Stderr = remote, p.Stdin, p.Stdout, p.Stderr
		return command.Run()
	}
	write(t, "site/-a b", "1")
	write(t, "site/sub/c", "2")
	clitest.Must(t, os.Symlink("sub/c", "site/link"))

	clitest.Must(t, c.Upload(t.Context(), "site", "new", true))
	clitest.Must(t, c.Upload(t.Context(), "site/sub/c", "new", false))
	clitest.Must(t, c.Upload(t.Context(), "site/sub/c", remote+"/d", true))
	clitest.Equal(t, files(t, remote), "d=2 new/-a b=1 new/c=2 new/sub/c=2")

	clitest.Must(t, os.Link(remote+"/new/c", remote+"/new/hard"))
	clitest.Must(t, c.Download(t.Context(), remote+"/new/", "back/all"))
	clitest.Must(t, c.Download(t.Context(), "new/-a b", "back"))
	clitest.Must(t, c.Download(t.Context(), "d", "back/e"))
	clitest.Must(t, c.Download(t.Context(), "new/sub/.", "back/"))
	clitest.Equal(t, files(t, "back"), "-a b=1 all/-a b=1 all/c=2 all/hard=2 all/sub/c=2 c=2 e=2")
	clitest.Equal(t, fmt.Sprint(warnings), `[skipping symlink: "back/all/link" -> "sub/c"]`)

	clitest.Must(t, os.Symlink("back/e", "named"))
	clitest.Must(t, c.Download(t.Context(), "new/-a b", "named"))
	for _, err := range []error{
		c.Download(t.Context(), "absent", "back/e"), c.Download(t.Context(), "new/link", "back/e"),
		c.Upload(t.Context(), "absent", "d", true), c.Upload(t.Context(), "site", "absent/d", true),
	} {
		if err == nil {
			t.Error("a copy that cannot be made has succeeded")
		}
	}
	content, err := os.ReadFile("back/e")
	clitest.Must(t, err)
	clitest.Equal(t, string(content), "1")
}

func archiveOf(t *testing.T, headers ...tar.Header) []byte {
	t.Helper()
	var data bytes.Buffer
	archive := tar.NewWriter(&data)
	for _, header := range headers {
		content := ""
		if header.Typeflag == 0 {
			content = "new"
		}
		header.Size, header.Mode = int64(len(content)), 0o4755
		clitest.Must(t, archive.WriteHeader(&header))
		_, err := io.WriteString(archive, content)
		clitest.Must(t, err)
	}
	clitest.Must(t, archive.Close())
	return data.Bytes()
}

func TestNoEntryLeavesTheDestination(t *testing.T) {
	folder := t.TempDir()
	t.Chdir(folder)
	write(t, "outside/file", "old")
	clitest.Must(t, errors.Join(os.Mkdir("dest", 0o700), os.Symlink("../outside", "dest/way"),
		os.Symlink("../outside/file", "dest/soft"), os.Link("outside/file", "dest/hard")))
	top := tar.Header{Name: "./top/", Typeflag: tar.TypeDir}
	for name, c := range map[string]struct {
		entries []tar.Header
		refused bool
	}{
		"dots":             {[]tar.Header{top, {Name: "top/../outside/file"}}, true},
		"more dots":        {[]tar.Header{top, {Name: "top/a/../../../outside/file"}}, true},
		"absolute":         {[]tar.Header{top, {Name: folder + "/outside/file"}}, true},
		"a longer name":    {[]tar.Header{top, {Name: "topper"}}, true},
		"another first":    {[]tar.Header{{Name: "../outside/file"}}, true},
		"a hard link":      {[]tar.Header{top, {Name: "top/h", Typeflag: tar.TypeLink, Linkname: "top/way/file"}}, true},
		"a symlink's path": {[]tar.Header{top, {Name: "top/way/file"}}, true},
		"a folder there":   {[]tar.Header{top, {Name: "top/way/sub", Typeflag: tar.TypeDir}}, true},
		"its own symlink": {[]tar.Header{
			top, {Name: "top/l", Typeflag: tar.TypeSymlink, Linkname: "../outside"}, {Name: "top/l/file"},
		}, true},
		"over links": {[]tar.Header{top, {Name: "top/soft"}, {Name: "top/hard"}}, false},
		"a pipe":     {[]tar.Header{top, {Name: "top/pipe", Typeflag: tar.TypeFifo}}, false},
	} {
		err := unpack(bytes.NewReader(archiveOf(t, c.entries...)), "top", "dest", func(string) {})
		if (err != nil) != c.refused {
			t.Errorf("%s: got %v", name, err)
		}
	}
	clitest.Equal(t, files(t, folder), "dest/hard=new dest/soft=new outside/file=old")
	info, err := os.Stat("dest/soft")
	clitest.Must(t, err)
	clitest.Equal(t, info.Mode()&fs.ModeSetuid, 0)
}

func TestACopyThatBreaksOffLeavesTheOldFile(t *testing.T) {
	folder := t.TempDir()
	write(t, folder+"/file", "old")
	cut := archiveOf(t, tar.Header{Name: "file"})[:512+1]
	err := unpack(bytes.NewReader(cut), "file", folder, nil)
	clitest.Equal(t, errors.Is(err, io.ErrUnexpectedEOF), true)
	clitest.Equal(t, files(t, folder), "file=old")
}

func TestAReplacedFileKeepsItsMode(t *testing.T) {
	file := t.TempDir() + "/file"
	write(t, file, "old")
	clitest.Must(t, os.Chmod(file, 0o666))
	clitest.Must(t, unpack(bytes.NewReader(archiveOf(t, tar.Header{Name: "file"})), "file", file, nil))
	info, err := os.Stat(file)
	clitest.Must(t, err)
	clitest.Equal(t, info.Mode(), 0o666)
}

func TestLocations(t *testing.T) {
	for word, want := range map[string]Location{
		"a/b": {Path: "a/b"}, "./a:b": {Path: "./a:b"}, "p:/a:b": {Pod: "p", Path: "/a:b"}, "n/p:a": {"n", "p", "a"},
	} {
		got, err := ParseLocation(word)
		clitest.Must(t, err)
		clitest.Equal(t, got, want)
	}
	for _, word := range []string{"", ":a", "p:", "a/b/c:d"} {
		if _, err := ParseLocation(word); err == nil {
			t.Errorf("%q is taken", word)
		}
	}
}
