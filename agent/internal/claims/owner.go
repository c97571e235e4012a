package claims

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"berth/specs"
	"berth/store"
)

// owner says that a folder holds a claim's data. It is stored in two places, and later releases must keep reading both:
//
//   - A file in the state folder, which also tells that the data exists while its folder is missing.
//   - An extended attribute of the folder, which goes wherever its disk goes. Not every file system has them.
type owner struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid"`
	// Volume and DataIn are the PersistentVolume and its folder, or else "" and specs.OwnFolder.
	Volume string `json:"volume,omitempty"`
	DataIn string `json:"dataIn,omitempty"`
	// Deleted says that the claim was deleted, and its volume retains the data.
	Deleted bool `json:"deleted,omitempty"`

	// Mount is the mount point of the folder's disk, unless the state folder is on that disk too.
	Mount string `json:"mount,omitempty"`
	// HasXattr says that the folder took the extended attribute.
	HasXattr bool `json:"hasXattr,omitempty"`
}

// ownFolderOf is the owner that a claim is when it has no volume.
func ownFolderOf(claim specs.Key) owner {
	return owner{Namespace: claim.Namespace, Name: claim.Name, DataIn: specs.OwnFolder}
}

func (o owner) claim() specs.Key { return specs.Claims.Key(o.Namespace, o.Name) }

// isLive reports whether the claim has had data and has not been deleted since.
func (o owner) isLive() bool { return o.DataIn != "" && !o.Deleted }

func (o owner) String() string { return o.Namespace + "/" + o.Name }

func (o owner) reference() *corev1.ObjectReference {
	return specs.ClaimRef(o.claim(), o.UID)
}

// ownerFiles is the folder with a file NAMESPACE/NAME for each claim that has had data.
type ownerFiles string

func (f ownerFiles) path(claim specs.Key) string {
	return filepath.Join(string(f), claim.Namespace, claim.Name)
}

func (f ownerFiles) parent() string { return filepath.Dir(string(f)) }

// get returns the zero owner if there is no file.
func (f ownerFiles) get(claim specs.Key) (o owner, err error) {
	text, err := os.ReadFile(f.path(claim))
	if errors.Is(err, fs.ErrNotExist) {
		return o, nil
	}
	if err == nil {
		err = json.Unmarshal(text, &o)
	}
	if err != nil {
		return owner{}, fmt.Errorf("reading %s: %w", f.path(claim), err)
	}
	return o, nil
}

// list leaves out the files that cannot be read. Their own claims report them.
func (f ownerFiles) list() (owners []owner) {
	for _, claim := range claimsIn(string(f)) {
		if o, _ := f.get(claim); o.claim() == claim {
			owners = append(owners, o)
		}
	}
	return owners
}

func (f ownerFiles) put(o owner) error {
	text, err := json.Marshal(o)
	if err != nil {
		return err
	}
	path := f.path(o.claim())
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	// A claim's name may be as long as a file's, so the temporary file cannot be named after it.
	temporary := filepath.Join(filepath.Dir(path), "."+specs.Digest(o.Name, 26))
	if err := store.Replace(temporary, bytes.NewReader(text), nil); err != nil {
		return err
	}
	return errors.Join(os.Rename(temporary, path), syncParents(path))
}

func (f ownerFiles) remove(claim specs.Key) error {
	err := os.Remove(f.path(claim))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return errors.Join(err, syncFolder(filepath.Dir(f.path(claim))))
}

// claimsIn lists a folder whose entries are NAMESPACE/NAME.
func claimsIn(folder string) (claims []specs.Key) {
	paths, _ := fs.Glob(os.DirFS(folder), "[a-z0-9]*/[a-z0-9]*") // the pattern is sound
	for _, path := range paths {
		claims = append(claims, specs.Claims.Key(filepath.Dir(path), filepath.Base(path)))
	}
	return claims
}
