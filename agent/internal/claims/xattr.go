package claims

import (
	"encoding/json"
	"slices"

	"golang.org/x/sys/unix"

	"berth/agent/internal/snapshots"
	"berth/specs"
)

// ownersXattr lists a folder's owners, the latest last. Several volumes may stand for one folder.
// Only a process with CAP_SYS_ADMIN can see or change a trusted attribute, so an ordinary pod cannot.
const ownersXattr = "trusted.berth.claims"

// readXattr returns nothing for a folder that has no such attribute, or cannot have one.
func readXattr(folder string) (owners []owner) {
	value := make([]byte, 4096)
	n, err := unix.Getxattr(folder, ownersXattr, value)
	if err != nil || json.Unmarshal(value[:n], &owners) != nil {
		return nil
	}
	// The disk may come from anywhere, and these names become paths.
	return slices.DeleteFunc(owners, func(o owner) bool { return !specs.IsClaimName(o.Namespace, o.Name) })
}

// editXattr removes some of a folder's owners and adds others. It reports whether the folder took that.
func editXattr(folder string, remove func(owner) bool, add ...owner) bool {
	before := readXattr(folder)
	after := slices.DeleteFunc(slices.Clone(before), remove)
	for _, o := range add {
		o = owner{Namespace: o.Namespace, Name: o.Name, UID: o.UID, Volume: o.Volume, Deleted: o.Deleted}
		if i := slices.Index(before, o); i >= 0 {
			after = slices.Insert(after, min(i, len(after)), o)
		} else {
			after = append(after, o)
		}
	}
	switch {
	case slices.Equal(before, after):
		return true
	case len(after) == 0:
		return unix.Removexattr(folder, ownersXattr) == nil
	}
	value, err := json.Marshal(after)
	if err != nil || !isFolder(folder) {
		return false
	}
	return unix.Setxattr(folder, ownersXattr, value, 0) == nil && snapshots.SyncFolder(folder) == nil
}
