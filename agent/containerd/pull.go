package containerd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"slices"
	"sync"

	"github.com/containerd/containerd/v2/client"
	remoteerrors "github.com/containerd/containerd/v2/core/remotes/errors"
	"github.com/distribution/reference"
	"golang.org/x/sync/semaphore"

	"berth/agent/pod"
	"berth/agent/registry"
)

// Pull implements pod.Runtime. It tries each credential that covers the image, the node's own last.
//
// progress is called with the bytes received and the total known so far. Its calls do not overlap, and none
// comes after Pull returns.
func (r *Runtime) Pull(
	ctx context.Context, name string, keyring registry.Keyring, progress func(done, total int64),
) error {
	named, err := reference.ParseDockerRef(name)
	if err != nil {
		return err
	}
	own, err := readKeyring(r.options.DockerConfig)
	if err == nil {
		err = checkHosts(r.options.HostsDir, reference.Domain(named))
	}
	if err != nil { // the registry cannot be asked, so an image on disk may serve
		return fmt.Errorf("%w: %w", pod.ErrRegistryUnreachable, err)
	}
	keyring = slices.Concat(keyring, own)
	downloads := semaphore.NewWeighted(int64(cmp.Or(r.options.MaxConcurrentDownloads, math.MaxInt32)))
	meter := &meter{report: progress, stallTimeout: r.options.PullTimeout}
	release, err := r.pulling.acquire(ctx, name, meter)
	if err != nil {
		return err
	}
	defer release()
	return convertError(r.withPullLease(ctx, name, func(ctx context.Context) (worthKeeping bool, err error) {
		ctx, meter.abort = context.WithCancelCause(ctx)
		defer meter.abort(nil)
		for try := range max(len(keyring.For(reference.Domain(named), reference.Path(named))), 1) {
			resolver := r.resolver(ctx, meter, nthCredential(keyring, reference.Path(named), try))
			_, err = r.client.Pull(ctx, name, client.WithResolver(resolver), client.WithPullLabel(pulledLabel, "true"),
				client.WithPullUnpack, client.WithPullSnapshotter(r.options.Snapshotter),
				client.WithDownloadLimiter(downloads))
			err = markUnreachable(ctx, err)
			if err == nil || ctx.Err() != nil || errors.Is(err, pod.ErrRegistryUnreachable) {
				break
			}
		}
		return meter.stop() > 0, err
	}))
}

// Pulls implements api.Runtime.
func (r *Runtime) Pulls(report func(name string, done, total int64)) {
	for name, holder := range r.pulling.taken.Range {
		done, total := holder.(pullLock).meter.read()
		report(name.(string), done, total)
	}
}

// markUnreachable wraps ErrRegistryUnreachable around failures that say nothing about the image. It keeps only their
// text, so that a registry's timeout is not mistaken for containerd's.
func markUnreachable(ctx context.Context, err error) error {
	stall, stalled := errors.AsType[stallError](context.Cause(ctx))
	if stalled && err != nil {
		err = stall
	}
	_, noAnswer := errors.AsType[net.Error](err)
	answer, answered := errors.AsType[remoteerrors.ErrUnexpectedStatus](err)
	cutOff := err != nil && stalled || errors.Is(err, io.ErrUnexpectedEOF)
	if cutOff || noAnswer || answered && isTemporary(answer.StatusCode) {
		return fmt.Errorf("%w: %s", pod.ErrRegistryUnreachable, err.Error())
	}
	return err
}

func isTemporary(status int) bool {
	return status == http.StatusRequestTimeout || status == http.StatusTooManyRequests ||
		status >= http.StatusInternalServerError
}

// pullLocks is a lock for each image name. The zero value is ready for use.
type pullLocks struct{ taken sync.Map }

type pullLock struct {
	meter    *meter
	released chan struct{}
}

func (t *pullLocks) acquire(ctx context.Context, name string, meter *meter) (release func(), err error) {
	for mine := (pullLock{meter, make(chan struct{})}); ; {
		theirs, taken := t.taken.LoadOrStore(name, mine)
		if !taken {
			return func() {
				t.taken.Delete(name)
				close(mine.released)
			}, nil
		}
		select {
		case <-theirs.(pullLock).released:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
