// Package ociimage builds one-program images for the demo and the tests, with no registry and no builder.
package ociimage

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"os"
	"runtime"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// Base returns an image that has a static program as /bin/app, a /tmp, and the user "app".
func Base(program string) (v1.Image, error) {
	binary, err := os.ReadFile(program)
	if err != nil {
		return nil, err
	}
	var files bytes.Buffer
	archive := tar.NewWriter(&files)
	add := func(path string, kind byte, mode int64, content []byte) error {
		header := &tar.Header{Name: path, Typeflag: kind, Mode: mode, Size: int64(len(content))}
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		_, err := archive.Write(content)
		return err
	}
	err = errors.Join(
		add("bin", tar.TypeDir, 0o755, nil),
		add("etc", tar.TypeDir, 0o755, nil),
		add("tmp", tar.TypeDir, 0o1777, nil),
		add("bin/app", tar.TypeReg, 0o755, binary),
		add("etc/passwd", tar.TypeReg, 0o644, []byte("root:x:0:0::/:\napp:x:1000:1000::/tmp:\n")),
		archive.Close(),
	)
	if err != nil {
		return nil, err
	}
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(files.Bytes())), nil
	}, tarball.WithCompressedCaching)
	if err != nil {
		return nil, err
	}
	config := &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"}}
	image, err := mutate.ConfigFile(empty.Image, config)
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(image, layer)
}

// Variant returns a base image that runs its program with the given settings.
func Variant(base v1.Image, config v1.Config) (v1.Image, error) {
	config.Entrypoint = []string{"/bin/app"}
	return mutate.Config(base, config)
}

// WriteArchive saves variants of a base image under their names, as "docker save" does.
func WriteArchive(path string, base v1.Image, variants map[string]v1.Config) error {
	images := map[name.Reference]v1.Image{}
	for text, config := range variants {
		tag, err := name.NewTag(text)
		if err != nil {
			return err
		}
		images[tag], err = Variant(base, config)
		if err != nil {
			return err
		}
	}
	return tarball.MultiRefWriteToFile(path, images)
}
