package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"

	"github.com/coder/websocket"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/remotecommand"

	"berth/agent/api"
	"berth/agent/pod"
	"berth/specs"
)

// Exec runs a process in one of a pod's containers. A read of the process's Stdin may be left pending.
func (c *Client) Exec(
	ctx context.Context, key specs.Key, container string, process pod.Process,
) (exitCode int, err error) {
	return c.stream(ctx, objectRequest(http.MethodGet, key, "/exec"), container, process)
}

// Attach joins streams to the process of one of a pod's containers. A read of Stdin may be left pending.
func (c *Client) Attach(ctx context.Context, key specs.Key, container string, streams pod.Process) error {
	_, err := c.stream(ctx, objectRequest(http.MethodGet, key, "/attach"), container, streams)
	return err
}

func (c *Client) stream(ctx context.Context, r request, container string, process pod.Process) (int, error) {
	r.query = url.Values{
		"container": {container}, "command": process.Command, "tty": {fmt.Sprint(process.TTY)},
		"stdin": {fmt.Sprint(process.Stdin != nil)}, "stdout": {"true"}, "stderr": {fmt.Sprint(!process.TTY)},
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	conn, err := c.dialWebSocket(ctx, r, remotecommand.StreamProtocolV5Name)
	if err != nil {
		return 0, err
	}
	defer func() { _ = conn.CloseNow() }()
	channels := api.NewChannels(ctx, conn)
	go func() {
		// A terminal's size goes first, so that the command has it from its start.
		if process.Resize != nil && sendSize(ctx, channels, process.Resize) {
			go func() {
				for more := true; more; {
					more = sendSize(ctx, channels, process.Resize)
				}
			}()
		}
		if process.Stdin == nil {
			return
		}
		if err := sendInput(channels, process.Stdin); err != nil {
			cancel(err)
		}
	}()

	var exitStatus []byte
	err = channels.Receive(func(channel api.Channel, message io.Reader) (err error) {
		var more []byte
		switch channel {
		case api.Stdout:
			_, err = io.Copy(process.Stdout, message)
		case api.Stderr:
			_, err = io.Copy(process.Stderr, message)
		case api.ExitStatus:
			more, err = io.ReadAll(message)
			exitStatus = append(exitStatus, more...)
		}
		return err
	})
	var status metav1.Status
	if json.Unmarshal(exitStatus, &status) != nil {
		return 0, cmp.Or(context.Cause(ctx), fmt.Errorf("the connection ended before the command did: %w", err))
	}
	return exitCodeIn(status)
}

func (c *Client) dialWebSocket(ctx context.Context, r request, protocol string) (*websocket.Conn, error) {
	conn, _, err := websocket.Dial(ctx, r.url(), &websocket.DialOptions{
		HTTPClient: &http.Client{Transport: upgrader{c}}, Subprotocols: []string{protocol},
	})
	if failure, ok := errors.AsType[*url.Error](err); ok {
		err = failure.Err
	}
	return conn, err
}

// upgrader makes a refused WebSocket fail as any other request does.
type upgrader struct{ *Client }

func (u upgrader) RoundTrip(r *http.Request) (*http.Response, error) { return u.do(r) }

// sendInput fails only if the input cannot be read. A command need not take all of it.
func sendInput(channels api.Channels, input io.Reader) error {
	for buffer := make([]byte, 32<<10); ; {
		n, err := input.Read(buffer)
		sent := n == 0 || channels.Send(api.Stdin, buffer[:n]) == nil
		switch {
		case !sent:
			return nil
		case errors.Is(err, io.EOF):
			_ = channels.Send(api.Hangup, []byte{byte(api.Stdin)})
			return nil
		case err != nil:
			return fmt.Errorf("reading the command's input: %w", err)
		}
	}
}

// sendSize waits for the next size, and reports whether there may be more.
func sendSize(ctx context.Context, channels api.Channels, sizes <-chan pod.Size) bool {
	select {
	case <-ctx.Done():
		return false
	case size, open := <-sizes:
		return open && json.NewEncoder(channels.Writer(api.Resize)).Encode(size) == nil
	}
}

func exitCodeIn(status metav1.Status) (int, error) {
	if status.Status == metav1.StatusSuccess {
		return 0, nil
	}
	err := &apierrors.StatusError{ErrStatus: status}
	if cause, ok := apierrors.StatusCause(err, remotecommand.ExitCodeCauseType); ok {
		return strconv.Atoi(cause.Message)
	}
	return 0, err
}
