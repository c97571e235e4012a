package stdio

import (
	"context"
	"fmt"
	"io"
	"os"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// Attachment is a copy of what a container prints, from the moment of Attach on.
type Attachment struct {
	client *Client
	id     string
	pipes  []*os.File // one for each stream
}

// Attach returns once nothing more that a container prints can be missed. The caller closes the attachment.
func (c *Client) Attach(ctx context.Context, id string) (*Attachment, error) {
	a := &Attachment{client: c, id: id}
	var relayEnds []*os.File
	defer func() { closeAll(relayEnds) }()
	for range streams {
		// Both ends must stay non-blocking. Those of os.Pipe do not, once they are sent.
		var ends [2]int
		if err := unix.Pipe2(ends[:], unix.O_NONBLOCK|unix.O_CLOEXEC); err != nil {
			a.Close()
			return nil, os.NewSyscallError("pipe", err)
		}
		a.pipes = append(a.pipes, os.NewFile(uintptr(ends[0]), "output"))
		relayEnds = append(relayEnds, os.NewFile(uintptr(ends[1]), "output"))
	}
	if _, err := attachMethod.Call(ctx, c.relay, id, relayEnds...); err != nil {
		a.Close()
		return nil, fmt.Errorf("the relay: %w", err)
	}
	return a, nil
}

func closeAll(files []*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}

// Close detaches.
func (a *Attachment) Close() { closeAll(a.pipes) }

// errDetached is for output that has stopped although its container has not.
var errDetached = fmt.Errorf("detached, because the output was not read for %v or the relay was restarted; "+
	"the log has all of it", stallTimeout)

// Copy copies the output until the container or ctx ends.
func (a *Attachment) Copy(ctx context.Context, stdout, stderr io.Writer) error {
	copying, failed := errgroup.WithContext(ctx)
	defer context.AfterFunc(failed, a.Close)()
	for i, to := range []io.Writer{stdout, stderr} {
		copying.Go(func() error {
			if _, err := io.Copy(to, a.pipes[i]); err != nil {
				return err
			}
			ended, err := endedMethod.Call(ctx, a.client.relay, streamOf{a.id, streams[i]})
			if err != nil || !ended {
				return errDetached
			}
			return nil
		})
	}
	return copying.Wait()
}
