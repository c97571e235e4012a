// Package agenttest runs a whole agent on a fake runtime, for tests. Everything
// above the runtime is the real thing: store, rules, loop, workers, probes and API.
package agenttest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"berth/agent/pod"
	"berth/agent/registry"
)

// Commands that mean something to the fake runtime.
const (
	// ReadyCommand, run in a container, succeeds while the container is ready.
	ReadyCommand = "ready"
	// MissingCommand is one that no image has.
	MissingCommand = "missing"
)

// Container is a container of the fake runtime, with the switches that tests turn.
type Container struct {
	pod.Container
	Config  pod.Config
	Signals []string
	// Commands are those that have been run in it.
	Commands []string

	Ready bool
	// Stubborn makes it ignore every signal but SIGKILL.
	Stubborn bool
	// Hung makes its shim fail every call at once, and hides its process, as a virtual machine would.
	Hung bool
	// ShimStopped makes every call to its shim time out, as SIGSTOP does. The kernel still shows its process.
	ShimStopped bool
	// Stuck makes its removal fail.
	Stuck bool
	// LayerBytes is what it has written to its writable layer.
	LayerBytes int64
}

// Exit ends the container's process, if it runs.
func (c *Container) Exit(code int32) {
	if c.State == pod.Running {
		c.State, c.ExitCode, c.ExitedAt = pod.Exited, code, time.Now()
	}
}

// World is the state of the fake runtime.
type World struct {
	Containers map[string]*Container
	Images     map[string]pod.Image
	// Away makes the runtime unavailable: every call fails, as when containerd is down.
	Away bool
	// Starts counts the processes that were started. Twins counts duplicates: those that were started while an earlier
	// attempt of the same container still ran.
	Starts, Twins int
	// Frozen are the containers that are frozen now, and CopyTime is how long any work takes meanwhile.
	Frozen   []string
	CopyTime time.Duration

	// Prepare sets the switches of each new container.
	Prepare func(*Container)
	// Registry answers a pull. It may block.
	Registry func(ctx context.Context, name string, keyring registry.Keyring) error
	// Checkpoint is called before and after each call that changes something.
	Checkpoint func()
	// Before, if set, is called with the name of each call about a container, ahead of it. It may block.
	Before func(ctx context.Context, call string, c pod.Container)
}

// Runtime is a pod.Runtime with no processes.
type Runtime struct {
	mu          sync.Mutex
	world       World
	watchers    map[*watcher]bool
	lastStarted map[string]string // IDs, by pod and name
}

type watcher struct {
	changed      func(id string)
	disconnected chan struct{}
}

// NewRuntime returns a runtime with no containers, whose registry has every image.
func NewRuntime() *Runtime {
	return &Runtime{lastStarted: map[string]string{}, watchers: map[*watcher]bool{}, world: World{
		Containers: map[string]*Container{},
		Images:     map[string]pod.Image{},
		Prepare:    func(*Container) {},
		Checkpoint: func() {},
		Registry:   func(context.Context, string, registry.Keyring) error { return nil },
	}}
}

// Do lets a test read or change the world. It sends no event.
func (r *Runtime) Do(work func(*World)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	work(&r.world)
	if r.world.Away {
		for w := range r.watchers {
			close(w.disconnected)
		}
		clear(r.watchers)
	}
}

// Change changes a container from outside, and sends the event.
func (r *Runtime) Change(id string, change func(*Container)) {
	r.Do(func(w *World) {
		change(w.Containers[id])
		r.publish(id)
	})
}

func (r *Runtime) publish(id string) {
	for w := range r.watchers {
		w.changed(id)
	}
}

// read runs a call that changes nothing.
func (r *Runtime) read(ctx context.Context, work func(*World) error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case r.world.Away:
		return pod.ErrUnavailable
	}
	return work(&r.world)
}

// write runs a call that changes a container. A caller that ends meanwhile does not learn the outcome.
func (r *Runtime) write(ctx context.Context, id string, work func(*World) error) error {
	return r.read(ctx, func(w *World) error {
		w.Checkpoint()
		if ctx.Err() != nil {
			return ctx.Err()
		}
		err := work(w)
		if err == nil {
			r.publish(id)
		}
		w.Checkpoint()
		return errors.Join(err, ctx.Err())
	})
}

