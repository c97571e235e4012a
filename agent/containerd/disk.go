package containerd

import (
	"cmp"
	"context"
	"errors"
	"os"

	snapshotsapi "github.com/containerd/containerd/api/services/snapshots/v1"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
)

// root returns a folder on the disk where containerd unpacks images.
func (r *Runtime) root(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, shortTimeout)
	defer cancel()
	answer, err := r.client.IntrospectionService().Plugins(ctx)
	if err != nil {
		return "", convertError(err)
	}
	roots := map[string]string{}
	for _, plugin := range answer.Plugins {
		roots[plugin.Type+"."+plugin.ID] = plugin.Exports["root"]
	}
	snapshots := roots["io.containerd.snapshotter.v1."+r.options.Snapshotter]
	return cmp.Or(snapshots, roots["io.containerd.content.v1.content"]), nil
}

// DiskUse implements images.Runtime.
func (r *Runtime) DiskUse(ctx context.Context) (float64, error) {
	root, err := r.root(ctx)
	if err != nil {
		return 0, err
	}
	var disk unix.Statfs_t
	if err := unix.Statfs(root, &disk); err != nil {
		return 0, os.NewSyscallError("statfs", err)
	}
	used := disk.Blocks - disk.Bfree
	return float64(used) / float64(max(used+disk.Bavail, 1)), nil // as df counts
}

// LayerUsage implements pod.LayerMeter.
func (r *Runtime) LayerUsage(ctx context.Context, id string) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, longTimeout)
	defer cancel()
	record, err := r.record(ctx, id)
	if err != nil {
		return 0, err
	}
	snapshotter := r.client.SnapshotService(record.Snapshotter)
	usage, err := snapshotter.Usage(ctx, record.SnapshotKey)
	if err != nil || record.Snapshotter != "native" {
		return usage.Size, convertError(err)
	}
	// A native snapshot is a copy of the whole image.
	info, err := snapshotter.Stat(ctx, record.SnapshotKey)
	if err != nil {
		return 0, convertError(err)
	}
	image, err := snapshotter.Usage(ctx, info.Parent)
	if err != nil {
		return 0, convertError(err)
	}
	return max(usage.Size-image.Size, 0), nil
}

// syncBeforeCommit is a gRPC interceptor. containerd's record that a layer is unpacked reaches the disk at once, but
// the layer's files do not. Without a sync, a power cut could leave an image with empty files.
func (r *Runtime) syncBeforeCommit(
	ctx context.Context, method string, request, reply any,
	conn *grpc.ClientConn, call grpc.UnaryInvoker, options ...grpc.CallOption,
) error {
	if _, commits := request.(*snapshotsapi.CommitSnapshotRequest); commits {
		root, err := r.root(ctx)
		if err != nil {
			return err
		}
		folder, err := os.Open(root)
		if err != nil {
			return err
		}
		syncErr := os.NewSyscallError("syncfs", unix.Syncfs(int(folder.Fd())))
		if err := errors.Join(syncErr, folder.Close()); err != nil {
			return err
		}
	}
	return call(ctx, method, request, reply, conn, options...)
}
