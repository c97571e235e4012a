package store

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"strings"
	"syscall"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"k8s.io/apimachinery/pkg/util/validation"

	"berth/specs"
)

// The file, in format 1:
//
//	meta/format                            "1"
//	meta/state                             meta, as JSON
//	objects/<resource>/<namespace>/<name>  entry, as JSON
const format = 1

var (
	metaBucket    = []byte("meta")
	objectsBucket = []byte("objects")
	formatKey     = []byte("format")
	stateKey      = []byte("state")
)

var (
	// ErrLocked is returned by Open when another process has the file open.
	ErrLocked = errors.New("another process has it open")
	// ErrNewerFormat is returned by Open for a file that a later release wrote. The file is left untouched.
	ErrNewerFormat = errors.New("it was written by a later release of berth")

	errDamaged = errors.New("it is damaged")
)

// versionReserve is how many versions may be handed out, to diagnostic objects,
// without a commit. A restart skips what is left of them, so none is ever used twice.
const versionReserve = 100_000

type meta struct {
	VersionCeiling uint64            `json:"versionCeiling"`
	Sequence       uint64            `json:"sequence"`
	Clock          reading           `json:"clock"`
	Settings       map[string]string `json:"settings,omitempty"`
}

type entry struct {
	Marks  specs.Marks  `json:"marks"`
	Object specs.Object `json:"object"`
}

func (s *Store) load(path string) error {
	var file *os.File
	err := guarded(func() (err error) {
		// The shortest timeout makes one attempt at the lock; none would wait for ever.
		s.db, err = bbolt.Open(path, 0o600, &bbolt.Options{Timeout: time.Nanosecond, OpenFile: func(name string, flag int, mode fs.FileMode) (_ *os.File, err error) {
			file, err = os.OpenFile(name, flag, mode)
			return file, err
		}})
		if err != nil {
			return err
		}
		return s.db.View(s.read)
	})
	errno, fromHost := errors.AsType[syscall.Errno](err)
	switch {
	case err == nil:
		err = syncFolder(filepath.Dir(path))
	case errors.Is(err, bolterrors.ErrTimeout):
		err = ErrLocked
	case !errors.Is(err, ErrNewerFormat) && (!fromHost || errno == syscall.EIO):
		err = fmt.Errorf("%w: %w", errDamaged, err)
	}
	if err == nil {
		return nil
	}
	if s.db != nil {
		_ = s.db.Close() // nothing was written
	} else if file != nil {
		_ = file.Close() // after a panic, bbolt has not
	}
	return fmt.Errorf("opening the store %s: %w", path, err)
}

// guarded turns what bbolt does on a damaged page, a panic or a fault in its mapping, into an error.
func guarded(work func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	return work()
}

// syncFolder makes a new file's name as durable as its content.
func syncFolder(path string) error {
	folder, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

func (s *Store) read(tx *bbolt.Tx) error {
	s.meta.VersionCeiling = 1 // to clients, the version 0 means "any"
	metas := tx.Bucket(metaBucket)
	if metas == nil {
		return tx.ForEach(func([]byte, *bbolt.Bucket) error { return errors.New("it has no format") })
	}
	if found, err := strconv.Atoi(string(metas.Get(formatKey))); err != nil || found < format {
		return errors.New("its format is unreadable")
	} else if found > format {
		return fmt.Errorf("%w: it has format %d, and this release reads format %d", ErrNewerFormat, found, format)
	}
	if err := json.Unmarshal(metas.Get(stateKey), &s.meta); err != nil {
		return err
	}
	return tx.Bucket(objectsBucket).ForEach(func(key, value []byte) error {
		resource, _, _ := strings.Cut(string(key), "/")
		kind, ok := specs.KindNamed(resource)
		if !ok && (!json.Valid(value) || len(validation.IsDNS1123Label(resource)) > 0) {
			return fmt.Errorf("it holds %q", key)
		} else if !ok {
			return fmt.Errorf("%w: it holds %s", ErrNewerFormat, resource)
		}
		stored := entry{Object: kind.New()}
		if err := json.Unmarshal(value, &stored); err != nil {
			return fmt.Errorf("%s: %w", key, err)
		}
		if specs.KeyOf(stored.Object).String() != string(key) {
			return fmt.Errorf("%q holds another object", key)
		}
		s.objects.put(specs.Record{Object: stored.Object, Marks: stored.Marks})
		return nil
	})
}

// save writes a transaction, and all that was waiting for one, in a single commit.
func (s *Store) save(tx *Tx) error {
	next := meta{
		VersionCeiling: tx.version + versionReserve, Sequence: tx.sequence,
		Clock: s.clock.readingAt(tx.Now), Settings: tx.settings,
	}
	keys := maps.Clone(s.unsaved)
	for key := range tx.touched {
		keys[key] = true
	}
	err := s.db.Update(func(file *bbolt.Tx) error {
		if err := writeMeta(file, next); err != nil {
			return err
		}
		objects, err := file.CreateBucketIfNotExists(objectsBucket)
		if err != nil {
			return err
		}
		for key := range keys {
			if err := writeObject(objects, key, tx); err != nil {
				return fmt.Errorf("%s: %w", key, err)
			}
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("writing the store %s: %w", s.db.Path(), err)
	}
	s.meta = next
	clear(s.unsaved)
	return nil
}

func writeMeta(file *bbolt.Tx, m meta) error {
	metas, err := file.CreateBucketIfNotExists(metaBucket)
	if err != nil {
		return err
	}
	state, err := json.Marshal(m)
	if err != nil {
		return err
	}
	return errors.Join(metas.Put(formatKey, []byte(strconv.Itoa(format))), metas.Put(stateKey, state))
}

func writeObject(objects *bbolt.Bucket, key specs.Key, tx *Tx) error {
	record, ok := tx.Get(key)
	if !ok {
		return objects.Delete([]byte(key.String()))
	}
	value, err := json.Marshal(entry{record.Marks, record.Object})
	if err != nil {
		return err
	}
	return objects.Put([]byte(key.String()), value)
}
