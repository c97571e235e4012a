package containerd

import (
	"context"
	"errors"
	"os"
	"time"

	runc "github.com/containerd/containerd/api/types/runc/options"
	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/containers"
	"github.com/containerd/containerd/v2/core/leases"
	"github.com/containerd/containerd/v2/pkg/cio"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/containerd/v2/pkg/oci"
)

// trialNamespace keeps a trial's container out of the agent's sight.
const trialNamespace = "berth-doctor"

// tryContainer takes a container up to the point where its command would run: its root is mounted, and its
// namespaces and cgroup are made. That needs no image. An interrupt does not end it, so that it leaves nothing.
// An empty program is runc.
func tryContainer(ctx context.Context, c *client.Client, snapshotter, program string) (err error) {
	ctx = namespaces.WithNamespace(context.WithoutCancel(ctx), trialNamespace)
	ctx, cancel := context.WithTimeout(ctx, longTimeout)
	defer cancel()
	defer func() { _ = c.NamespaceService().Delete(ctx, trialNamespace) }() // another trial may be using it
	id := "doctor-" + randomID()

	lease, err := c.LeasesService().Create(ctx, leases.WithID(id), leases.WithExpiration(time.Hour))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.LeasesService().Delete(ctx, lease, leases.SynchronousDelete)) }()
	if err := prepareTrialRoot(leases.WithLease(ctx, id), c, snapshotter, id); err != nil {
		return err
	}

	runcState, err := os.MkdirTemp("/run", "berth-doctor-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(runcState)) }()
	host := findCgroups("/")
	container, err := c.NewContainer(ctx, id,
		client.WithSnapshotter(snapshotter), client.WithSnapshot(id),
		client.WithRuntime(runtimeName, &runc.Options{BinaryName: program, Root: runcState, SystemdCgroup: host.systemd}),
		client.WithNewSpec(oci.WithProcessArgs("/proc/self/exe"), oci.WithCgroup(host.name(id)), withOCIVersion))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, container.Delete(ctx)) }()

	task, err := container.NewTask(ctx, cio.NullIO)
	if err != nil {
		return err
	}
	_, err = task.Delete(ctx, client.WithProcessKill)
	return err
}

// prepareTrialRoot makes a snapshot above an empty layer. With no layer below it, it would be a plain folder.
func prepareTrialRoot(ctx context.Context, c *client.Client, snapshotter, id string) error {
	snapshots, layer := c.SnapshotService(snapshotter), id+"-layer"
	if _, err := snapshots.Prepare(ctx, layer+"-active", ""); err != nil {
		return err
	}
	if err := snapshots.Commit(ctx, layer, layer+"-active"); err != nil {
		return err
	}
	_, err := snapshots.Prepare(ctx, id, layer)
	return err
}

func withOCIVersion(_ context.Context, _ oci.Client, _ *containers.Container, spec *oci.Spec) error {
	spec.Version = ociVersion
	return nil
}
