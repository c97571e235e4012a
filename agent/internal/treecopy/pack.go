package treecopy

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// xattrRecord begins the PAX record of an extended attribute, as GNU tar writes it.
	xattrRecord = "SCHILY.xattr."
	// commentRecord is a PAX record that every tar ignores. With the value sparseComment, it marks a file
	// that has holes, which archive/tar can only write as zeros.
	commentRecord = "comment"
	sparseComment = "sparse"
)

// A record's name ends at the first "=".
var (
	xattrEscaper   = strings.NewReplacer("%", "%25", "=", "%3D")
	xattrUnescaper = strings.NewReplacer("%25", "%", "%3D", "=")
)

// typeflags has the types of file that a tar can hold: all but sockets.
var typeflags = map[uint32]byte{
	unix.S_IFDIR: tar.TypeDir, unix.S_IFREG: tar.TypeReg, unix.S_IFLNK: tar.TypeSymlink,
	unix.S_IFIFO: tar.TypeFifo, unix.S_IFCHR: tar.TypeChar, unix.S_IFBLK: tar.TypeBlock,
}

// Pack adds a folder that nobody writes to, such as one that Copy has made, to an archive under a name.
// Each folder is followed at once by all that is in it, which Unpack relies on.
func Pack(ctx context.Context, archive *tar.Writer, folder, name string) error {
	p := packer{archive: archive, linked: map[fileID]string{}, buffer: make([]byte, bufferSize)}
	return p.pack(ctx, entry{unix.AT_FDCWD, folder}, name)
}

const bufferSize = 128 << 10

type packer struct {
	archive *tar.Writer
	linked  map[fileID]string // the first entry of each file with several names
	buffer  []byte
}

func (p *packer) pack(ctx context.Context, from entry, name string) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	header, err := p.headerOf(from, name)
	if err == nil && header != nil {
		err = p.archive.WriteHeader(header)
	}
	switch {
	case err != nil || header == nil:
		return failure(name, err)
	case header.Typeflag == tar.TypeDir:
		return p.packFolder(ctx, from, name)
	case header.Size > 0:
		return failure(name, p.packContent(from, header.Size))
	}
	return nil
}

// headerOf returns nil for a socket, which means nothing without the process that listened on it.
func (p *packer) headerOf(from entry, name string) (*tar.Header, error) {
	var stat unix.Stat_t
	if err := unix.Fstatat(from.parent, from.name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return nil, err
	}
	typeflag, ok := typeflags[stat.Mode&unix.S_IFMT]
	if !ok {
		return nil, nil
	}
	header := &tar.Header{
		Format: tar.FormatPAX, Typeflag: typeflag, Name: name, PAXRecords: map[string]string{},
		Mode: int64(stat.Mode &^ unix.S_IFMT), Uid: int(stat.Uid), Gid: int(stat.Gid),
		ModTime: time.Unix(stat.Mtim.Unix()),
	}
	if first, isLink := p.linked[idOf(&stat)]; isLink {
		header.Typeflag, header.Linkname = tar.TypeLink, first
		return header, nil
	}
	if stat.Nlink > 1 && typeflag != tar.TypeDir {
		p.linked[idOf(&stat)] = name
	}
	xattrs, err := readXattrs(from.path())
	if err != nil {
		return nil, err
	}
	for name, value := range xattrs {
		header.PAXRecords[xattrRecord+xattrEscaper.Replace(name)] = value
	}
	switch typeflag {
	case tar.TypeDir:
		header.Name += "/"
	case tar.TypeReg:
		header.Size = stat.Size
		if stat.Blocks*512 < stat.Size {
			header.PAXRecords[commentRecord] = sparseComment
		}
	case tar.TypeSymlink:
		header.Linkname, err = os.Readlink(from.path())
	case tar.TypeChar, tar.TypeBlock:
		header.Devmajor, header.Devminor = int64(unix.Major(stat.Rdev)), int64(unix.Minor(stat.Rdev))
	}
	return header, err
}

func (p *packer) packFolder(ctx context.Context, from entry, name string) error {
	folder, err := from.open(unix.O_DIRECTORY)
	if err != nil {
		return failure(name, err)
	}
	defer func() { _ = folder.Close() }()
	return eachIn(folder, name, func(child entry) error { return p.pack(ctx, child, path.Join(name, child.name)) })
}

func (p *packer) packContent(from entry, size int64) error {
	file, err := from.open(unix.O_RDONLY)
	if err != nil {
		return err
	}
	copied, err := io.CopyBuffer(p.archive, io.LimitReader(file, size), p.buffer)
	if err == nil && copied < size {
		err = fmt.Errorf("it ends after %d of %d bytes", copied, size)
	}
	return errors.Join(err, file.Close())
}
