package folder

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"berth/internal/artifact"
	"berth/specs"
	"berth/store"
)

const reasonVersionApplied = "ManifestVersionApplied"

// Version is the manifests of one artifact. It is a single source, so it is applied whole or not at all.
// It comes before the folder's files, which therefore have the last word.
type Version struct {
	specs.ManifestVersion
	// Keys is the digest of the file with the keys that it was verified with, if any.
	Keys  string `json:"keys,omitempty"`
	Files []File `json:"files"`
}

// LoadVersion reads a Version's JSON.
func LoadVersion(path string) (v Version, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return v, err
	}
	return v, json.Unmarshal(data, &v)
}

// Read reads the files by the folder's rules. If there is no manifest at all, that is a problem too.
func (v Version) Read(skipUnsupported bool) *specs.Reader {
	r := &specs.Reader{SkipUnsupported: skipUnsupported}
	for _, file := range v.Files {
		before := r.Objects()
		r.Read(file.Path, bytes.NewReader(file.Text))
		if r.Objects() == before && len(r.Problems) == 0 { // a broken file has no object either
			r.Problems = append(r.Problems, specs.Problem{
				Source: file.Path, Message: "it has no manifest; to remove its objects, remove the file",
			})
		}
	}
	if len(r.Manifests)+len(r.Problems) == 0 {
		r.Problems = specs.Problems{{Source: v.Reference, Message: "it is empty: there is no manifest to apply"}}
	}
	return r
}

func (f *Follower) sourceOf(v Version) source {
	r := v.Read(f.SkipUnsupported)
	s := source{path: v.Reference, manifests: r.Manifests, problems: r.Problems, warnings: r.Warnings}
	s.fitInto(maxFolderBytes)
	return s
}

// DryRun says why the node would refuse a version now. It may be called while the follower runs.
func (f *Follower) DryRun(v Version) specs.Problems {
	trial := Follower{Store: f.Store, Apply: f.Apply, SkipUnsupported: f.SkipUnsupported}
	// As a source that is out of reach, the folder keeps the objects that it has.
	sources := []source{trial.sourceOf(v), {path: f.Path, unmounted: true}}
	_ = f.Store.DryRun(func(tx *store.Tx) error { // a refusal is left in its source
		_, err := trial.applySources(tx, sources)
		return err
	})
	return sources[0].problems
}

// readVersion returns what is in VersionFile, as one source or none.
func (f *Follower) readVersion() (specs.ManifestVersion, []source) {
	v, err := LoadVersion(f.VersionFile)
	f.hasVersion = err == nil
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return specs.ManifestVersion{}, nil
	case err != nil:
		unreadable := source{path: f.VersionFile, problems: specs.Problems{specs.Unreadable(f.VersionFile, err)}}
		return specs.ManifestVersion{}, []source{unreadable}
	}
	return v.ManifestVersion, []source{f.sourceOf(v)}
}

// recordVersion belongs in the commit that applies the sources, of which the version's is the first.
func (f *Follower) recordVersion(tx *store.Tx, v specs.ManifestVersion, sources []source) {
	if f.hasVersion && !sources[0].failed() {
		tx.SetSetting(specs.ManifestVersionSetting, v.Encode())
	}
}

// announceVersion records an event if the version in force is no longer the given one.
func (f *Follower) announceVersion(before string) {
	now := f.Store.Setting(specs.ManifestVersionSetting)
	if v, ok := specs.DecodeManifestVersion(now); ok && now != before && f.Event != nil {
		f.Event(nil, corev1.EventTypeNormal, reasonVersionApplied, fmt.Sprint("Applied ", v))
	}
}

func isFromRegistry(record specs.Record) bool {
	return strings.HasPrefix(record.FiledIn, artifact.Scheme)
}

// awaitsVersion reports whether an object's manifest may be in a version that the node has yet to fetch,
// as after a restore on a new disk.
func (f *Follower) awaitsVersion(record specs.Record) bool {
	return f.VersionFile != "" && !f.hasVersion && isFromRegistry(record)
}
