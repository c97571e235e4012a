package cp

import (
	"archive/tar"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
)

var errEmpty = errors.New("the container's tar has sent no file")

// unpack reads an archive of the one file or folder that is called name.
//
// The container is not trusted. Whatever its entries say, nothing is written outside dest, and nothing is made but
// folders and files, without setuid bits.
func unpack(r io.Reader, name, dest string, warn func(string)) error {
	archive := tar.NewReader(r)
	first, err := archive.Next()
	switch {
	case errors.Is(err, io.EOF):
		return errEmpty
	case err != nil:
		return err
	case path.Clean(first.Name) != name:
		return errUnasked(first.Name)
	case first.Typeflag == tar.TypeDir:
		return unpackFolder(archive, first, dest, warn)
	case first.Typeflag == tar.TypeReg:
		return unpackFile(archive, first, dest)
	}
	return fmt.Errorf("%q is neither a file nor a folder; for a symlink, use 'berth exec POD -- cat PATH'", name)
}

func errUnasked(name string) error {
	return fmt.Errorf("the container has sent %q, which is not part of what was asked for", name)
}

func unpackFile(content io.Reader, header *tar.Header, dest string) error {
	if info, err := os.Stat(dest); err == nil && info.IsDir() || strings.HasSuffix(dest, "/") {
		dest = filepath.Join(dest, path.Base(header.Name))
	} else if info, err := os.Lstat(dest); err == nil && !info.Mode().IsRegular() {
		// The user has named a device, a pipe or a symlink, such as /dev/stdout. It must not be replaced.
		file, err := os.Create(dest)
		if err != nil {
			return err
		}
		return fill(file, content)
	}
	if err := os.MkdirAll(filepath.Dir(dest), 0o777); err != nil {
		return err
	}
	root, err := os.OpenRoot(filepath.Dir(dest))
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	return replaceFile(root, filepath.Base(dest), header, content)
}

func unpackFolder(archive *tar.Reader, top *tar.Header, dest string, warn func(string)) error {
	if err := os.MkdirAll(filepath.Dir(filepath.Clean(dest)), 0o777); err != nil {
		return err
	}
	if err := os.MkdirAll(dest, folderMode(top)); err != nil {
		return err
	}
	root, err := os.OpenRoot(dest)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		name, err := within(top.Name, header.Name)
		if err != nil {
			return err
		}
		switch header.Typeflag {
		case tar.TypeDir:
			err = root.MkdirAll(name, folderMode(header))
		case tar.TypeReg:
			err = replaceFile(root, name, header, archive)
		case tar.TypeLink:
			err = copyHardLink(root, top.Name, name, header)
		case tar.TypeSymlink:
			warn(fmt.Sprintf("skipping symlink: %q -> %q", filepath.Join(dest, name), header.Linkname))
		default:
			warn(fmt.Sprintf("skipping %q: it is not a file or a folder", filepath.Join(dest, name)))
		}
		if err != nil {
			return err
		}
	}
}

// within returns an entry's path below the archive's top folder.
func within(top, entry string) (string, error) {
	name, err := filepath.Rel(top, entry)
	if err != nil || !filepath.IsLocal(name) {
		return "", errUnasked(entry)
	}
	return name, nil
}

// folderMode lets the owner fill a folder that was read-only.
func folderMode(header *tar.Header) fs.FileMode { return header.FileInfo().Mode().Perm() | 0o700 }

func copyHardLink(root *os.Root, top, name string, header *tar.Header) error {
	original, err := within(top, header.Linkname)
	if err != nil {
		return err
	}
	content, err := root.Open(original)
	if err != nil {
		return err
	}
	defer func() { _ = content.Close() }()
	return replaceFile(root, name, header, content)
}

// replaceFile leaves a file that is there as it was until the new one is whole, and keeps its mode.
// It never writes through a link.
func replaceFile(root *os.Root, name string, header *tar.Header, content io.Reader) error {
	mode := header.FileInfo().Mode().Perm()
	old, err := root.Lstat(name)
	replaces := err == nil && old.Mode().IsRegular()
	if replaces {
		mode = old.Mode().Perm()
	}
	partial := filepath.Join(filepath.Dir(name), ".berth-cp-"+rand.Text())
	file, err := root.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return fmt.Errorf("writing %s: %w", filepath.Join(root.Name(), name), err)
	}
	if replaces {
		_ = file.Chmod(mode) // undoes the umask, if the file system has modes
	}
	err = fill(file, content)
	if err == nil {
		err = root.Rename(partial, name)
	}
	if err != nil {
		_ = root.Remove(partial)
		return fmt.Errorf("writing %s: %w", filepath.Join(root.Name(), name), err)
	}
	return nil
}

func fill(file *os.File, content io.Reader) error {
	_, err := io.Copy(file, content)
	return errors.Join(err, file.Close())
}
