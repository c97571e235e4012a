package containerd

import (
	"context"
	"errors"
	"fmt"

	"github.com/containerd/containerd/v2/core/containers"
	"github.com/containerd/errdefs"
	"github.com/containerd/typeurl/v2"
	"github.com/opencontainers/runtime-spec/specs-go"

	"berth/agent/pod"
)

// Create implements pod.Runtime.
//
// A failure under crun may be the container's fault or crun's, and only runc can tell which. Once runc has made a
// container that crun could not, crun is not tried again.
func (r *Runtime) Create(ctx context.Context, config pod.Config) error {
	crun := r.crunToTry(config)
	err := r.create(ctx, config, crun)
	switch {
	case crun != "" && errors.Is(err, pod.ErrCannotRun):
		return fmt.Errorf("%w: %s: %w", pod.ErrTryFallback, crun, err)
	case config.Fallback && err == nil:
		r.crunFailed.Store(true)
	}
	return err
}

// create makes the record first, which names the snapshot that follows. So the snapshot
// needs no lease to escape collection, and nothing exists that Remove would not find.
func (r *Runtime) create(ctx context.Context, config pod.Config, crun string) error {
	ctx, cancel := context.WithTimeout(ctx, longTimeout)
	defer cancel()
	runtime, err := r.runtimeOf(config.RuntimeClass, crun)
	if err != nil {
		return err
	}
	image, err := r.client.GetImage(ctx, config.Image)
	if err != nil {
		return convertError(err)
	}
	found, err := r.contentsOf(ctx, image)
	if err != nil {
		return err
	}
	record := containers.Container{
		ID: config.ID, Labels: config.Labels, Image: config.Image, Runtime: runtime,
		Snapshotter: r.options.Snapshotter, SnapshotKey: config.ID,
	}
	record.Extensions, err = withCheckpoint(config.Note)
	if err != nil {
		return err
	}
	// An image's first container gets its spec after its snapshot, in which the user is looked up.
	// The others save that write.
	specFirst := found.canBuildSpec(config)
	if specFirst {
		record.Spec, err = r.spec(ctx, &record, found, nil, config)
	} else {
		record.Spec, err = typeurl.MarshalAny(&specs.Spec{})
	}
	if err != nil {
		return convertError(err)
	}
	if _, err := r.client.ContainerService().Create(ctx, record); err != nil {
		return convertError(err)
	}

	parent := found.layers.String()
	rootfs, err := r.snapshotter().Prepare(ctx, config.ID, parent)
	if errdefs.IsNotFound(err) { // the image was brought in by another tool, and not unpacked
		err = r.withLease(ctx, func(ctx context.Context) error { return image.Unpack(ctx, r.options.Snapshotter) })
		if err == nil {
			rootfs, err = r.snapshotter().Prepare(ctx, config.ID, parent)
		}
	}
	if err != nil {
		return fmt.Errorf("preparing the root file system: %w", convertError(err))
	}

	if !specFirst {
		record.Spec, err = r.spec(ctx, &record, found, rootfs, config)
		if err == nil {
			_, err = r.client.ContainerService().Update(ctx, record, "spec")
		}
		if err != nil {
			return convertError(err)
		}
	}
	if err := r.createTask(ctx, config, rootfs); err != nil {
		return err
	}
	if config.RuntimeClass != "" {
		return nil
	}
	return r.checkCrun(record)
}
