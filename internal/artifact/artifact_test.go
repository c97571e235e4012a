package artifact_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"

	"berth/internal/artifact"
	"berth/internal/artifact/artifacttest"
)

var site = artifact.Reference{Host: "registry.test", Path: "site", Tag: "stable"}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestReferences(t *testing.T) {
	sum := digest.FromString("").String()
	for text, want := range map[string]string{
		"oci://127.0.0.1:5000/a/b:v1":     "oci://127.0.0.1:5000/a/b:v1",
		"oci://[::1]:5000/site:v1":        "oci://[::1]:5000/site:v1",
		"oci://docker.io/me/site:v1":      "oci://docker.io/me/site:v1",
		"oci://r.test/site:v1@" + sum:     "oci://r.test/site@" + sum,
		"r.test/site:v1":                  "does not begin with oci://",
		"oci://me/site:v1":                "names no registry",
		"oci://r.test/site":               "has no tag",
		"oci://r.test/Site:v1":            "lowercase",
		"oci://r.test/site@sha256:abcdef": "invalid",
	} {
		r, err := artifact.ParseReference(text)
		if err == nil && r.String() != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v and %v, want %q", text, r, err, want)
		}
	}
}

// archiveOf fills each entry with zeros.
func archiveOf(t *testing.T, entries ...tar.Header) []byte {
	var archive bytes.Buffer
	compressor, _ := gzip.NewWriterLevel(&archive, gzip.BestSpeed)
	files := tar.NewWriter(compressor)
	for _, entry := range entries {
		must(t, files.WriteHeader(&entry))
		_, err := files.Write(make([]byte, entry.Size))
		must(t, err)
	}
	must(t, errors.Join(files.Close(), compressor.Close()))
	return archive.Bytes()
}

func TestAnArchiveAsFluxWritesIt(t *testing.T) {
	dir := t.TempDir()
	must(t, artifact.Unpack(archiveOf(t,
		tar.Header{Name: ".", Typeflag: tar.TypeDir}, tar.Header{Name: "apps", Typeflag: tar.TypeDir},
		tar.Header{Name: "apps/web.yaml", Size: 3, Mode: 0o4777}), dir))
	info, err := os.Stat(filepath.Join(dir, "apps/web.yaml"))
	must(t, err)
	if info.Size() != 3 || info.Mode() != 0o600 {
		t.Errorf("the file has %d bytes and the mode %v", info.Size(), info.Mode())
	}
}

func TestABadArchiveWritesNothing(t *testing.T) {
	outer := t.TempDir()
	dir := filepath.Join(outer, "dir")
	must(t, os.Mkdir(dir, 0o700))
	with := func(entries ...tar.Header) []byte {
		return archiveOf(t, append([]tar.Header{{Name: "a.yaml", Size: 1}}, entries...)...)
	}
	var many, deep []tar.Header
	for i := range 10000 {
		many = append(many, tar.Header{Name: fmt.Sprint(i)})
	}
	for i := range 30 {
		deep = append(deep, tar.Header{Name: fmt.Sprint(i, strings.Repeat("/d", 400))})
	}
	for name, c := range map[string]struct {
		archive []byte
		want    string
	}{
		"parent":          {with(tar.Header{Name: "x/../../b"}), "outside the folder"},
		"absolute":        {with(tar.Header{Name: filepath.Join(outer, "b")}), "outside the folder"},
		"symlink":         {with(tar.Header{Name: "l", Typeflag: tar.TypeSymlink, Linkname: outer}, tar.Header{Name: "l/b"}), "is a link"},
		"hard link":       {with(tar.Header{Name: "l", Typeflag: tar.TypeLink, Linkname: "a.yaml"}), "is a link"},
		"FIFO":            {with(tar.Header{Name: "f.yaml", Typeflag: tar.TypeFifo}), "special file"},
		"twice":           {with(tar.Header{Name: "./a.yaml"}), "already exists"},
		"under a file":    {with(tar.Header{Name: "a.yaml/b"}), "already exists"},
		"long name":       {with(tar.Header{Name: strings.Repeat("n", 256)}), "255 bytes"},
		"long path":       {with(tar.Header{Name: strings.Repeat("n/", 600) + "n"}), "1024 bytes"},
		"large":           {with(tar.Header{Name: "b", Size: 32 << 20}), "32 MiB"},
		"many":            {with(many...), "10000 files and folders"},
		"implied folders": {with(deep...), "10000 files and folders"},
		"not gzip":        {[]byte("kind: Pod, and some more"), "not gzip"},
		"cut off":         {with(many[:50]...)[:200], "not a whole tar"},
	} {
		err := artifact.Unpack(c.archive, dir)
		if !errors.Is(err, artifact.ErrInvalid) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
		inside, _ := os.ReadDir(dir)
		beside, _ := os.ReadDir(outer)
		if len(inside) != 0 || len(beside) != 1 {
			t.Fatalf("%s: it has written %v and %v", name, inside, beside)
		}
	}
}

func TestPullTakesNothingOnTrust(t *testing.T) {
	var registry artifacttest.Registry
	pull := func() (artifact.Artifact, error) {
		resolved, err := registry.Resolve(t.Context(), site)
		must(t, err)
		registry.Requests()
		return artifact.Pull(t.Context(), &registry, site, resolved)
	}
	_, err := artifact.Artifact{Archive: []byte("files"), Revision: "abc"}.Push(t.Context(), &registry, site)
	must(t, err)
	if got, err := pull(); err != nil || string(got.Archive) != "files" || got.Revision != "abc" {
		t.Errorf("got %q and %v", got, err)
	}

	registry.Put(digest.FromString("files").String(), []byte("other"))
	if _, err := pull(); err == nil || errors.Is(err, artifact.ErrInvalid) {
		t.Errorf("a changed layer, which the next download may mend: %v", err)
	}

	const layer = `{"layers": [{"mediaType": "application/vnd.cncf.flux.content.v1.tar+gzip", "digest": %q, "size": %d}]}`
	for manifest, want := range map[string]string{
		fmt.Sprintf(layer, digest.FromString(""), 16<<20+1): "the limit is 16 MiB",
		fmt.Sprintf(layer, "../../other", 1):                "invalid checksum",
		`{"manifests": []}`:                                 "it has no layer",
		"<html>":                                            "invalid character",
	} {
		registry.Put(site.Tag, []byte(manifest))
		_, err := pull()
		if !errors.Is(err, artifact.ErrInvalid) || !strings.Contains(err.Error(), want) || registry.Requests() != 1 {
			t.Errorf("%s: got %v, want %q after one request", manifest, err, want)
		}
	}
}
