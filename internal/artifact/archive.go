package artifact

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"berth/specs"
)

const (
	maxArchiveBytes  = 16 << 20
	maxUnpackedBytes = specs.MaxApplyBytes
	maxEntries       = 10000
	maxPathBytes     = 1024
	maxNameBytes     = 255
	// maxTarBytes leaves each entry room for its headers, its name and its padding.
	maxTarBytes = maxUnpackedBytes + maxEntries*(3<<10)
)

var errTooLarge = invalid("too large: its files may have %d MiB together", maxUnpackedBytes>>20)

// Pack returns a gzipped tar of some files in a folder. It follows symlinks, and leaves out owners, modes and times.
func Pack(dir string, names []string) ([]byte, error) {
	var archive bytes.Buffer
	compressor := gzip.NewWriter(&archive)
	files := tar.NewWriter(compressor)
	room := int64(maxUnpackedBytes)
	for _, name := range names {
		info, err := os.Stat(filepath.Join(dir, name))
		if err != nil {
			return nil, err
		}
		room -= info.Size()
		if room < 0 {
			return nil, errTooLarge
		}
		data, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil {
			return nil, err
		}
		if err := files.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(data))}); err != nil {
			return nil, err
		}
		if _, err := files.Write(data); err != nil {
			return nil, err
		}
	}
	if err := errors.Join(files.Close(), compressor.Close()); err != nil {
		return nil, err
	}
	if archive.Len() > maxArchiveBytes {
		return nil, invalid("too large: it may have %d MiB when it is compressed", maxArchiveBytes>>20)
	}
	return archive.Bytes(), nil
}

// Unpack writes an archive into an empty folder, once it has found no fault in it. It makes only files and folders.
func Unpack(archive []byte, dir string) error {
	c := checker{isFolder: map[string]bool{".": true}}
	if err := walk(archive, c.check); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	return walk(archive, func(entry *tar.Header, content io.Reader) error {
		if entry.Typeflag != tar.TypeReg {
			return nil
		}
		name := path.Clean(entry.Name)
		if err := root.MkdirAll(path.Dir(name), 0o700); err != nil {
			return err
		}
		file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		_, err = io.Copy(file, content)
		return errors.Join(err, file.Close())
	})
}

func walk(archive []byte, visit func(*tar.Header, io.Reader) error) error {
	decompressed, err := gzip.NewReader(bytes.NewReader(archive))
	if err != nil {
		return invalid("its layer is not gzip: %w", err)
	}
	limited := &io.LimitedReader{R: decompressed, N: maxTarBytes}
	entries := tar.NewReader(limited)
	for {
		entry, err := entries.Next()
		switch {
		case limited.N == 0:
			return errTooLarge
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return invalid("its layer is not a whole tar: %w", err)
		}
		if err := visit(entry, entries); err != nil {
			return err
		}
	}
}

// checker judges the entries of one archive.
type checker struct {
	isFolder map[string]bool // of every path so far, even one that is only implied
	size     int64
}

func (c *checker) check(entry *tar.Header, _ io.Reader) error {
	name := path.Clean(entry.Name)
	switch {
	case entry.Typeflag == tar.TypeXGlobalHeader: // "git archive" begins with one
		return nil
	case len(name) > maxPathBytes:
		return invalid("the path %.64q… has more than %d bytes", name, maxPathBytes)
	case !filepath.IsLocal(name):
		return invalid("the entry %q lies outside the folder", entry.Name)
	case entry.Typeflag != tar.TypeReg && entry.Typeflag != tar.TypeDir:
		return invalid("the entry %q is a link or a special file", entry.Name)
	case entry.Size > maxUnpackedBytes-c.size:
		return errTooLarge
	}
	c.size += max(entry.Size, 0)
	if err := c.add(name, entry.Typeflag == tar.TypeDir); err != nil {
		return invalid("the entry %q: %w", entry.Name, err)
	}
	if len(c.isFolder)-1 > maxEntries {
		return invalid("too large: it may have %d files and folders", maxEntries)
	}
	return nil
}

// add records a path and its parents.
func (c *checker) add(name string, isFolder bool) error {
	wasFolder, known := c.isFolder[name]
	switch {
	case wasFolder && isFolder:
		return nil
	case known:
		return fs.ErrExist
	case len(path.Base(name)) > maxNameBytes:
		return fmt.Errorf("a name may have %d bytes", maxNameBytes)
	}
	c.isFolder[name] = isFolder
	return c.add(path.Dir(name), true)
}
