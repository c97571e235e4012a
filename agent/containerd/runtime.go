// Package containerd runs containers and keeps images through containerd's
// native API. No other package imports containerd.
package containerd

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"time"

	"github.com/containerd/containerd/api/events"
	eventsapi "github.com/containerd/containerd/api/services/events/v1"
	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/errdefs"
	"github.com/containerd/errdefs/pkg/errgrpc"
	"github.com/containerd/log"
	"github.com/containerd/typeurl/v2"
	"github.com/opencontainers/go-digest"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"berth/agent/internal/freezer"
	"berth/agent/internal/stdio"
	"berth/agent/pod"
)

const (
	namespace   = "berth"
	runtimeName = "io.containerd.runc.v2"

	// shortTimeout bounds a call that only reads, and longTimeout one that runs runc or writes to disk.
	shortTimeout = 5 * time.Second
	longTimeout  = 2 * time.Minute
)

// Options are the settings of a Runtime.
type Options struct {
	Address      string
	Snapshotter  string
	CgroupParent string
	// ScratchDir holds the pipes of running commands. A reboot may empty it.
	ScratchDir string
	// FrozenFile lists the containers that are frozen. A reboot must remove it.
	FrozenFile string
	// VolumeDir has a folder for each container whose image declares VOLUMEs.
	VolumeDir string
	// SeccompDir holds the profiles of the type Localhost.
	SeccompDir string
	// OCIRuntime is the program that makes containers, or AutoOCIRuntime. Empty means runc.
	OCIRuntime string
	// RuntimeClasses maps a runtimeClassName to a containerd runtime, or to a program that stands in for runc.
	RuntimeClasses map[string]string
	// DockerConfig is a config.json with the node's own credentials, and HostsDir has a hosts.toml for each
	// registry. Neither need exist.
	DockerConfig, HostsDir string
	// PullTimeout is how long a registry may send nothing.
	PullTimeout time.Duration
	// Output leads containers' output through the relay. Without it, shims write plain files.
	Output *stdio.Client
	// MaxConcurrentDownloads is how many layers one pull fetches at once. 0 sets no limit.
	MaxConcurrentDownloads int
	// PidsLimit is how many processes and threads each container may have, unless it is 0.
	PidsLimit int64
}

// Runtime is a connection to containerd, which is made and remade as needed.
type Runtime struct {
	client  *client.Client
	options Options
	daemon  daemon
	cgroups cgroups
	leases  idSet // those whose work is under way
	ooms    idSet // the containers that have had an OOM kill
	pulling pullLocks

	appArmor   bool
	crunFailed atomic.Bool // on a container that runc then made

	contents cache[digest.Digest, contents]
}

// New returns a runtime without waiting for containerd.
func New(options Options) (*Runtime, error) {
	_ = log.SetLevel("fatal") // the client logs what it also returns
	r := &Runtime{options: options, cgroups: findCgroups(options.CgroupParent), appArmor: hasAppArmor()}
	c, err := client.New(options.Address,
		client.WithDefaultNamespace(namespace), client.WithDefaultRuntime(runtimeName),
		client.WithDialOpts([]grpc.DialOption{
			grpc.WithTransportCredentials(insecure.NewCredentials()),
			grpc.WithChainUnaryInterceptor(r.syncBeforeCommit),
			grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
				return r.daemon.dial(ctx, options.Address)
			}),
			grpc.WithConnectParams(grpc.ConnectParams{
				Backoff: backoff.Config{
					BaseDelay: 20 * time.Millisecond, Multiplier: 1.5, MaxDelay: 500 * time.Millisecond,
				},
				MinConnectTimeout: shortTimeout,
			}),
		}))
	if err != nil {
		return nil, fmt.Errorf("containerd at %s: %w", options.Address, err)
	}
	r.client = c
	return r, errors.Join(clearScratch(options.ScratchDir), freezer.Freezer(options.FrozenFile).Thaw())
}

// Close drops the connection. Containers run on.
func (r *Runtime) Close() error { return r.client.Close() }

// Version returns containerd's version.
func (r *Runtime) Version(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, shortTimeout)
	defer cancel()
	version, err := r.client.Version(ctx)
	return version.Version, convertError(err)
}

// Watch implements pod.Runtime.
func (r *Runtime) Watch(ctx context.Context, subscribed func(), changed func(id string)) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	service := eventsapi.NewEventsClient(r.client.Conn().(grpc.ClientConnInterface))
	stream, err := service.Subscribe(ctx, &eventsapi.SubscribeRequest{Filters: []string{
		`namespace==` + namespace + `,topic~="^/containers/"`,
		`namespace==` + namespace + `,topic=="/tasks/exit"`,
		`namespace==` + namespace + `,topic=="/tasks/oom"`,
	}})
	if err != nil {
		return convertError(err)
	}
	// A subscription is never acknowledged. This call follows it on the same connection, so its reply
	// serves as the acknowledgement.
	if err := r.dropOldLeases(ctx); err != nil {
		return err
	}
	subscribed()
	for {
		envelope, err := stream.Recv()
		if err != nil {
			return convertError(err)
		}
		event, _ := typeurl.UnmarshalAny(envelope.Event) // one that cannot be read is as good as lost
		switch event := event.(type) {
		case *events.TaskExit:
			if event.ID == event.ContainerID { // and not a probe's command
				changed(event.ContainerID)
			}
		case *events.TaskOOM:
			r.ooms.set(event.ContainerID, true)
			changed(event.ContainerID)
		case interface{ GetID() string }:
			changed(event.GetID())
		}
	}
}

// convertError puts an error of containerd's client, or of a bare gRPC call, in the pod package's terms.
func convertError(err error) error {
	if _, bare := status.FromError(err); bare {
		err = errgrpc.ToNative(err)
	}
	switch {
	case errdefs.IsUnknown(err) && strings.HasPrefix(err.Error(), context.DeadlineExceeded.Error()):
		// containerd's own copy of the deadline has passed first, while it waited for a shim.
		return fmt.Errorf("%w: %w", pod.ErrUnavailable, context.DeadlineExceeded)
	case errdefs.IsUnavailable(err), errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("%w: %w", pod.ErrUnavailable, err)
	case errdefs.IsNotFound(err):
		return notFound{err}
	}
	return err
}

// notFound is pod.ErrNotFound under containerd's own message, which says as much already.
type notFound struct{ error }

func (notFound) Is(target error) bool { return target == pod.ErrNotFound }

func ignoreNotFound(err error) error {
	err = convertError(err)
	if errors.Is(err, pod.ErrNotFound) {
		return nil
	}
	return err
}
