package treecopy

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Unpack makes target, which must not exist, from the entries that Pack wrote for one folder. top is the first of them,
// which has just been read. It returns the entry after them, or io.EOF. It syncs nothing, and after an error it leaves
// what it has made.
//
// No entry can reach outside target: each is made anew, in a folder that this call has made and still has open.
func Unpack(archive *tar.Reader, top *tar.Header, target string) (next *tar.Header, err error) {
	if top.Typeflag != tar.TypeDir || !strings.HasSuffix(top.Name, "/") {
		return nil, failure(top.Name, unix.ENOTDIR)
	}
	u := unpacker{archive: archive, top: top.Name, target: target, buffer: make([]byte, bufferSize)}
	return u.unpackFolder(top, entry{unix.AT_FDCWD, target}, 0)
}

type unpacker struct {
	archive     *tar.Reader
	top, target string
	buffer      []byte
}

func isName(name string) bool {
	return name != "" && name != "." && name != ".." && !strings.Contains(name, "/")
}

// unpackFolder makes a folder with its content, and returns the entry after that.
func (u *unpacker) unpackFolder(header *tar.Header, to entry, depth int) (*tar.Header, error) {
	if depth == maxDepth {
		return nil, errTooDeep
	}
	if err := unix.Mkdirat(to.parent, to.name, 0o700); err != nil {
		return nil, failure(header.Name, err)
	}
	folder, err := to.open(unix.O_DIRECTORY)
	if err != nil {
		return nil, failure(header.Name, err)
	}
	defer func() { _ = folder.Close() }()
	next, err := u.archive.Next()
	for err == nil && strings.HasPrefix(next.Name, header.Name) {
		name, isFolder := strings.CutSuffix(next.Name[len(header.Name):], "/")
		child := entry{int(folder.Fd()), name}
		switch {
		case !isName(name) || isFolder != (next.Typeflag == tar.TypeDir):
			return nil, fmt.Errorf("the entry %.200q is not in a folder of the archive", next.Name)
		case isFolder:
			next, err = u.unpackFolder(next, child, depth+1)
		default:
			if err := u.unpackLeaf(next, child); err != nil {
				return nil, failure(next.Name, err)
			}
			next, err = u.archive.Next()
		}
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if err := applyHeader(header, to); err != nil {
		return nil, failure(header.Name, err)
	}
	return next, err
}

func (u *unpacker) unpackLeaf(header *tar.Header, to entry) (err error) {
	device := int(unix.Mkdev(uint32(header.Devmajor), uint32(header.Devminor)))
	switch header.Typeflag {
	case tar.TypeLink:
		return u.link(header.Linkname, to)
	case tar.TypeReg:
		err = u.unpackFile(header, to)
	case tar.TypeSymlink:
		err = unix.Symlinkat(header.Linkname, to.parent, to.name)
	case tar.TypeFifo, tar.TypeChar, tar.TypeBlock:
		err = unix.Mknodat(to.parent, to.name, fileTypeOf(header), device)
	default:
		err = fmt.Errorf("it has the unknown type %q", header.Typeflag)
	}
	if err != nil {
		return err
	}
	return applyHeader(header, to)
}

// link gives an earlier entry a further name. The way to it leads through no symlink.
func (u *unpacker) link(first string, to entry) error {
	relative, isInside := strings.CutPrefix(first, u.top)
	names := strings.Split(relative, "/")
	if !isInside || slices.ContainsFunc(names, func(name string) bool { return !isName(name) }) {
		return fmt.Errorf("it is a link to %.200q, which is outside its folder", first)
	}
	return linkBelow(entry{unix.AT_FDCWD, u.target}, names, to)
}

func linkBelow(from entry, names []string, to entry) error {
	if len(names) == 0 {
		return unix.Linkat(from.parent, from.name, to.parent, to.name, 0)
	}
	folder, err := from.open(unix.O_DIRECTORY | unix.O_PATH)
	if err != nil {
		return err
	}
	defer func() { _ = folder.Close() }()
	return linkBelow(entry{int(folder.Fd()), names[0]}, names[1:], to)
}

func (u *unpacker) unpackFile(header *tar.Header, to entry) error {
	file, err := to.open(unix.O_WRONLY | unix.O_CREAT | unix.O_EXCL)
	if err != nil {
		return err
	}
	isSparse := header.PAXRecords[commentRecord] == sparseComment
	for offset := int64(0); offset < header.Size && err == nil; offset += bufferSize {
		piece := u.buffer[:min(bufferSize, header.Size-offset)]
		_, err = io.ReadFull(u.archive, piece)
		if err == nil && isSparse {
			err = writeSparse(file, piece, offset)
		} else if err == nil {
			_, err = file.Write(piece)
		}
	}
	if err == nil && isSparse {
		err = file.Truncate(header.Size)
	}
	return errors.Join(err, file.Close())
}

var zeros [4096]byte

// writeSparse leaves a hole for each block of zeros.
func writeSparse(file *os.File, data []byte, offset int64) error {
	for block := range slices.Chunk(data, len(zeros)) {
		if !bytes.Equal(block, zeros[:len(block)]) {
			if _, err := file.WriteAt(block, offset); err != nil {
				return err
			}
		}
		offset += int64(len(block))
	}
	return nil
}

func fileTypeOf(header *tar.Header) uint32 {
	for fileType, typeflag := range typeflags {
		if typeflag == header.Typeflag {
			return fileType
		}
	}
	return 0
}

func applyHeader(header *tar.Header, to entry) error {
	modified, err := unix.TimeToTimespec(header.ModTime)
	if err != nil {
		return err
	}
	xattrs := map[string]string{}
	for record, value := range header.PAXRecords {
		if name, ok := strings.CutPrefix(record, xattrRecord); ok {
			xattrs[xattrUnescaper.Replace(name)] = value
		}
	}
	return setMetadata(to, xattrs, &unix.Stat_t{
		Mode: fileTypeOf(header) | uint32(header.Mode&0o7777), Uid: uint32(header.Uid), Gid: uint32(header.Gid),
		Atim: modified, Mtim: modified,
	})
}
