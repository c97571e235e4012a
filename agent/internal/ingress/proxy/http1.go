package proxy

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"math"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"time"
)

// uploadGrace is how long the end of an upload may lag behind the end of its response, if the connection is to be kept.
const uploadGrace = 50 * time.Millisecond

// halfCloser is a connection whose sending side can be closed alone.
type halfCloser interface {
	io.ReadWriteCloser
	CloseWrite() error
}

// upstreamConn is an HTTP/1.1 connection to a pod. It has no goroutine: the request's own writes and reads it.
type upstreamConn struct {
	pool      *transport
	socket    *socket
	stream    halfCloser // the socket, or TLS over it
	limit     io.LimitedReader
	reader    *bufio.Reader
	writer    *bufio.Writer
	idleSince time.Time
}

func newUpstreamConn(pool *transport, s *socket, stream halfCloser) *upstreamConn {
	c := &upstreamConn{pool: pool, socket: s, stream: stream, limit: io.LimitedReader{R: stream}}
	c.reader = bufio.NewReader(&c.limit)
	c.writer = bufio.NewWriter(eagerWriter{stream})
	return c
}

// eagerWriter has a bufio.Writer pass a body on as it arrives, rather than when its buffer is full.
type eagerWriter struct{ io.Writer }

func (w eagerWriter) ReadFrom(body io.Reader) (int64, error) {
	buf := buffers.Get()
	defer buffers.Put(buf)
	return io.CopyBuffer(w.Writer, body, buf)
}

func (c *upstreamConn) isSecure() bool {
	_, secure := c.stream.(*tls.Conn)
	return secure
}

// discard closes the socket. Unlike closing TLS, that never waits for the pod.
func (c *upstreamConn) discard() { _ = c.socket.Close() }

// roundTrip takes the connection over. It goes back to its pool when the response's body has been read and closed.
func (c *upstreamConn) roundTrip(r *http.Request) (*http.Response, error) {
	body := &upstreamBody{conn: c, stopWatch: context.AfterFunc(r.Context(), c.discard)}
	c.socket.written = 0
	c.limit.N = maxResponseHeaderBytes
	var writeErr error
	if upload, ok := r.Body.(*requestBody); ok {
		body.uploaded = c.upload(r, upload)
	} else {
		writeErr = c.write(r) // the pod may have answered all the same
	}
	response, err := c.readResponse(r)
	if err != nil {
		if body.uploaded == nil && c.provesUnsent(writeErr, err) {
			err = errStale
		}
		_ = body.Close()
		return nil, err
	}
	c.limit.N = math.MaxInt64
	if response.StatusCode == http.StatusSwitchingProtocols {
		body.stopWatch()
		response.Body = tunnel{c.stream, c.reader}
		return response, nil
	}
	body.Reader = response.Body
	body.ended = response.Body == http.NoBody
	body.keepAlive = !response.Close && writeErr == nil
	response.Body = body
	return response, nil
}

func (c *upstreamConn) write(r *http.Request) error {
	if err := r.Write(c.writer); err != nil {
		return err
	}
	return c.writer.Flush()
}

// upload writes a request while its response is read, since a pod may answer before it has the whole body.
func (c *upstreamConn) upload(r *http.Request, body *requestBody) <-chan error {
	uploaded := make(chan error, 1)
	go func() {
		err := c.write(r)
		if err != nil && body.failure() != nil { // the pod would wait for the rest
			c.discard()
		}
		uploaded <- err
	}()
	return uploaded
}

func (c *upstreamConn) provesUnsent(writeErr, readErr error) bool {
	if writeErr != nil && c.socket.written == 0 {
		return true
	}
	// A failed write may have taken the news of a reset, after which a read sees an EOF as well.
	return writeErr == nil && errors.Is(readErr, io.EOF) && c.socket.noneAcknowledged()
}

// readResponse passes on interim responses, and returns the final one. Its error is io.EOF only if nothing came.
func (c *upstreamConn) readResponse(r *http.Request) (*http.Response, error) {
	if _, err := c.reader.Peek(1); err != nil {
		return nil, err
	}
	for range maxInterimResponses {
		response, err := http.ReadResponse(c.reader, r)
		switch {
		case err != nil:
			return nil, err
		case response.StatusCode < http.StatusContinue:
			return nil, errors.New("the response's status is below 100")
		case response.StatusCode == http.StatusSwitchingProtocols && r.Header.Get("Upgrade") == "":
			return nil, errors.New("the pod has switched protocols unasked")
		case response.StatusCode >= http.StatusOK || response.StatusCode == http.StatusSwitchingProtocols:
			return response, nil
		}
		relay := httptrace.ContextClientTrace(r.Context()).Got1xxResponse
		if err := relay(response.StatusCode, textproto.MIMEHeader(response.Header)); err != nil {
			return nil, err
		}
	}
	return nil, errors.New("too many interim responses")
}

// upstreamBody is a response's body, and the hold on its connection.
type upstreamBody struct {
	io.Reader
	conn      *upstreamConn
	stopWatch func() bool
	uploaded  <-chan error // nil if the request was written before the response was read
	keepAlive bool
	ended     bool
}

func (b *upstreamBody) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	b.ended = errors.Is(err, io.EOF)
	return n, err
}

func (b *upstreamBody) Close() error {
	c := b.conn
	if c == nil {
		return nil
	}
	b.conn = nil
	if b.stopWatch() && b.keepAlive && b.ended && c.reader.Buffered() == 0 && b.uploadSucceeded() {
		c.pool.putIdle(c)
	} else {
		c.discard()
	}
	return nil
}

func (b *upstreamBody) uploadSucceeded() bool {
	if b.uploaded == nil {
		return true
	}
	select {
	case err := <-b.uploaded:
		return err == nil
	case <-time.After(uploadGrace):
		return false
	}
}

// tunnel is a connection that has switched protocols.
type tunnel struct {
	halfCloser
	reader *bufio.Reader
}

func (t tunnel) Read(p []byte) (int, error) { return t.reader.Read(p) }