// viaShim is write for a call that needs the container's shim. ifGone is its result if there is no container.
func (r *Runtime) viaShim(ctx context.Context, id string, ifGone error, work func(*World, *Container) error) error {
	return r.write(ctx, id, func(w *World) error {
		switch c, ok := w.Containers[id]; {
		case !ok:
			return ifGone
		case c.Hung:
			return errNoAnswer
		default:
			return work(w, c)
		}
	})
}

// Watch implements pod.Runtime.
func (r *Runtime) Watch(ctx context.Context, subscribed func(), changed func(id string)) error {
	w := &watcher{changed, make(chan struct{})}
	err := r.read(ctx, func(*World) error {
		r.watchers[w] = true
		return nil
	})
	if err != nil {
		return err
	}
	defer r.Do(func(*World) { delete(r.watchers, w) })
	subscribed()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-w.disconnected:
		return pod.ErrUnavailable
	}
}

func (c *Container) snapshot() pod.Container {
	seen := c.Container
	seen.Labels = maps.Clone(c.Labels)
	if c.Hung {
		seen.State = pod.Unknown
	} else if c.ShimStopped {
		seen.State, seen.KernelState = pod.Unknown, c.State
	}
	return seen
}

// List implements pod.Runtime.
func (r *Runtime) List(ctx context.Context) (all []pod.Container, err error) {
	err = r.read(ctx, func(w *World) error {
		for _, c := range w.Containers {
			all = append(all, pod.Container{ID: c.ID, Labels: maps.Clone(c.Labels), Note: c.Note})
		}
		return nil
	})
	return all, err
}

// Inspect implements pod.Runtime.
func (r *Runtime) Inspect(ctx context.Context, id string) (seen pod.Container, err error) {
	r.begin(ctx, "Inspect", id)
	err = r.read(ctx, func(w *World) error {
		c, ok := w.Containers[id]
		if !ok {
			return pod.ErrNotFound
		}
		seen = c.snapshot()
		return nil
	})
	return seen, err
}

// Create implements pod.Runtime.
func (r *Runtime) Create(ctx context.Context, config pod.Config) error {
	r.before(ctx, "Create", pod.Container{ID: config.ID, Note: &config.Note})
	return r.write(ctx, config.ID, func(w *World) error {
		if _, ok := w.Images[config.Image]; !ok {
			return pod.ErrNotFound
		}
		target := w.Containers[config.PIDTarget]
		if config.PIDTarget != "" && (target == nil || target.State != pod.Running) {
			return errors.New("the target container: it is not running")
		}
		labels := pod.LabelEdit(config.Labels).Apply(nil)
		c := &Container{Config: config, Container: pod.Container{ID: config.ID, Labels: labels, Note: &config.Note}}
		w.joinShim(c)
		w.Containers[c.ID] = c
		if slices.Equal(config.Command, []string{MissingCommand}) {
			return fmt.Errorf("%w: %q: executable file not found", pod.ErrCannotRun, MissingCommand)
		}
		c.State = pod.Created
		w.Prepare(c)
		return nil
	})
}

// Start implements pod.Runtime.
func (r *Runtime) Start(ctx context.Context, id string) error {
	if !r.begin(ctx, "Start", id) {
		return pod.ErrUnavailable
	}
	return r.viaShim(ctx, id, pod.ErrNotFound, func(w *World, c *Container) error {
		if c.State != pod.Created {
			return nil
		}
		name := string(c.Note.Pod.UID) + c.Note.Container
		if last := w.Containers[r.lastStarted[name]]; last != nil && last.State == pod.Running {
			w.Twins++
		}
		r.lastStarted[name] = id
		c.State = pod.Running
		w.Starts++
		output := fmt.Appendf(nil, "%s started\nattempt %d\n", c.Config.Image, c.Note.Attempt)
		return os.WriteFile(c.Config.LogPath, output, 0o600)
	})
}

