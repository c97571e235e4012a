package claims

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth/specs"
)

// unclaimedPeriod is how soon the report notices that somebody has deleted the data by hand.
const unclaimedPeriod = 10 * time.Second

// reportUnclaimed names the data that no claim has, as after a reset or a restore.
func (c *Controller) reportUnclaimed(context.Context, struct{}) time.Duration {
	owners := slices.DeleteFunc(c.owners.list(), func(o owner) bool { return o.Deleted || o.Volume == "" })
	for _, claim := range claimsIn(c.volumes.Claims) {
		owners = append(owners, ownFolderOf(claim))
	}
	var messages []string
	for _, o := range owners {
		if message := c.describeUnclaimed(o); message != "" {
			messages = append(messages, message)
		}
	}
	messages = append(messages, c.describeLateVolumes()...)
	c.node.SetProblem("UnclaimedData", messages...)
	if len(messages) > 0 {
		return unclaimedPeriod
	}
	return checkPeriod
}

func (c *Controller) describeUnclaimed(o owner) string {
	record, exists := c.store.Get(o.claim())
	if !exists {
		// The claim may have been disposed of since the owners were listed.
		if recorded, _ := c.owners.get(o.claim()); o.Volume != "" && recorded != o || !hasData(c.path(o)) {
			return ""
		}
		return fmt.Sprintf("%s holds the data of the claim %s, which does not exist; "+
			"apply that claim to use the data, and then delete it if you want neither", c.path(o), o)
	}
	claim := record.Object.(*corev1.PersistentVolumeClaim)
	if o.Volume != "" || claim.Spec.VolumeName == "" || record.DataIn == specs.OwnFolder || !hasData(c.path(o)) {
		return ""
	}
	return fmt.Sprintf("%s holds data of the claim %s, which uses the volume %s instead; "+
		"move the data, or delete the folder", c.path(o), o, claim.Spec.VolumeName)
}

// describeLateVolumes names the volumes that hold a claim's data, but came after the claim had
// begun to use another folder.
func (c *Controller) describeLateVolumes() (messages []string) {
	volumes, _ := c.store.List(specs.Volumes, "")
	for _, record := range volumes {
		volume := record.Object.(*corev1.PersistentVolume)
		if volume.Status.Phase != corev1.VolumeReleased || volume.Spec.ClaimRef == nil {
			continue
		}
		folder := specs.FolderOf(volume)
		claim := specs.Claims.Key(volume.Spec.ClaimRef.Namespace, volume.Spec.ClaimRef.Name)
		bound := c.boundPath(claim)
		if bound == "" || bound == folder || !hasData(folder) {
			continue
		}
		if slices.ContainsFunc(readXattr(folder), func(o owner) bool { return o.claim() == claim && !o.Deleted }) {
			messages = append(messages, fmt.Sprintf("%s holds data of the claim %s/%s, which uses %s instead; "+
				"move the data, or delete the volume %s", folder, claim.Namespace, claim.Name, bound, volume.Name))
		}
	}
	return messages
}
