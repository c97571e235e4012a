package claims

import (
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"berth/specs"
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

// ownerFiles has a file for each claim that has had data.
type ownerFiles struct{ claimFiles[owner] }

func (f ownerFiles) parent() string { return filepath.Dir(string(f.claimFiles)) }

// list leaves out the files that cannot be read. Their own claims report them.
func (f ownerFiles) list() (owners []owner) {
	for _, claim := range claimsIn(string(f.claimFiles)) {
		if o, _ := f.get(claim); o.claim() == claim {
			owners = append(owners, o)
		}
	}
	return owners
}

func (f ownerFiles) put(o owner) error { return f.claimFiles.put(o.claim(), o) }
