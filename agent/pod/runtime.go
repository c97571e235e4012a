// Package pod runs pods. Each pod has its own worker, which inspects the pod's containers, starts or stops them and
// reports the pod's status. So a slow pull or a hung shim delays only one pod.
package pod

import (
	"context"
	"errors"
	"io"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth/agent/registry"
	"berth/specs"
)

// Errors that a Runtime wraps, and that workers act on.
var (
	// ErrUnavailable means that the runtime did not answer. The call may or may not have taken effect.
	ErrUnavailable = errors.New("containerd is not answering")
	// ErrNotFound means that there is no such container or image.
	ErrNotFound = errors.New("not found")
	// ErrCannotRun means that a container was created but its process could not be, for example because
	// its command does not exist.
	ErrCannotRun = errors.New("cannot run the container")
	// ErrTryFallback means that the preferred OCI runtime could not make a container. The caller is to create
	// another in its place, with Config.Fallback.
	ErrTryFallback = errors.New("the preferred OCI runtime has failed")
	// ErrRegistryUnreachable means that a pull got no answer about the image, good or bad.
	ErrRegistryUnreachable = errors.New("the registry is out of reach")
)

// Runtime is what workers need of containerd. Every call but Watch, Pull and Exec bounds its own time.
type Runtime interface {
	// Watch calls subscribed once it is listening, then changed for each container
	// that may have changed, until ctx ends or the connection does.
	Watch(ctx context.Context, subscribed func(), changed func(id string)) error
	// List returns all containers without their state, so that a hung shim cannot block it.
	List(ctx context.Context) ([]Container, error)
	Inspect(ctx context.Context, id string) (Container, error)

	// Create makes a container that is ready to start. A failure may leave parts of it for Remove.
	Create(ctx context.Context, config Config) error
	Start(ctx context.Context, id string) error
	// Annotate replaces a container's checkpoint and edits its labels, in one update.
	Annotate(ctx context.Context, id string, checkpoint Checkpoint, edit LabelEdit) error
	// Signal succeeds on a container that has exited. SIGKILL also ends what is left of one that the runtime has lost.
	// If the shim does not answer, the signal goes straight to a process that the kernel shows.
	Signal(ctx context.Context, id, signal string) error
	// Remove kills and removes all there is of a container, even a hung shim. It succeeds on one that is gone.
	Remove(ctx context.Context, id string) error
	// Exec runs another process in a container. If it outlasts ctx it is killed, and the error is ctx's. A slow runtime
	// does not count against the process: the time to start it is added to ctx's deadline, and the error is
	// ErrUnavailable unless the process is known to have outlasted that extended deadline. A process that
	// times out is killed with its children.
	Exec(ctx context.Context, id string, process Process) (exitCode int, err error)

	Image(ctx context.Context, name string) (Image, error)
	Pull(ctx context.Context, name string, keyring registry.Keyring, progress func(done, total int64)) error
}

// ShimKiller is a Runtime that can get rid of a hung shim.
type ShimKiller interface {
	// KillShim kills a container's processes and its shim. The container becomes Absent, and its exit code is lost.
	// So do the others of its Container.ShimGroup.
	KillShim(ctx context.Context, id string) error
}

// State is what a runtime knows of a container's process.
type State int

// The states.
const (
	Absent  State = iota // there is no process, and no record of one
	Created              // it waits to be started
	Running
	Exited
	Unknown // its shim does not answer
)

// Container is what a runtime has under one ID.
type Container struct {
	ID     string
	Labels map[string]string
	// Note is its checkpoint. It is nil on a container that berth did not make.
	Note     *Checkpoint
	State    State
	ExitCode int32
	ExitedAt time.Time
	// OOMKilled says that the kernel's OOM killer ended it.
	OOMKilled bool
	// KernelState is what the kernel shows of its process while State is Unknown. Absent means that it cannot tell.
	KernelState State
	// ShimGroup is, while State is Unknown, the same for those that share a shim. It is empty for one that may not.
	ShimGroup string
}

// Checkpoint is what berth saves on each container: enough to rebuild its pod's record without the store. It is stored
// as JSON, so its fields are a stored format.
type Checkpoint = Note

