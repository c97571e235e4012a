package claims

import (
	"fmt"
	"os"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"berth/specs"
)

// fault is why a claim's folder may not be mounted. reason goes into its condition,
// and remedy says how to get the data back.
type fault struct{ reason, cause, remedy string }

const restoreData = "mount its disk, or copy the data back while the agent is stopped"

// verify checks that the folder to which a claim is bound holds the claim's data, if it has had any, and nobody else's.
func (c *Controller) verify(record specs.Record, bound owner) *fault {
	folder := c.path(bound)
	recorded, err := c.owners.get(bound.claim())
	known := recorded.DataIn == bound.DataIn // this node has seen a claim of this name with this folder
	if known && recorded.Mount != "" && !isMountPoint(recorded.Mount) {
		cause := fmt.Sprintf("that is in %s, but nothing is mounted on %s", folder, recorded.Mount)
		return &fault{"DiskNotMounted", cause, "mount the disk"}
	}
	if !hasHadData(record) && err == nil && !recorded.isLive() {
		return c.verifyFirstUse(bound)
	}
	if !known && recorded.isLive() && hasData(c.path(recorded)) {
		cause := fmt.Sprintf("that is in %s, but the claim is bound to %s", c.path(recorded), folder)
		return &fault{"DataElsewhere", cause, "move the data while the agent is stopped"}
	}
	if _, err := os.Stat(folder); err != nil {
		return &fault{"FolderMissing", fmt.Sprintf("its folder is missing (%v)", err), restoreData}
	}
	if hasOwner(readXattr(folder), bound.claim()) || known && !recorded.HasXattr { // without an xattr, the path must do
		return nil
	}
	// An own folder that this node has not seen was put there under the claim's name, whatever its xattr says.
	if other := c.otherOwner(bound, c.sharesFolder); other != nil && (known || bound.Volume != "") {
		return foreignData(folder, other, restoreData)
	}
	if record.DataIn != "" && isEmpty(folder) {
		return &fault{"FolderReplaced", folder + " is empty, and is not the folder that the claim had", restoreData}
	}
	return nil
}

// verifyFirstUse catches a volume that was bound while its disk was absent, or that names the wrong claim.
func (c *Controller) verifyFirstUse(bound owner) *fault {
	if bound.Volume == "" || isEmpty(bound.DataIn) {
		return nil
	}
	if other := c.otherOwner(bound, c.leavesFolderFree); other != nil {
		const remedy = "mount the right disk, or delete the claim and its volume and apply both again"
		return foreignData(bound.DataIn, other, remedy)
	}
	return nil
}

func foreignData(folder string, other *owner, remedy string) *fault {
	return &fault{"FolderOfAnotherClaim", fmt.Sprintf("%s holds the data of the claim %s", folder, other), remedy}
}

// otherOwner returns a claim whose data is in a folder that is not recorded as this claim's too, unless it is excused.
func (c *Controller) otherOwner(bound owner, excused func(other, bound owner) bool) *owner {
	owners := c.ownersOf(c.path(bound))
	if hasOwner(owners, bound.claim()) {
		return nil
	}
	for _, other := range owners {
		if !excused(other, bound) {
			return &other
		}
	}
	return nil
}

// sharesFolder reports whether another claim has this one's folder on purpose: it is
// bound to the folder too, or it has a volume of its own that stands for the folder.
func (c *Controller) sharesFolder(other, bound owner) bool {
	folder := c.path(bound)
	if c.boundPath(other.claim()) == folder {
		return true
	}
	volume, ok := c.store.Get(specs.Volumes.Key("", other.Volume))
	return ok && other.Volume != bound.Volume && specs.FolderOf(volume.Object.(*corev1.PersistentVolume)) == folder
}

// hasOriginalElsewhere reports whether a folder is only a copy of another claim's, as "cp -a" makes with the xattr.
func (c *Controller) hasOriginalElsewhere(other, bound owner) bool {
	original := c.boundPath(other.claim())
	isSame := func(o owner) bool { return o.UID == other.UID } // an earlier claim of the name has data of its own
	return original != "" && original != c.path(bound) && slices.ContainsFunc(readXattr(original), isSame)
}

// leavesFolderFree reports whether another owner of a folder leaves it free for a new claim.
func (c *Controller) leavesFolderFree(other, bound owner) bool {
	return c.sharesFolder(other, bound) || c.hasOriginalElsewhere(other, bound)
}

// boundPath returns the folder to which the store binds a claim, or "".
func (c *Controller) boundPath(claim specs.Key) string {
	record, ok := c.store.Get(claim)
	if !ok {
		return ""
	}
	return c.path(c.binding(record.Object.(*corev1.PersistentVolumeClaim)))
}

// ownersOf returns whose data a folder holds: by its xattr, or if it has none by the owner files.
func (c *Controller) ownersOf(folder string) []owner {
	if owners := readXattr(folder); len(owners) > 0 {
		return owners
	}
	return slices.DeleteFunc(c.owners.list(), func(o owner) bool { return c.path(o) != folder })
}

func hasOwner(owners []owner, claim specs.Key) bool {
	return slices.ContainsFunc(owners, func(o owner) bool { return o.claim() == claim })
}
