package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/docker/go-units"
	"golang.org/x/sys/unix"
)

// Below these, writes are about to fail.
const (
	minFreeBytes  = 100 << 20
	minFreeInodes = 1000
)

// disk is a file system. One that makes inodes as it needs them has a count of 0.
type disk struct {
	size, free         uint64
	inodes, freeInodes uint64
	readOnly, inMemory bool
}

// checkDisks looks at each file system once. A folder may be empty, for unknown.
func checkDisks(folders ...string) (findings []Finding) {
	seen := map[uint64]bool{}
	for _, folder := range folders {
		if folder == "" {
			continue
		}
		var file unix.Stat_t
		var found unix.Statfs_t
		existing := nearestExisting(folder) + "/."
		if err := cmp.Or(unix.Stat(existing, &file), unix.Statfs(existing, &found)); err != nil {
			findings = append(findings, fault(folder+": "+err.Error(), "make it a folder on a disk that works"))
		} else if !seen[file.Dev] {
			seen[file.Dev] = true
			findings = append(findings, assessDisk(folder, disk{
				size:       found.Blocks * uint64(found.Bsize),
				free:       found.Bavail * uint64(found.Bsize),
				inodes:     found.Files,
				freeInodes: found.Ffree,
				readOnly:   found.Flags&unix.ST_RDONLY != 0,
				inMemory:   found.Type == unix.TMPFS_MAGIC,
			}))
		}
	}
	return findings
}

// nearestExisting returns a folder, or if it is missing, the parent under which the agent will create it.
func nearestExisting(folder string) string {
	for errors.Is(unix.Access(folder, unix.F_OK), fs.ErrNotExist) && folder != filepath.Dir(folder) {
		folder = filepath.Dir(folder)
	}
	return folder
}

func assessDisk(folder string, d disk) Finding {
	const makeRoom = "remove unused images, or what else fills the disk; 'du -xh -d 2 /var | sort -h' shows what does"
	free, size := units.BytesSize(float64(d.free)), units.BytesSize(float64(d.size))
	room := fmt.Sprintf("%s has %s free of %s", folder, free, size)
	switch {
	case d.readOnly:
		return fault(folder+" is read-only",
			"look in 'dmesg' for errors of the disk; then run fsck, or mount it for writing")
	case d.free < minFreeBytes:
		return fault(room, makeRoom)
	case d.inodes > 0 && d.freeInodes < minFreeInodes:
		return fault(fmt.Sprintf("%s has room for %d more files", folder, d.freeInodes),
			"delete files; 'du -x --inodes -d 2 /var | sort -n' shows where they are")
	case d.inMemory:
		return warning(folder+" is in memory, so a reboot empties it", "put it on a disk")
	case d.free < d.size/10:
		return warning(room, makeRoom)
	}
	return healthy(room)
}

func checkClock() Finding {
	var made time.Time
	if program, err := os.Stat("/proc/self/exe"); err == nil {
		made = program.ModTime()
	}
	state, err := unix.Adjtimex(&unix.Timex{}) // with no mode set, it only reads
	return assessClock(time.Now(), made, err == nil && state != unix.TIME_ERROR)
}

// assessClock relies on the true time being later than this program's build.
func assessClock(now, made time.Time, synchronised bool) Finding {
	const remedy = "run 'timedatectl set-ntp true', or set it with 'date -s'"
	shown := now.UTC().Format(time.RFC3339)
	switch {
	case !synchronised && now.Before(made.Add(-24*time.Hour)):
		return fault("it says "+shown+", which is before this program was built; "+
			"pods run, but certificates are refused and so pulls fail", remedy)
	case !synchronised:
		return warning("it says "+shown+", and nothing keeps it right", remedy)
	}
	return healthy("it says " + shown + ", and is synchronised")
}