// Note is the former name of Checkpoint. The struct is still declared under it, because apidiff compares the signatures
// of other packages by a type's declared name.
//
// Deprecated: use [Checkpoint].
type Note struct {
	// Pod has the labels that berth last wrote. Only a difference from those is an edit.
	Pod        *corev1.Pod `json:"pod"`
	Container  string      `json:"container"`
	Attempt    int32       `json:"attempt"`
	Image      string      `json:"image"` // as the pod's spec gave it
	ImageID    string      `json:"imageID"`
	StopSignal string      `json:"stopSignal"`
	// Metadata is a digest of what the container took from its pod's labels and annotations.
	Metadata string `json:"metadata,omitempty"`
	// Started is set before the process is started. A container without it has
	// never run, and one with it is never run again, whatever became of its process.
	Started *time.Time `json:"started,omitempty"`
	// Began is the node's elapsed time at that moment.
	Began time.Duration `json:"began,omitempty"`
	// Crashes is how many consecutive attempts ended early before this one.
	Crashes int `json:"crashes,omitempty"`
	// Hooked says that its postStart hook has succeeded.
	Hooked bool `json:"hooked,omitempty"`
	// Evictable says that its pod has limits on disk space, and that the release which made it enforced them.
	Evictable bool `json:"evictable,omitempty"`
	// Stop is set on a container that is slow to stop, so that the next agent need not begin again.
	Stop *StopCheckpoint `json:"stop,omitempty"`
}

// StopCheckpoint is the progress of a container's graceful stop.
type StopCheckpoint struct {
	Began     time.Duration `json:"began"` // the node's elapsed time
	Signalled bool          `json:"signalled,omitempty"`
	// Termination is the eviction or missed deadline behind the stop, if any, for an agent that has lost its store.
	Termination *specs.Termination `json:"termination,omitempty"`
}

// Config is everything that a container is created from.
type Config struct {
	ID     string
	Labels map[string]string
	Note   Checkpoint // its first checkpoint
	Image  string
	// Command replaces the image's entrypoint and drops its arguments. Args replaces the arguments.
	Command, Args []string
	Env           []string
	WorkingDir    string
	Mounts        []Mount
	Namespaces    Namespaces
	HostPID       bool
	Sysctls       map[string]string
	RuntimeClass  string
	// ShareShim lets it have one shim with the other containers of its pod.
	ShareShim bool
	// Fallback is set after ErrTryFallback.
	Fallback bool

	// Hostname is the variable HOSTNAME, unless the image or Env sets that.
	Hostname string
	Pause    Pause
	// PIDTarget is the ID of a running container whose PID namespace it joins, in place of any other.
	PIDTarget string

	// LogPath is an empty file, which the runtime may replace with a link to the log. It may keep other files of the
	// container's under names that begin with it.
	LogPath string
	// Stdin gives the process an input that lasts until an attached client ends it.
	Stdin, TTY bool

	// Security has the pod's settings filled in where the container has none of its own.
	Security corev1.SecurityContext
	// Groups are added to those that the image gives the user, or replace them if OnlyGroups is set.
	Groups     []int64
	OnlyGroups bool
	Resources  corev1.ResourceRequirements
	OOMScore   int
}

// Mount binds a path of the host into a container.
type Mount struct {
	Source, Target string
	ReadOnly       bool
	Propagation    corev1.MountPropagationMode
	// Device lets the container open the source, which is a device.
	Device bool
}

// Process is a command to run in a container, with its streams. Any of them may be nil.
type Process struct {
	Command        []string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// TTY gives it a terminal, whose output all goes to Stdout.
	TTY    bool
	Resize <-chan Size
}

// Size is that of a terminal, in characters.
type Size struct{ Width, Height uint16 }

// Namespaces are the paths of the namespaces that a pod's containers share. An empty one means the host's.
type Namespaces struct {
	Network, IPC, UTS string
	// Hostname, in place of a path for UTS, gives the container a new namespace with that name.
	Hostname string
}

// Image is an image on the node.
type Image struct {
	Name       string    `json:"name"`
	Digest     string    `json:"digest"`
	Size       int64     `json:"size,omitempty"`
	Imported   bool      `json:"imported,omitempty"`
	Pulled     bool      `json:"pulled,omitempty"` // by berth; not so for one from another tool
	Updated    time.Time `json:"-"`
	StopSignal string    `json:"-"`
	User       string    `json:"-"`
}
