package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"sync"
	"time"

	"github.com/coder/websocket"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/remotecommand"

	"berth/agent/pod"
	"berth/internal/sleep"
)

// heartbeat is how often an exec checks that its client is still there.
const heartbeat = 5 * time.Second

func (s *server) exec(c call) error {
	command := c.URL.Query()["command"]
	if len(command) == 0 || command[0] == "" {
		return apierrors.NewBadRequest("you must specify at least one command for the container")
	}
	exec := func(ctx context.Context, _ *corev1.Pod, in corev1.ContainerStatus, process pod.Process) (int, error) {
		process.Command = command
		return s.Runtime.Exec(ctx, pod.IDOf(in.ContainerID), process)
	}
	return s.stream(c, exec)
}

// streamer connects a client's streams to a process in a running container, and returns its exit code.
type streamer func(context.Context, *corev1.Pod, corev1.ContainerStatus, pod.Process) (int, error)

// stream serves an exec or an attach.
func (s *server) stream(c call, run streamer) error {
	record, ok := s.Store.Get(c.key)
	if !ok {
		return c.notFound()
	}
	p := record.Object.(*corev1.Pod)
	status, err := containerStatus(p, c.param("container"))
	if err != nil {
		return apierrors.NewBadRequest(err.Error())
	}
	if status.State.Running == nil {
		return apierrors.NewBadRequest(fmt.Sprintf("container %q in pod %q is not running: %s",
			status.Name, c.key.Name, reasonOf(status.State)))
	}
	serve := func(conn *websocket.Conn) {
		runProcess(conn, c, func(ctx context.Context, streams pod.Process) (int, error) {
			return run(ctx, p, status, streams)
		})
	}
	return c.upgrade(serve, remotecommand.StreamProtocolV5Name, remotecommand.StreamProtocolV4Name)
}

// runProcess calls run with the streams of a connection. A client that goes away ends its context.
func runProcess(conn *websocket.Conn, c call, run func(context.Context, pod.Process) (int, error)) {
	process := pod.Process{TTY: c.flag("tty"), Stdout: io.Discard, Stderr: io.Discard}
	var helpers sync.WaitGroup
	defer helpers.Wait()
	ctx, cancel := context.WithCancel(c.Context())
	defer cancel()
	channels := NewChannels(ctx, conn)

	stdin, stdinWriter := io.Pipe()
	defer context.AfterFunc(ctx, func() { _ = stdin.Close() })()
	sizes := make(chan pod.Size, 1)
	if c.flag("stdin") {
		process.Stdin = stdin
	} else {
		_ = stdin.Close()
	}
	if c.flag("stdout") {
		process.Stdout = channels.Writer(Stdout)
	}
	if c.flag("stderr") {
		process.Stderr = channels.Writer(Stderr)
	}
	if process.TTY {
		process.Resize = sizes
	}
	helpers.Go(func() {
		defer cancel()
		_ = channels.Receive(func(channel Channel, message io.Reader) error {
			deliver(channel, message, stdinWriter, sizes)
			return nil
		})
	})
	// While the process does not read its input, the connection is not read either. Only a write then finds
	// that the client has gone.
	helpers.Go(func() {
		defer cancel()
		for channels.Send(ExitStatus, nil) == nil {
			if !sleep.For(ctx, heartbeat) {
				return
			}
		}
	})

	exitCode, err := run(ctx, process)
	status, _ := json.Marshal(exitStatusOf(exitCode, err)) // a Status cannot fail
	_ = stdin.Close()
	_ = channels.Send(ExitStatus, status)
	_ = conn.Close(websocket.StatusNormalClosure, "")
}

// deliver passes a client's message on to its process. Input that the process no longer takes is dropped.
func deliver(channel Channel, message io.Reader, stdin io.WriteCloser, sizes chan pod.Size) {
	const longestSize = 1 << 10
	switch channel {
	case Stdin:
		_, _ = io.Copy(stdin, message)
	case Hangup:
		if which, _ := io.ReadAll(io.LimitReader(message, 1)); len(which) == 1 && Channel(which[0]) == Stdin {
			_ = stdin.Close()
		}
	case Resize:
		var size pod.Size
		if json.NewDecoder(io.LimitReader(message, longestSize)).Decode(&size) != nil {
			return
		}
		select {
		case <-sizes: // only the newest counts
		default:
		}
		sizes <- size
	}
}

func exitStatusOf(exitCode int, err error) *metav1.Status {
	switch {
	case errors.Is(err, pod.ErrNotFound):
		return StatusOf(apierrors.NewBadRequest("the container is no longer running"))
	case err != nil:
		return StatusOf(err)
	case exitCode == 0:
		return &metav1.Status{Status: metav1.StatusSuccess}
	}
	return &metav1.Status{
		Status:  metav1.StatusFailure,
		Reason:  remotecommand.NonZeroExitCodeReason,
		Message: fmt.Sprintf("command terminated with exit code %d", exitCode),
		Details: &metav1.StatusDetails{Causes: []metav1.StatusCause{{
			Type:    remotecommand.ExitCodeCauseType,
			Message: strconv.Itoa(exitCode),
		}}},
	}
}
