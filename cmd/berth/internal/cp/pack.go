package cp

import (
	"archive/tar"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
)

// pack writes an archive of a file or a folder, under another name.
func pack(w io.Writer, source, name string, warn func(string)) error {
	archive := tar.NewWriter(w)
	err := filepath.Walk(source, func(file string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		if info.Mode().Type()&^(fs.ModeDir|fs.ModeSymlink) != 0 {
			warn(fmt.Sprintf("skipping %q: it is not a file, a folder or a symlink", file))
			return nil
		}
		inner, err := filepath.Rel(source, file)
		if err != nil {
			return err
		}
		if entry := path.Join(name, inner); entry != "." { // the folder that is there keeps its owner and mode
			return packEntry(archive, file, entry, info)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return archive.Close()
}

func packEntry(archive *tar.Writer, file, name string, info fs.FileInfo) (err error) {
	var link string
	if info.Mode().Type() == fs.ModeSymlink {
		link, err = os.Readlink(file)
		if err != nil {
			return err
		}
	}
	header, err := tar.FileInfoHeader(info, link)
	if err != nil {
		return err
	}
	header.Name = name
	if !info.Mode().IsRegular() {
		return archive.WriteHeader(header)
	}
	content, err := os.Open(file)
	if err != nil {
		return err
	}
	defer func() { _ = content.Close() }()
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	if _, err := io.CopyN(archive, content, header.Size); err != nil { // it may be growing
		return fmt.Errorf("copying %s: %w", file, err)
	}
	return nil
}
