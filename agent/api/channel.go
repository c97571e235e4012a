package api

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/coder/websocket"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// Channel is the first byte of each WebSocket message of an exec. It says what the rest is.
type Channel byte

// The channels.
const (
	Stdin      Channel = iota
	Stdout             // with a terminal, the errors too
	Stderr             // the command's own
	ExitStatus         // a Status, once the command has ended
	Resize             // a pod.Size, as JSON
	// Hangup is followed by the number of a channel that has ended. Version 4 of the protocol lacks it.
	Hangup Channel = 255
)

// Channels is one end of an exec's connection, which lasts as long as its context.
type Channels struct {
	ctx  context.Context
	conn *websocket.Conn
}

// NewChannels takes over the reading and writing of a connection.
func NewChannels(ctx context.Context, conn *websocket.Conn) Channels {
	conn.SetReadLimit(-1) // no message is held in memory
	return Channels{ctx, conn}
}

// Send sends one message.
func (c Channels) Send(channel Channel, data []byte) error {
	return c.conn.Write(c.ctx, websocket.MessageBinary, append([]byte{byte(channel)}, data...))
}

// Writer returns a writer that makes a message of each write.
func (c Channels) Writer(channel Channel) io.Writer { return channelWriter{c, channel} }

type channelWriter struct {
	Channels
	channel Channel
}

func (w channelWriter) Write(p []byte) (int, error) {
	if err := w.Send(w.channel, p); err != nil {
		return 0, err
	}
	return len(p), nil
}

// Receive hands each message to handle, until handle or the connection fails. What handle leaves unread is dropped.
func (c Channels) Receive(handle func(Channel, io.Reader) error) error {
	for {
		_, message, err := c.conn.Reader(c.ctx)
		if err != nil {
			return err
		}
		var first [1]byte
		_, err = io.ReadFull(message, first[:])
		if errors.Is(err, io.EOF) {
			continue
		}
		if err == nil {
			err = handle(Channel(first[0]), message)
		}
		if err != nil {
			return err
		}
		_, _ = io.Copy(io.Discard, message) // if the connection broke, the next read says so
	}
}

// upgrade turns a request into a WebSocket that speaks one of some protocols, and calls use with the connection.
func (c call) upgrade(use func(*websocket.Conn), protocols ...string) error {
	offered := strings.Split(strings.Join(c.Request.Header.Values("Sec-WebSocket-Protocol"), ","), ",")
	isSupported := func(protocol string) bool { return slices.Contains(protocols, strings.TrimSpace(protocol)) }
	if !slices.ContainsFunc(offered, isSupported) {
		return apierrors.NewBadRequest("this needs a WebSocket with the protocol " + strings.Join(protocols, " or ") +
			", as kubectl 1.31 and later use")
	}
	conn, err := websocket.Accept(c.ResponseWriter, c.Request, &websocket.AcceptOptions{Subprotocols: protocols})
	if err == nil { // otherwise Accept has sent the error
		use(conn)
	}
	return nil
}
