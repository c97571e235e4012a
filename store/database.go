package store

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"golang.org/x/sys/unix"

	"berth/specs"
)

const (
	// mapSize is address space, not memory. Each growth of the map would copy all that is not yet committed.
	mapSize = 256 << 20
	// growthStep is how much a file grows beyond its need.
	growthStep = 64 << 10
	// batchSize is how much of a new file is written at a time.
	batchSize = 1 << 20
	// bbolt holds a commit in memory twice. So one of more than largeCommit bytes, which is also more
	// than a largeShare-th of the file, is made by writing a new file in batches.
	largeCommit, largeShare = 4 << 20, 4
)

var errLargeCommit = errors.New("the commit is large")

// database is an open bbolt file: the store's, or its copy's. All that it holds is in memory too,
// so it is never read for its objects again, and damage is repaired by writing it anew.
type database struct {
	path string
	file *os.File
	db   *bbolt.DB

	// These are as of the last commit.
	meta        meta
	sums        map[specs.Key]uint64
	total       uint64 // of sums
	fingerprint uint64

	// damage is why the file takes no further commit.
	damage error
	// panicked says that bbolt may still hold its locks.
	panicked bool
}

// openLocked opens a file, creating it if need be, and takes bbolt's lock on it.
func openLocked(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := lock(file, path); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

func lock(file *os.File, path string) error {
	err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) || err == nil && !isAt(file, path) { // its holder has just replaced it
		return ErrLocked
	}
	return os.NewSyscallError("flock", err)
}

func isAt(file *os.File, path string) bool {
	opened, openedErr := file.Stat()
	named, namedErr := os.Stat(path)
	return openedErr == nil && namedErr == nil && os.SameFile(opened, named)
}

// attach hands a file to bbolt, once readContents has found it sound. The file is closed if that fails.
func attach(path string, file *os.File, found *contents) (*database, error) {
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{
		Timeout:         time.Nanosecond, // one attempt at the lock; with none it would wait for ever
		InitialMmapSize: mapSize,
		OpenFile:        func(string, int, fs.FileMode) (*os.File, error) { return file, nil },
	})
	if err != nil {
		return nil, err
	}
	db.AllocSize = growthStep
	d := &database{path: path, file: file, db: db, meta: found.meta, sums: found.sums}
	for _, sum := range d.sums {
		d.total += sum
	}
	d.takeFingerprint()
	return d, nil
}

func (d *database) takeFingerprint() {
	pages, err := openPages(d.file)
	if err == nil {
		d.fingerprint, err = pages.fingerprint()
	}
	d.damage = asDamage(err)
}

func (d *database) close() error {
	switch {
	case d.db == nil:
		return nil
	case d.panicked: // the map stays, and would keep the lock
		return errors.Join(unix.Flock(int(d.file.Fd()), unix.LOCK_UN), d.file.Close())
	}
	return d.db.Close()
}

// write stores changes, wholly or not at all. Where it has to write the file anew, it asks for everything,
// which includes them. If the reason was damage, it returns that as repaired.
func (d *database) write(m meta, changes records, everything func() (meta, records)) (repaired, err error) {
	err = d.update(m, changes, largeCommit)
	if !errors.Is(err, errLargeCommit) && d.damage == nil {
		return nil, err
	}
	repaired = d.damage
	latest, all := everything()
	next, err := rewrite(d.path, latest, all, nil)
	switch {
	case err == nil:
		_ = d.close() // that file is gone
		*d = *next
		return repaired, nil
	case repaired == nil: // the disk may have room for the changes, and none for a second file
		return nil, d.update(m, changes, math.MaxInt64)
	}
	if errors.Is(repaired, errDamaged) {
		err = fmt.Errorf("%w, and cannot be written anew: %w", repaired, err)
	}
	return nil, err
}

// update commits changes in place, unless they are large or the pages that this takes are damaged.
func (d *database) update(m meta, changes records, large uint64) error {
	if d.damage != nil {
		return d.damage
	}
	keys := sortedKeys(changes)
	size, err := d.checkAround(keys)
	if err != nil {
		d.damage = asDamage(err)
		return d.damage
	}
	limit := max(large, size/largeShare)
	values, err := encodeUpTo(limit, keys, changes)
	if err != nil {
		return err
	}
	if len(values) < len(keys) {
		return errLargeCommit
	}
	return d.commit(keys, values, &m)
}

// checkAround checks what a commit of some keys relies on, and returns the file's size.
func (d *database) checkAround(keys []specs.Key) (size uint64, err error) {
	if !isAt(d.file, d.path) {
		return 0, errors.New("it was removed or replaced")
	}
	pages, err := openPages(d.file)
	if err != nil {
		return 0, err
	}
	fingerprint, err := pages.fingerprint()
	if err != nil {
		return 0, err
	}
	if fingerprint != d.fingerprint {
		return 0, errors.New("its freelist or its meta pages have changed")
	}
	names := make([]string, len(keys))
	for i, key := range keys {
		names[i] = key.String()
	}
	return pages.pages * pages.pageSize, pages.checkAround(names)
}

