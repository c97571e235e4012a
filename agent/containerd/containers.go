package containerd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/containerd/containerd/v2/core/containers"
	"github.com/containerd/containerd/v2/core/snapshots"
	"github.com/containerd/errdefs"
	"github.com/containerd/typeurl/v2"
	"github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/protobuf/types/known/anypb"

	"berth/agent/pod"
)

// A container's checkpoint is an extension, because a label may not be longer than 4 KiB.
const (
	checkpointExtension = "berth/note"
	checkpointType      = "berth/note.v1+json"
)

func withCheckpoint(checkpoint pod.Checkpoint) (map[string]typeurl.Any, error) {
	value, err := json.Marshal(checkpoint)
	return map[string]typeurl.Any{checkpointExtension: &anypb.Any{TypeUrl: checkpointType, Value: value}}, err
}

func describe(record containers.Container) pod.Container {
	c := pod.Container{ID: record.ID, Labels: record.Labels}
	stored := record.Extensions[checkpointExtension]
	if stored == nil {
		return c
	}
	var checkpoint pod.Checkpoint
	if err := json.Unmarshal(stored.GetValue(), &checkpoint); err == nil && checkpoint.Pod != nil {
		c.Note = &checkpoint
	}
	return c
}

// List implements pod.Runtime.
func (r *Runtime) List(ctx context.Context) ([]pod.Container, error) {
	ctx, cancel := context.WithTimeout(ctx, longTimeout)
	defer cancel()
	outputs := r.outputs()
	records, err := r.client.ContainerService().List(ctx)
	if err != nil {
		return nil, convertError(err)
	}
	all := make([]pod.Container, len(records))
	for i, record := range records {
		all[i] = describe(record)
	}
	_ = r.sweepOutputs(ctx, outputs, all) // the next List tries again
	return all, nil
}

func (r *Runtime) record(ctx context.Context, id string) (containers.Container, error) {
	ctx, cancel := context.WithTimeout(ctx, shortTimeout)
	defer cancel()
	record, err := r.client.ContainerService().Get(ctx, id)
	return record, convertError(err)
}

// Inspect implements pod.Runtime.
func (r *Runtime) Inspect(ctx context.Context, id string) (pod.Container, error) {
	record, err := r.record(ctx, id)
	if err != nil {
		return pod.Container{}, err
	}
	c := describe(record)
	answered, err := r.queryShim(ctx, &c)
	if !answered {
		c.State = pod.Unknown
		c.KernelState, _ = r.kernelState(record)
		c.ShimGroup = shimGroupIn(record)
	}
	if c.State == pod.Created && r.startedUnnoticed(record) {
		c.State = pod.Running
	}
	if c.State == pod.Exited {
		r.flushOutput(ctx, id)
	}
	return c, err
}

// Annotate implements pod.Runtime. It names each label that it changes, so that concurrent edits
// of other labels are kept.
func (r *Runtime) Annotate(ctx context.Context, id string, checkpoint pod.Checkpoint, edit pod.LabelEdit) error {
	ctx, cancel := context.WithTimeout(ctx, longTimeout)
	defer cancel()
	extensions, err := withCheckpoint(checkpoint)
	if err != nil {
		return err
	}
	paths := []string{"extensions." + checkpointExtension}
	for key := range edit {
		paths = append(paths, "labels."+key)
	}
	update := containers.Container{ID: id, Labels: edit, Extensions: extensions}
	_, err = r.client.ContainerService().Update(ctx, update, paths...)
	return convertError(err)
}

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

func (r *Runtime) snapshotter() snapshots.Snapshotter {
	return r.client.SnapshotService(r.options.Snapshotter)
}

// Remove implements pod.Runtime. The record is removed last, so that a retry finds whatever a failure leaves.
func (r *Runtime) Remove(ctx context.Context, id string) error {
	ctx, cancel := context.WithTimeout(ctx, longTimeout)
	defer cancel()
	if err := r.removeTask(ctx, id); err != nil {
		return err
	}
	if err := r.removeOutput(ctx, id); err != nil {
		return err
	}
	if err := ignoreNotFound(r.snapshotter().Remove(ctx, id)); err != nil {
		return err
	}
	if err := r.removeVolumes(id); err != nil {
		return err
	}
	r.ooms.set(id, false)
	return ignoreNotFound(r.client.ContainerService().Delete(ctx, id))
}
