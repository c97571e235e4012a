package stdio

import (
	"encoding/binary"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// spool is a file under /run with the output that has left a FIFO and is not in the log yet. The kernel moves bytes
// into it in one step, so no moment finds them only in the relay's memory, and a kill loses none.
//
// The file has a header and then the output. An empty file, or a header of zeros, is a spool with no batch.
type spool struct {
	file *os.File
	batch
	end   int64 // of the output
	freed int64 // the output before this takes no memory
}

// batch is a spool's header. It describes a write to the log before that is made, so that the next relay can make
// exactly the part that is missing.
type batch struct {
	// From and To are offsets in the output. All before From is in the log. Between writes they are equal.
	From, To int64
	// Time is that of the records, in Unix nanoseconds, and LogOffset is where they go in the log's newest file.
	Time, LogOffset int64
}

const (
	headerSize = 4 * 8
	// freeAfter is how much used output may stay in a spool that never becomes empty.
	freeAfter = 128 << 10
)

func openSpool(path string) (*spool, error) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	s := &spool{file: file}
	size, err := file.Seek(0, io.SeekEnd)
	if err == nil && size >= headerSize {
		s.end = size - headerSize
		err = binary.Read(io.NewSectionReader(file, 0, headerSize), binary.LittleEndian, &s.batch)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return s, nil
}

// fill moves up to limit bytes from a FIFO. It returns 0 if that has no writer, and EAGAIN if it is empty.
func (s *spool) fill(fifo, limit int) (int64, error) {
	offset := headerSize + s.end
	n, err := unix.Splice(fifo, nil, int(s.file.Fd()), &offset, limit, unix.SPLICE_F_NONBLOCK)
	if err != nil {
		return 0, err
	}
	moved := int64(n) //nolint:unconvert // it is an int on armv7
	s.end += moved
	return moved, nil
}

// section returns the output from an offset on.
func (s *spool) section(from int64) *io.SectionReader {
	return io.NewSectionReader(s.file, headerSize+from, s.end-from)
}

// pending reads the output that is not in the log yet, as far as a buffer holds it.
func (s *spool) pending(buffer []byte) []byte {
	n, _ := s.section(s.From).ReadAt(buffer, 0) // the file is in memory
	return buffer[:n]
}

// save writes the header. If that fails, only a kill that follows at once does harm.
func (s *spool) save(b batch) {
	s.batch = b
	_ = binary.Write(io.NewOffsetWriter(s.file, 0), binary.LittleEndian, b)
}

// commit records that the output before an offset is done with.
func (s *spool) commit(to int64) {
	if to == s.end && s.file.Truncate(0) == nil {
		*s = spool{file: s.file}
		return
	}
	s.save(batch{From: to, To: to})
	if to-s.freed > freeAfter {
		_ = unix.Fallocate(int(s.file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, headerSize, to)
		s.freed = to
	}
}

// moveToMemory goes on in an anonymous file. It is for a /run that is full, which must not block a container.
func (s *spool) moveToMemory() error {
	fd, err := unix.MemfdCreate("spool", unix.MFD_CLOEXEC)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), "spool")
	n, err := io.Copy(io.NewOffsetWriter(file, headerSize), s.section(s.From))
	if err != nil {
		return errors.Join(err, file.Close())
	}
	_ = s.file.Truncate(0) // or else the next relay repeats an unfinished line
	_ = s.file.Close()
	*s = spool{file: file, end: n}
	return nil
}
