package store

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// OriginSetting says that the store's content is an earlier state of the node,
// and which: FromCopy or FromBackup. It is for the agent to clear.
const (
	OriginSetting = "origin"
	FromCopy      = "copy"
	FromBackup    = "backup"
)

// versionGap takes an earlier state's versions beyond all that clients may have seen since.
const versionGap = 1 << 30

var errEmpty = errors.New("it is empty")

// load opens the store's file, or else the best that is left of the store. In that case recovery says what it did.
func load(path string) (d *database, objects *table, recovery string, err error) {
	file, err := openLocked(path)
	if err != nil {
		return nil, nil, "", err
	}
	found, err := readContents(file, newTable())
	if err != nil && !errors.Is(err, errDamaged) {
		return nil, nil, "", errors.Join(err, file.Close())
	}
	damage := err
	if found != nil {
		damage = found.minorDamage
	}
	var outcome string
	if damage != nil || found.blank {
		found, outcome, err = bestOf(path, found, damage)
	}
	if err == nil {
		err = syncFolder(filepath.Dir(path))
	}
	if err != nil {
		return nil, nil, "", errors.Join(damage, err, file.Close())
	}
	if outcome == "" {
		d, err = attach(path, file, found)
		return d, found.objects, "", err
	}
	defer func() { _ = file.Close() }() // its lock keeps others out until it is replaced
	d, cause, err := replaceLost(path, found, damage)
	return d, found.objects, cause + ", " + outcome, err
}

// bestOf chooses between what could be read of the store, if anything, and its copy.
// The outcome is the end of a sentence, or empty for a new node.
func bestOf(path string, own *contents, damage error) (best *contents, outcome string, err error) {
	const rebuilt = "and the store was rebuilt from it"
	salvageable := own != nil && !own.blank
	if salvageable && own.verified && !errors.Is(damage, errMetaLost) {
		return own, rebuilt + " with nothing lost", nil
	}
	fallback, unusable := readCopyOrBackup(path + copySuffix)
	hasCopy := unusable == nil
	switch {
	case errors.Is(unusable, ErrNewerFormat):
		return nil, "", fmt.Errorf("its copy: %w", unusable)
	case salvageable && (!hasCopy || own.verified && own.meta.isAfter(fallback.meta)):
		return own.markOrigin(FromCopy), rebuilt + ", but may lack its last commit", nil
	case hasCopy:
		return fallback.markOrigin(FromCopy), "and its copy has taken over", nil
	case damage == nil && (errors.Is(unusable, fs.ErrNotExist) || errors.Is(unusable, errEmpty)):
		return own, "", nil
	}
	if _, err := preserve(path+copySuffix, "corrupt"); err != nil {
		return nil, "", err
	}
	if wrong, ok := errors.AsType[*checksumError](damage); ok && wrong.readable != nil { // better than nothing
		outcome = fmt.Sprintf("there is no copy to take over (%v), %s; a value in it may be wrong", unusable, rebuilt)
		return wrong.readable.markOrigin(FromCopy), outcome, os.RemoveAll(path + copySuffix)
	}
	outcome = fmt.Sprintf("and there is no copy to take over (%v), so the store starts empty", unusable)
	return noContents(newTable()), outcome, os.RemoveAll(path + copySuffix)
}

func (m meta) isAfter(other meta) bool {
	if m.VersionCeiling != other.VersionCeiling {
		return m.VersionCeiling > other.VersionCeiling
	}
	return m.Clock.Elapsed > other.Clock.Elapsed // a change of settings takes no version
}

// replaceLost writes the store anew, and keeps a damaged file aside. It says what was wrong.
func replaceLost(path string, best *contents, damage error) (d *database, cause string, err error) {
	cause = path + " is missing or empty"
	keep := func() error {
		if damage == nil {
			return nil
		}
		kept, err := preserve(path, "corrupt")
		cause = fmt.Sprintf("opening the store %s: %v; the file is kept as %s", path, damage, kept)
		return err
	}
	d, err = rewrite(path, best.meta, best.objects.records, keep)
	for errors.Is(err, unix.ENOSPC) && spend(reserveBeside(path)) {
		d, err = rewrite(path, best.meta, best.objects.records, keep)
	}
	if err != nil {
		return nil, "", errors.Join(damage, err)
	}
	return d, cause, nil
}

// readCopyOrBackup reads a copy or a backup.
func readCopyOrBackup(path string) (*contents, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	found, err := readContents(file, newTable())
	if err == nil && found.meta.Sequence == 0 {
		return nil, cmp.Or(found.minorDamage, errEmpty)
	}
	return found, err
}

// markOrigin records that the contents are an earlier state of the node, and where they come from.
func (c *contents) markOrigin(origin string) *contents {
	c.meta.Settings = maps.Collect(maps.All(c.meta.Settings))
	c.meta.Settings[OriginSetting] = origin
	c.meta.VersionCeiling += versionGap
	return c
}

// preserve gives a file a further name that no other has, and returns that. It returns nothing if there is no file.
func preserve(path, why string) (string, error) {
	for n := 1; ; n++ {
		aside := fmt.Sprint(path, ".", why, "-", n)
		switch err := os.Link(path, aside); {
		case errors.Is(err, fs.ErrNotExist):
			return "", nil
		case !errors.Is(err, fs.ErrExist):
			return aside, err
		}
	}
}
