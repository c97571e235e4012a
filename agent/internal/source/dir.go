package source

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"

	"berth/agent/folder"
	"berth/store"
)

// Dir is the source's own folder.
type Dir string

// VersionFile has the last good version.
func (d Dir) VersionFile() string { return filepath.Join(string(d), "version.json") }

// EmptyFolder is the manifest folder of a node that has no other.
func (d Dir) EmptyFolder() string { return filepath.Join(string(d), "empty") }

func (d Dir) scratch() string { return filepath.Join(string(d), "scratch") }

// emptyScratch removes what a crash has left.
func (d Dir) emptyScratch() (string, error) {
	if err := os.RemoveAll(d.scratch()); err != nil {
		return "", err
	}
	return d.scratch(), os.MkdirAll(d.scratch(), 0o700)
}

// save returns when the version is on disk. A power cut leaves it or the one before.
func (d Dir) save(v folder.Version) error {
	text, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return store.Replace(d.VersionFile(), bytes.NewReader(text), nil)
}
