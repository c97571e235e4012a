package containerd

import (
	"context"
	"path"
	"time"

	"berth/agent/internal/freezer"
)

// WhileFrozen implements pod.Freezer. It goes to the kernel, so that thawing needs neither containerd nor a shim.
func (r *Runtime) WhileFrozen(
	ctx context.Context, ids []string, limit time.Duration, work func(context.Context) error,
) error {
	hierarchy := cgroupRoot
	if !r.cgroups.unified {
		hierarchy = path.Join(cgroupRoot, "freezer")
	}
	var folders []string
	for _, id := range ids {
		folders = append(folders, path.Join(hierarchy, r.cgroups.folder(id)))
	}
	return freezer.Freezer(r.options.FrozenFile).While(ctx, folders, limit, work)
}
