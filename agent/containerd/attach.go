package containerd

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"syscall"

	"github.com/containerd/containerd/api/services/tasks/v1"

	"berth/agent/pod"
)

var errNoOutput = errors.New("an earlier release of berth started this container, " +
	"so its output goes only to its log; attach works once it has been restarted")

// Attach joins streams to a container's own process until that or ctx ends. The end of the input detaches, unless
// stdinOnce is set and there is no terminal: then it ends the process's input for good, and the output goes on.
// A Read of the input may still be pending when it returns.
func (r *Runtime) Attach(ctx context.Context, id string, streams pod.Process, stdinOnce bool) error {
	task, err := r.client.TaskService().Get(ctx, &tasks.GetRequest{ContainerID: id})
	if err != nil {
		return convertError(err)
	}
	if r.options.Output == nil || !r.options.Output.Has(id) {
		return errNoOutput
	}
	output, err := r.options.Output.Attach(ctx, id)
	if err != nil {
		return err
	}
	defer output.Close()

	var resizing sync.WaitGroup
	defer resizing.Wait()
	attached, detach := context.WithCancel(ctx)
	defer detach()
	resizing.Go(func() { r.followSize(attached, id, streams.Resize) })
	if streams.Stdin != nil && task.Process.Stdin != "" {
		endOfInput := func() { detach() }
		if stdinOnce && !task.Process.Terminal {
			endOfInput = sync.OnceFunc(func() { r.closeInput(ctx, id) })
		}
		defer endOfInput() // a client that goes away ends it too
		go func() {
			feed(attached, task.Process.Stdin, streams.Stdin)
			endOfInput()
		}()
	}
	err = output.Copy(attached, streams.Stdout, streams.Stderr)
	if attached.Err() != nil {
		return ctx.Err()
	}
	return err
}

// feed copies an input to a container's FIFO, until either ends or ctx does.
func feed(ctx context.Context, path string, input io.Reader) {
	fifo, err := os.OpenFile(path, os.O_WRONLY|syscall.O_NONBLOCK, 0)
	if err != nil { // the container's input has ended
		return
	}
	defer func() { _ = fifo.Close() }()
	defer context.AfterFunc(ctx, func() { _ = fifo.Close() })()
	_, _ = io.Copy(fifo, input)
}

// closeInput has the shim close its end of the FIFO. That fails only if the process has gone.
func (r *Runtime) closeInput(ctx context.Context, id string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shortTimeout)
	defer cancel()
	_, _ = r.client.TaskService().CloseIO(ctx, &tasks.CloseIORequest{ContainerID: id, Stdin: true})
}

func (r *Runtime) followSize(ctx context.Context, id string, sizes <-chan pod.Size) {
	for {
		select {
		case <-ctx.Done():
			return
		case size, open := <-sizes:
			if !open {
				return
			}
			request := &tasks.ResizePtyRequest{ContainerID: id, Width: uint32(size.Width), Height: uint32(size.Height)}
			_, _ = r.client.TaskService().ResizePty(ctx, request) // it fails only if the process has gone
		}
	}
}
