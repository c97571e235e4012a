package containerd

import (
	"context"
	"encoding/json"

	"github.com/containerd/containerd/v2/core/containers"
	"github.com/containerd/containerd/v2/core/snapshots"
	"github.com/containerd/typeurl/v2"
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
