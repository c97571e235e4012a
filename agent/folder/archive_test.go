package folder

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"berth/internal/artifact"
)

func TestAnArchiveHasWhatTheFolderReads(t *testing.T) {
	n := &node{t: t, root: t.TempDir()}
	n.write("bin/kustomize", "#!/bin/sh\nread -r value <.env && echo \"$value\"\n")
	n.must(os.Chmod(n.path("bin/kustomize"), 0o700))
	t.Setenv("PATH", n.path("bin"))
	for name, text := range map[string]string{
		"site/a.yaml": "a", "shared/b.yaml": "b",
		"site/cosign.key": "secret", "site/.git/config.yaml": "secret", "site/overlay/notes.txt": "secret",
		"site/base/kustomization.yaml": "resources: [web.yaml]", "site/base/web.yaml": "web",
		"site/overlay/kustomization.yaml": "{resources: [../base], configMapGenerator: [{name: c, envs: [.env]}]}",
		"site/overlay/.env":               "rendered\n",
	} {
		n.write(name, text)
	}
	n.link("site/linked", n.path("shared"))

	archive, err := Pack(n.path("site"))
	n.must(err)
	dir := t.TempDir()
	n.must(artifact.Unpack(archive, dir))
	var names []string
	n.must(fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			names = append(names, path)
		}
		return err
	}))
	want := []string{"a.yaml", "base/kustomization.yaml", "base/web.yaml", "linked/b.yaml", "overlay/.env", "overlay/kustomization.yaml"}
	if !slices.Equal(names, want) {
		t.Errorf("the archive has %q, want %q", names, want)
	}

	scratch := t.TempDir()
	files, err := Unpack(t.Context(), archive, scratch)
	n.must(err)
	var got []string
	for _, file := range files {
		got = append(got, file.Path+"="+string(file.Text))
	}
	left, _ := filepath.Glob(scratch + "/*")
	if want := []string{"a.yaml=a", "linked/b.yaml=b", "overlay=rendered\n"}; !slices.Equal(got, want) || len(left) > 0 {
		t.Errorf("got %q, want %q; left behind: %q", got, want, left)
	}

	if _, err := Pack(n.path("site/overlay")); err == nil || !strings.Contains(err.Error(), outsideBase) {
		t.Errorf("an overlay without its base: %v", err)
	}
}
