// Package h2test is an HTTP/2 client for tests. It sends what net/http's would not, and takes no response's body.
package h2test

import (
	"bytes"
	"io"
	"net"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

// Client speaks HTTP/2 without TLS. A write that fails shows as an error in Receive.
type Client struct {
	net.Conn
	framer  *http2.Framer
	encoder *hpack.Encoder
	block   bytes.Buffer
	next    uint32
}

// New begins a connection whose streams have no window for the server's data.
func New(conn net.Conn) *Client {
	c := &Client{Conn: conn, framer: http2.NewFramer(conn, conn), next: 1}
	c.encoder = hpack.NewEncoder(&c.block)
	c.framer.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
	_, _ = io.WriteString(conn, http2.ClientPreface)
	_ = c.framer.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize})
	return c
}

// Send sends a request without a body. Its header must fit in one frame.
func (c *Client) Send(method, host, path string, more ...hpack.HeaderField) {
	c.block.Reset()
	for _, field := range append([]hpack.HeaderField{
		{Name: ":method", Value: method}, {Name: ":scheme", Value: "http"},
		{Name: ":authority", Value: host}, {Name: ":path", Value: path},
	}, more...) {
		_ = c.encoder.WriteField(field)
	}
	_ = c.framer.WriteHeaders(http2.HeadersFrameParam{
		StreamID: c.next, BlockFragment: c.block.Bytes(), EndStream: true, EndHeaders: true,
	})
	c.next += 2
}

// Receive returns the status of the next response, "reset", or the connection's error.
func (c *Client) Receive() string {
	for {
		frame, err := c.framer.ReadFrame()
		if err != nil {
			return err.Error()
		}
		switch frame := frame.(type) {
		case *http2.MetaHeadersFrame:
			return frame.PseudoValue("status")
		case *http2.RSTStreamFrame:
			return "reset"
		}
	}
}
