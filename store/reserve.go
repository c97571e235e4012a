package store

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

const (
	reserveSize = 32 << 20
	// reserveShares is how often room can be made. Whatever filled the disk will soon take what is left of a share.
	reserveShares = 8
)

func reserveBeside(path string) string { return filepath.Join(filepath.Dir(path), "reserve") }

// FillReserve sets room aside beside the store, so that a full disk can still
// be cleared. It does nothing while the reserve is whole, or the disk has little to spare.
func (s *Store) FillReserve() error {
	var disk unix.Statfs_t
	if err := unix.Statfs(filepath.Dir(s.path), &disk); err != nil {
		return os.NewSyscallError("statfs", err)
	}
	size := min(reserveSize, int64(disk.Blocks)*int64(disk.Bsize)/8) //nolint:unconvert // Bsize has 32 bits on armv7
	spare := int64(disk.Bavail) * int64(disk.Bsize)                  //nolint:unconvert // likewise
	if info, err := os.Stat(reserveBeside(s.path)); err == nil && info.Size() >= size || spare < 2*size {
		return nil
	}
	file, err := os.OpenFile(reserveBeside(s.path), os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(os.NewSyscallError("fallocate", unix.Fallocate(int(file.Fd()), 0, 0, size)), file.Close())
}

// SpendReserve gives a share of the reserve back to the disk, and reports whether there was any.
func (s *Store) SpendReserve() bool { return spend(reserveBeside(s.path)) }

func spend(reserve string) bool {
	info, err := os.Stat(reserve)
	return err == nil && info.Size() > 0 && os.Truncate(reserve, max(info.Size()-reserveSize/reserveShares, 0)) == nil
}

// CheckRoom fails if the disk is as good as full. The store may still have free pages then, but
// no container could start.
func (s *Store) CheckRoom() error {
	var disk unix.Statfs_t
	if unix.Statfs(s.path, &disk) == nil && disk.Blocks > 0 && disk.Bfree*uint64(disk.Bsize) < 1<<20 {
		return fmt.Errorf("%s: %w; make room, as with 'berth image prune' or 'berth delete'",
			filepath.Dir(s.path), unix.ENOSPC)
	}
	return nil
}

// UseReserve lets the transaction spend the reserve if the disk is full. It is for those that lead to more room.
func (tx *Tx) UseReserve() { tx.useReserve = true }
