package client

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync"

	"github.com/coder/websocket"
	"github.com/moby/spdystream"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/portforward"

	"berth/specs"
)

// Forward joins a connection to a TCP port on a pod's loopback until the pod has finished, and then closes it.
// Each connection has a tunnel of its own, so a slow one holds up no other.
func (c *Client) Forward(ctx context.Context, key specs.Key, port uint16, local net.Conn) error {
	var running sync.WaitGroup
	defer running.Wait()
	defer func() { _ = local.Close() }()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = local.Close() })
	r := objectRequest(http.MethodGet, key, "/portforward")
	conn, err := c.dialWebSocket(ctx, r, portforward.WebsocketsSPDYTunnelingPortForwardV1)
	if err != nil {
		return err
	}
	defer func() { _ = conn.CloseNow() }()
	tunnel, err := spdystream.NewConnection(websocket.NetConn(ctx, conn, websocket.MessageBinary), false)
	if err != nil {
		return err
	}
	running.Go(func() { tunnel.Serve(spdystream.NoOpStreamHandler) })
	errs, err := openStream(tunnel, corev1.StreamTypeError, port)
	if err != nil {
		return err
	}
	defer func() { _ = errs.Reset() }()
	data, err := openStream(tunnel, corev1.StreamTypeData, port)
	if err != nil {
		return err
	}
	defer func() { _ = data.Reset() }()

	running.Go(func() {
		_, _ = io.Copy(data, local)
		_ = data.Close()
	})
	failure := make(chan []byte, 1)
	running.Go(func() {
		message, _ := io.ReadAll(errs)
		failure <- message
	})
	if _, err := io.Copy(local, data); err != nil {
		return nil // the client has hung up, as it may
	}
	if message := <-failure; len(message) > 0 {
		return errors.New(string(message))
	}
	return nil
}

// openStream does not wait for the agent's reply, which would never come if the tunnel broke first.
func openStream(tunnel *spdystream.Connection, streamType string, port uint16) (*spdystream.Stream, error) {
	headers := http.Header{}
	headers.Set(corev1.StreamType, streamType)
	headers.Set(corev1.PortHeader, strconv.Itoa(int(port)))
	headers.Set(corev1.PortForwardRequestIDHeader, "0")
	return tunnel.CreateStream(headers, nil, false)
}
