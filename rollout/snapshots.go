package rollout

import "berth/specs"

// snapshotController has no pass. The agent removes a deleted snapshot: first its folder, and then its record.
func snapshotController() controller {
	const finalizer = "snapshot.storage.kubernetes.io/volumesnapshot-bound-protection"
	return controller{kind: specs.VolumeSnapshots, finalizer: finalizer}
}
