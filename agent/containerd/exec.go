package containerd

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"strings"
	"sync"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/pkg/cio"
)

// maxOutput is how much of a command's output is kept.
const maxOutput = 1 << 10

func randomID() string { return strings.ToLower(rand.Text()) }

// clearScratch removes the pipes that an agent which was killed has left.
func clearScratch(folder string) error {
	return errors.Join(os.RemoveAll(folder), os.MkdirAll(folder, 0o700))
}

// Exec implements pod.Runtime. A command that outlasts ctx is killed, and the error is ctx's.
func (r *Runtime) Exec(ctx context.Context, id string, command []string) (exitCode int, output string, err error) {
	// Setting up and tearing down are not cut short, which could strand a process in the shim.
	around, cancel := context.WithTimeout(context.WithoutCancel(ctx), quickCall)
	defer cancel()
	var out head
	process, err := r.prepareExec(around, id, command, &out)
	if err != nil {
		return 0, "", translate(err)
	}
	defer func() {
		after, cancel := context.WithTimeout(context.WithoutCancel(ctx), quickCall)
		defer cancel()
		_, _ = process.Delete(after, client.WithProcessKill) // at worst it goes with its container
		process.IO().Cancel()
		_ = process.IO().Close()
		output = out.String()
	}()

	exited, err := process.Wait(ctx)
	if err == nil {
		err = process.Start(around)
	}
	if err != nil {
		return 0, "", translate(err)
	}
	code, _, err := (<-exited).Result()
	if ctx.Err() != nil {
		return 0, "", ctx.Err()
	}
	return int(code), "", translate(err)
}

func (r *Runtime) prepareExec(ctx context.Context, id string, command []string, out *head) (client.Process, error) {
	container, err := r.client.LoadContainer(ctx, id)
	if err != nil {
		return nil, err
	}
	spec, err := container.Spec(ctx)
	if err != nil {
		return nil, err
	}
	task, err := container.Task(ctx, nil)
	if err != nil {
		return nil, err
	}
	spec.Process.Args = command
	return task.Exec(ctx, randomID(), spec.Process, cio.NewCreator(cio.WithStreams(nil, out, out), cio.WithFIFODir(r.options.ScratchDir)))
}

// head keeps the beginning of what two streams write.
type head struct {
	mu   sync.Mutex
	text []byte
}

func (h *head) Write(p []byte) (int, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.text = append(h.text, p[:min(len(p), maxOutput-len(h.text))]...)
	return len(p), nil
}

func (h *head) String() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return string(h.text)
}