// Annotate implements pod.Runtime.
func (r *Runtime) Annotate(ctx context.Context, id string, checkpoint pod.Checkpoint, edit pod.LabelEdit) error {
	return r.write(ctx, id, func(w *World) error {
		c, ok := w.Containers[id]
		if !ok {
			return pod.ErrNotFound
		}
		c.Note = &checkpoint
		c.Labels = edit.Apply(c.Labels)
		return nil
	})
}

// Signal implements pod.Runtime.
func (r *Runtime) Signal(ctx context.Context, id, signal string) error {
	r.begin(ctx, "Signal", id)
	return r.viaShim(ctx, id, nil, func(_ *World, c *Container) error {
		c.Signals = append(c.Signals, signal)
		if signal == "SIGKILL" {
			if c.State == pod.Created { // its process exists, and waits to be started
				c.State = pod.Running
			}
			c.Exit(137)
		} else if !c.Stubborn {
			c.Exit(0)
		}
		return nil
	})
}

// Remove implements pod.Runtime.
func (r *Runtime) Remove(ctx context.Context, id string) error {
	r.begin(ctx, "Remove", id)
	return r.write(ctx, id, func(w *World) error {
		if c, ok := w.Containers[id]; ok && c.Stuck {
			return errors.New("device or resource busy")
		}
		blocks := func(c *Container) bool { return c.ID != id && c.ShimStopped && c.State == pod.Running }
		if slices.ContainsFunc(w.UnderShimOf(id), blocks) {
			return errors.New("other containers of the pod still run under its hung shim")
		}
		delete(w.Containers, id)
		maps.DeleteFunc(r.lastStarted, func(_, last string) bool { return last == id })
		return nil
	})
}

// Image implements pod.Runtime.
func (r *Runtime) Image(ctx context.Context, name string) (image pod.Image, err error) {
	err = r.read(ctx, func(w *World) error {
		var ok bool
		image, ok = w.Images[name]
		if !ok {
			return pod.ErrNotFound
		}
		return nil
	})
	return image, err
}

// Pull implements pod.Runtime.
func (r *Runtime) Pull(
	ctx context.Context, name string, keyring registry.Keyring, progress func(done, total int64),
) error {
	var answer func(context.Context, string, registry.Keyring) error
	r.Do(func(w *World) { answer = w.Registry })
	if err := answer(ctx, name, keyring); err != nil {
		return err
	}
	progress(1, 1)
	return r.read(ctx, func(w *World) error {
		image := imageNamed(name)
		image.Pulled = true
		w.Images[name] = image
		return nil
	})
}

func imageNamed(name string) pod.Image {
	return pod.Image{Name: name, Digest: "sha256:" + strings.Repeat("ab", 32), Size: 1_500_000, Updated: time.Now()}
}

// Version implements api.Runtime.
func (r *Runtime) Version(ctx context.Context) (string, error) {
	return "fake", r.read(ctx, func(*World) error { return nil })
}

// Images implements api.Runtime.
func (r *Runtime) Images(ctx context.Context) (images []pod.Image, err error) {
	err = r.read(ctx, func(w *World) error {
		for _, name := range slices.Sorted(maps.Keys(w.Images)) {
			images = append(images, w.Images[name])
		}
		return nil
	})
	return images, err
}

// RemoveImage implements images.Runtime.
func (r *Runtime) RemoveImage(ctx context.Context, name string) error {
	return r.read(ctx, func(w *World) error {
		if _, ok := w.Images[name]; !ok {
			return pod.ErrNotFound
		}
		delete(w.Images, name)
		return nil
	})
}

// DiskUse implements images.Runtime. Each image takes a tenth of the disk.
func (r *Runtime) DiskUse(ctx context.Context) (use float64, err error) {
	err = r.read(ctx, func(w *World) error {
		use = float64(len(w.Images)) / 10
		return nil
	})
	return use, err
}

// Import implements api.Runtime. Its archive is a list of image names.
func (r *Runtime) Import(ctx context.Context, archive io.Reader) (images []pod.Image, err error) {
	names, err := io.ReadAll(archive)
	if err != nil {
		return nil, err
	}
	err = r.read(ctx, func(w *World) error {
		for name := range strings.FieldsSeq(string(names)) {
			image := imageNamed(name)
			image.Imported = true
			w.Images[name] = image
			images = append(images, image)
		}
		return nil
	})
	return images, err
}
