package agenttest

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"berth/agent/pod"
	"berth/internal/sleep"
)

// Exec implements pod.Runtime. Beside ReadyCommand and MissingCommand it knows:
//
//	true
//	exit CODE
//	echo WORD...   prints to the output
//	warn WORD...   prints to the error output
//	cat            copies the input to the output
//	sleep SECONDS
//	size COUNT     prints the terminal's next sizes, as in "80x24"
//
// Any other command fails as ReadyCommand does in a container that is not ready.
func (r *Runtime) Exec(ctx context.Context, id string, process pod.Process) (exitCode int, err error) {
	if !r.begin(ctx, "Exec", id) {
		return 0, pod.ErrUnavailable
	}
	ready := false
	err = r.read(ctx, func(w *World) error {
		switch c, ok := w.Containers[id]; {
		case !ok || c.State != pod.Running:
			return pod.ErrNotFound
		case slices.Contains(w.Frozen, id):
			return context.DeadlineExceeded
		case c.Hung:
			return pod.ErrUnavailable
		default:
			ready = c.Ready
			c.Commands = append(c.Commands, strings.Join(process.Command, " "))
			return nil
		}
	})
	if err != nil {
		return 0, err
	}
	if process.TTY {
		process.Stderr = process.Stdout
	}
	switch name, args := process.Command[0], strings.Join(process.Command[1:], " "); {
	case name == "true" || name == ReadyCommand && ready:
	case name == MissingCommand:
		err = fmt.Errorf("%q: executable file not found", name)
	case name == "exit":
		exitCode, err = strconv.Atoi(args)
	case name == "echo":
		_, err = fmt.Fprintln(process.Stdout, args)
	case name == "warn":
		_, err = fmt.Fprintln(process.Stderr, args)
	case name == "cat":
		err = cat(ctx, process)
	case name == "sleep":
		err = runSleep(ctx, args)
	case name == "size":
		err = printSizes(ctx, process, args)
	default:
		exitCode = 1
		_, err = io.WriteString(process.Stdout, "not ready")
	}
	return exitCode, err
}

// cat leaves a Read pending if ctx ends first, as the real runtime does.
func cat(ctx context.Context, process pod.Process) error {
	if process.Stdin == nil {
		return nil
	}
	output, input := io.Pipe()
	defer func() { _ = output.Close() }()
	defer context.AfterFunc(ctx, func() { input.CloseWithError(ctx.Err()) })()
	go func() {
		_, err := io.Copy(input, process.Stdin)
		input.CloseWithError(err)
	}()
	_, err := io.Copy(process.Stdout, output)
	return err
}

func runSleep(ctx context.Context, seconds string) error {
	duration, err := time.ParseDuration(seconds + "s")
	if err != nil {
		return err
	}
	if !sleep.For(ctx, duration) {
		return ctx.Err()
	}
	return nil
}

func printSizes(ctx context.Context, process pod.Process, count string) error {
	left, err := strconv.Atoi(count)
	for ; left > 0 && err == nil; left-- {
		select {
		case <-ctx.Done():
			err = ctx.Err()
		case size := <-process.Resize:
			_, err = fmt.Fprintf(process.Stdout, "%dx%d\n", size.Width, size.Height)
		}
	}
	return err
}
