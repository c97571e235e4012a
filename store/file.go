package store

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc64"
	"maps"
	"os"
	"strconv"
	"strings"
	"syscall"

	"k8s.io/apimachinery/pkg/util/validation"

	"berth/specs"
)

// The file, in format 1:
//
//	meta/format                            "1"
//	meta/state                             state, as JSON
//	meta/checksum                          the sum of the checksums of the keys named here, in decimal
//	objects/<resource>/<namespace>/<name>  entry, as JSON
const format = 1

const (
	metaBucket    = "meta"
	objectsBucket = "objects"
	formatKey     = "format"
	stateKey      = "state"
	checksumKey   = "checksum"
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

func (m meta) equal(other meta) bool {
	return m.VersionCeiling == other.VersionCeiling && m.Sequence == other.Sequence && m.Clock == other.Clock &&
		maps.Equal(m.Settings, other.Settings)
}

type state struct {
	meta
	// Txid is the commit for which meta/checksum holds. After one by a release that keeps no checksum, it does not.
	Txid uint64 `json:"txid,omitempty"`
}

type entry struct {
	Marks  specs.Marks  `json:"marks"`
	Object specs.Object `json:"object"`
}

// records is a set of records to write. One without an object stands for a removal.
type records = map[specs.Key]specs.Record

func encode(record specs.Record) ([]byte, error) {
	var value bytes.Buffer
	encoder := json.NewEncoder(&value)
	encoder.SetEscapeHTML(false) // or each < takes six bytes
	err := encoder.Encode(entry{record.Marks, record.Object})
	return bytes.TrimSpace(value.Bytes()), err
}

var crcTable = crc64.MakeTable(crc64.ECMA)

func checksum(key string, value []byte) uint64 {
	return crc64.Update(crc64.Checksum([]byte(key), crcTable), crcTable, value)
}

// contents is what a file holds.
type contents struct {
	meta    meta
	objects *table // nil if they were only checked
	sums    map[specs.Key]uint64
	// blank says that nothing was ever committed, and verified that the file has a checksum, which holds.
	blank, verified bool
	// minorDamage is damage that leaves all of this readable, and the file unfit for another commit.
	minorDamage error
}

func noContents(objects *table) *contents {
	// To clients, the version 0 means "any".
	return &contents{meta: meta{VersionCeiling: 1}, objects: objects, sums: map[specs.Key]uint64{}, blank: true}
}

// readContents checks every page and value of a file. It decodes the objects into a table, if it is given one.
func readContents(file *os.File, objects *table) (*contents, error) {
	r := reader{contents: noContents(objects), metas: map[string][]byte{}}
	if err := r.read(file); err != nil {
		return nil, asDamage(err)
	}
	return r.contents, nil
}

// asDamage marks an error as errDamaged, unless the file is not to blame.
func asDamage(err error) error {
	errno, fromHost := errors.AsType[syscall.Errno](err)
	if err == nil || errors.Is(err, ErrNewerFormat) || fromHost && !isMediaError(errno) {
		return err
	}
	return fmt.Errorf("%w: %w", errDamaged, err)
}

// isMediaError reports whether the disk failed, or the file system found its own checksums or structures broken.
func isMediaError(err error) bool {
	return errors.Is(err, syscall.EIO) || errors.Is(err, syscall.EBADMSG) || errors.Is(err, syscall.EUCLEAN)
}

type reader struct {
	*contents
	metas      map[string][]byte
	hasObjects bool
	sum        uint64
	// unreadable is about the first object that cannot be read. The checksum tells damage from a later release's work.
	unreadable error
}

func (r *reader) read(file *os.File) error {
	info, err := file.Stat()
	if err != nil || info.Size() == 0 {
		return err
	}
	pages, err := openPages(file)
	if err != nil {
		return err
	}
	used, err := pages.walk(r.visit)
	if err != nil {
		return err
	}
	if pages.metaLost {
		r.minorDamage = asDamage(errMetaLost)
	} else if err := pages.checkFreelist(used); err != nil {
		r.minorDamage = fmt.Errorf("%w: its freelist: %w", errDamaged, err)
	}
	r.blank = pages.txid <= 1
	if r.blank {
		return nil
	}
	return r.checkMeta(pages.txid)
}

func (r *reader) visit(bucket, key string, value []byte) {
	switch bucket {
	case "":
		r.hasObjects = r.hasObjects || key == objectsBucket && value == nil
	case metaBucket:
		r.metas[key] = value
		if key == formatKey || key == stateKey {
			r.sum += checksum(key, value)
		}
	case objectsBucket:
		sum := checksum(key, value)
		r.sum += sum
		if r.unreadable == nil {
			r.unreadable = r.readObject(key, value, sum)
		}
	}
}

func (r *reader) readObject(name string, value []byte, sum uint64) error {
	resource, rest, _ := strings.Cut(name, "/")
	kind, ok := specs.KindNamed(resource)
	if !ok && (!json.Valid(value) || len(validation.IsDNS1123Label(resource)) > 0) {
		return fmt.Errorf("it holds %q", name)
	} else if !ok {
		return fmt.Errorf("%w: it holds %s", ErrNewerFormat, resource)
	}
	key := specs.Key{Kind: kind}
	key.Namespace, key.Name, _ = strings.Cut(rest, "/")
	r.sums[key] = sum
	if r.objects == nil {
		return nil
	}
	stored := entry{Object: kind.New()}
	if err := json.Unmarshal(value, &stored); err != nil {
		return fmt.Errorf("%q: %w", name, err)
	}
	if stored.Object == nil || specs.KeyOf(stored.Object).String() != name {
		return fmt.Errorf("%q holds another object", name)
	}
	r.objects.put(specs.Record{Object: stored.Object, Marks: stored.Marks})
	return nil
}

// checksumError says that some value in a file is not as it was written.
type checksumError struct {
	// readable is the file's contents, if every object still decodes.
	readable *contents
}

func (*checksumError) Error() string { return "its checksum is wrong" }

func (r *reader) checkMeta(txid uint64) error {
	var stored state
	stateErr := json.Unmarshal(r.metas[stateKey], &stored)
	r.meta, r.verified = stored.meta, stored.Txid == txid
	found, formatErr := strconv.Atoi(string(r.metas[formatKey]))
	switch {
	case r.verified && string(r.metas[checksumKey]) != strconv.FormatUint(r.sum, 10):
		wrong := &checksumError{}
		if found == format && stateErr == nil && r.hasObjects && r.unreadable == nil {
			wrong.readable = r.contents
		}
		return wrong
	case formatErr != nil || found < format:
		return errors.New("its format is unreadable")
	case found > format:
		return fmt.Errorf("%w: it has format %d, and this release reads format %d", ErrNewerFormat, found, format)
	case stateErr != nil:
		return stateErr
	case !r.hasObjects:
		return errors.New("it has no bucket of objects")
	}
	return r.unreadable
}
