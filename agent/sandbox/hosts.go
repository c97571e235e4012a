package sandbox

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

const (
	// serviceMark ends the lines of a hosts file that are berth's to change. Containers may add their own.
	serviceMark = " # Service\n"
	// maxHosts bounds what is read of a file that a container can write to.
	maxHosts = 16 << 20
)

// SetHosts makes a pod's hosts file have exactly these lines for the Services. A pod that has gone needs none.
func (s *Sandboxes) SetHosts(uid types.UID, lines []string) error {
	file, err := os.OpenFile(s.path(uid, "hosts"), os.O_RDWR, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	old, err := io.ReadAll(io.LimitReader(file, maxHosts))
	if text := editHosts(old, lines); err == nil && !bytes.Equal(text, old) {
		_, err = file.WriteAt(text, 0)
	}
	return errors.Join(err, file.Close())
}

// editHosts moves no line that stays. The file is mounted in the pod, so it has to be changed
// in place, and a lookup that reads it meanwhile must still find every name that it had before.
// So old lines become blank ones, and new lines fill the blanks or go at the end.
func editHosts(old []byte, lines []string) []byte {
	text, missing := slices.Clone(old), sets.New(lines...)
	for line := range bytes.Lines(text) {
		if entry, ours := bytes.CutSuffix(line, []byte(serviceMark)); ours && missing.Has(string(entry)) {
			missing.Delete(string(entry))
		} else if ours {
			copy(line, bytes.Repeat([]byte("\n"), len(line)))
		}
	}
	if len(missing) > 0 && !bytes.HasSuffix(text, []byte("\n")) {
		text = append(text, '\n')
	}
	room := bytes.Contains(text, []byte("\n\n"))
	for _, line := range lines {
		if !missing.Has(line) {
			continue
		}
		missing.Delete(line)
		line += serviceMark
		at := -1
		if room {
			at = bytes.Index(text, bytes.Repeat([]byte("\n"), 1+len(line)))
		}
		if at >= 0 {
			copy(text[at+1:], line)
		} else {
			text = append(text, line...)
		}
	}
	return text
}
