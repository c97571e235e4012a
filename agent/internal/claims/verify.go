package claims

import (
	"fmt"
	"os"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"berth/specs"
)

// fault is why a claim's folder may not be mounted. reason is that of its condition, and remedy says
// how to get the data back.
type fault struct{ reason, cause, remedy string }

const restoreData = "mount its disk, or copy the data back while the agent is stopped"

// verify checks that the folder to which a claim is bound holds the data that the claim has had, if it has had any.
func (c *Controller) verify(record specs.Record, bound owner) *fault {
	folder := c.path(bound)
	recorded, err := c.owners.get(bound.claim())
	if !hasHadData(record) && err == nil && (recorded.DataIn == "" || recorded.Deleted) {
		return nil
	}
	if recorded.DataIn != bound.DataIn && !recorded.Deleted && hasData(c.path(recorded)) {
		cause := fmt.Sprintf("that is in %s, but the claim is bound to %s", c.path(recorded), folder)
		return &fault{"DataElsewhere", cause, "move the data while the agent is stopped"}
	}
	known := recorded.DataIn == bound.DataIn // this node has seen the claim with this folder
	if known && recorded.Mount != "" && !isMountPoint(recorded.Mount) {
		cause := fmt.Sprintf("that is in %s, but nothing is mounted on %s", folder, recorded.Mount)
		return &fault{"DiskNotMounted", cause, "mount the disk"}
	}
	if _, err := os.Stat(folder); err != nil {
		return &fault{"FolderMissing", fmt.Sprintf("its folder is missing (%v)", err), restoreData}
	}
	if slices.ContainsFunc(readLabel(folder), func(o owner) bool { return o.claim() == bound.claim() }) {
		return nil
	}
	// What follows tells this folder from the right one. If that took no label, its path has to do. So does
	// the path of a claim's own folder that this node has not seen, for somebody has put it there by the claim's name.
	if known && !recorded.Labelled || !known && bound.Volume == "" {
		return nil
	}
	if other := c.otherOwner(bound); other != nil {
		cause := fmt.Sprintf("%s holds the data of the claim %s", folder, other)
		return &fault{"FolderOfAnotherClaim", cause, restoreData}
	}
	if record.DataIn != "" && isEmpty(folder) {
		return &fault{"FolderReplaced", folder + " is empty, and is not the folder that the claim had", restoreData}
	}
	return nil
}

// otherOwner returns a claim whose data is in a folder that is not known to be this claim's too.
// Claims that are bound to one folder at the same time share it on purpose.
func (c *Controller) otherOwner(bound owner) *owner {
	folder := c.path(bound)
	owners := c.ownersOf(folder)
	if slices.ContainsFunc(owners, func(o owner) bool { return o.claim() == bound.claim() }) && len(readLabel(folder)) == 0 {
		return nil
	}
	for _, o := range owners {
		if o.claim() != bound.claim() && !c.isBoundTo(o.claim(), folder) {
			return &o
		}
	}
	return nil
}

func (c *Controller) isBoundTo(claim specs.Key, folder string) bool {
	record, ok := c.store.Get(claim)
	return ok && c.path(c.binding(record.Object.(*corev1.PersistentVolumeClaim))) == folder
}

// ownersOf returns whose data a folder holds: by its label, or if it has none by the owner files.
func (c *Controller) ownersOf(folder string) []owner {
	if labelled := readLabel(folder); len(labelled) > 0 {
		return labelled
	}
	return slices.DeleteFunc(c.owners.list(), func(o owner) bool { return c.path(o) != folder })
}