// sortedKeys are in the file's order.
func sortedKeys(all records) []specs.Key {
	names := make(map[specs.Key]string, len(all))
	for key := range all {
		names[key] = key.String()
	}
	return slices.SortedFunc(maps.Keys(all), func(a, b specs.Key) int { return strings.Compare(names[a], names[b]) })
}

// encodeUpTo encodes the records of some keys, and stops after the one that passes a limit. A removal's value is nil.
func encodeUpTo(limit uint64, keys []specs.Key, all records) (values [][]byte, err error) {
	var size uint64
	for _, key := range keys {
		if size > limit {
			break
		}
		var value []byte
		if record := all[key]; record.Object != nil {
			if value, err = encode(record); err != nil {
				return nil, fmt.Errorf("%s: %w", key, err)
			}
		}
		values = append(values, value)
		size += uint64(len(value))
	}
	return values, nil
}

// commit writes values in one transaction. A new file gets its meta with the last, and is not a store until then.
func (d *database) commit(keys []specs.Key, values [][]byte, m *meta) error {
	sums := make([]uint64, len(keys))
	total := d.total
	err := d.transact(func(tx *bbolt.Tx) error {
		objects, err := tx.CreateBucketIfNotExists([]byte(objectsBucket))
		if err != nil {
			return err
		}
		for i, key := range keys {
			name := key.String()
			if values[i] == nil {
				err = objects.Delete([]byte(name))
			} else {
				sums[i] = checksum(name, values[i])
				err = objects.Put([]byte(name), values[i])
			}
			if err != nil {
				return fmt.Errorf("%s: %w", key, err)
			}
			total += sums[i] - d.sums[key]
		}
		if m == nil {
			return nil
		}
		return writeMeta(tx, *m, total)
	})
	if err != nil {
		return err
	}
	for i, key := range keys {
		d.sums[key] = sums[i]
		if values[i] == nil {
			delete(d.sums, key)
		}
	}
	d.total = total
	if m != nil {
		d.meta = *m
	}
	d.takeFingerprint()
	return nil
}

// transact survives what bbolt does on damage that came after the check: a panic, or a fault in its map.
func (d *database) transact(work func(*bbolt.Tx) error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			d.panicked = true
			err = fmt.Errorf("%v", cause)
		}
		if d.panicked || isMediaError(err) || errors.Is(err, bolterrors.ErrIncompatibleValue) {
			d.damage = asDamage(err)
		}
	}()
	return d.db.Update(work)
}

func writeMeta(tx *bbolt.Tx, m meta, objectsSum uint64) error {
	metas, err := tx.CreateBucketIfNotExists([]byte(metaBucket))
	if err != nil {
		return err
	}
	encoded, err := json.Marshal(state{m, uint64(tx.ID())})
	if err != nil {
		return err
	}
	version := []byte(strconv.Itoa(format))
	sum := objectsSum + checksum(formatKey, version) + checksum(stateKey, encoded)
	return errors.Join(
		metas.Put([]byte(formatKey), version),
		metas.Put([]byte(stateKey), encoded),
		metas.Put([]byte(checksumKey), strconv.AppendUint(nil, sum, 10)),
	)
}

// create makes an empty file a store, and holds little of it in memory at a time. The file is closed if that fails.
func create(file *os.File, m meta, all records) (*database, error) {
	d, err := attach(file.Name(), file, noContents(nil))
	if err != nil {
		return nil, err
	}
	d.db.AllocSize = 0
	for keys, last := sortedKeys(all), (*meta)(nil); last == nil; {
		values, err := encodeUpTo(batchSize, keys, all)
		if len(values) == len(keys) {
			last = &m
		}
		if err == nil {
			err = d.commit(keys[:len(values)], values, last)
		}
		if err != nil {
			return nil, errors.Join(err, d.close())
		}
		keys = keys[len(values):]
	}
	d.db.AllocSize = growthStep
	return d, nil
}

// rewrite puts a new file in the place of another, wholly or not at all, even if the power is cut.
// beforeRename, if given, is called once the new one is on disk.
func rewrite(path string, m meta, all records, beforeRename func() error) (*database, error) {
	next := path + newSuffix
	file, err := openLocked(next)
	if err != nil {
		return nil, err
	}
	if err := file.Truncate(0); err != nil { // a power cut may have left one
		return nil, errors.Join(err, file.Close())
	}
	d, err := create(file, m, all)
	if err != nil {
		return nil, errors.Join(err, os.Remove(next))
	}
	if beforeRename != nil {
		err = beforeRename()
	}
	if err == nil {
		err = os.Rename(next, path)
	}
	if err != nil {
		return nil, errors.Join(err, d.close(), os.Remove(next))
	}
	if err := syncFolder(filepath.Dir(path)); err != nil {
		return nil, errors.Join(err, d.close())
	}
	d.path = path
	return d, nil
}

// syncFolder makes a new file's name as durable as its content.
func syncFolder(path string) error {
	folder, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}
