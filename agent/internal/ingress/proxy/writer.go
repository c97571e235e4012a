package proxy

import (
	"bufio"
	"net"
	"net/http"
	"sync/atomic"
	"time"
)

// responseWriter passes a response on as it arrives, and records what it was.
type responseWriter struct {
	http.ResponseWriter
	multiplexed bool // HTTP/2
	finalOnly   bool // HTTP/1.0, whose clients would take an interim response for the final one
	retiring    *atomic.Bool
	body        *requestBody

	status    int
	firstByte time.Time
	// length is what the pod has announced, and written is how much of that the client has been given.
	length, written int64
}

func (w *responseWriter) WriteHeader(status int) {
	if status < http.StatusOK && w.finalOnly {
		return
	}
	if status >= http.StatusOK {
		w.status, w.firstByte = status, time.Now()
		header := w.Header()
		if _, typed := header["Content-Type"]; !typed {
			header["Content-Type"] = nil // or the server would guess one
		}
		// The rest of an HTTP/1 body must never be read as the next request.
		if w.retiring.Load() || !w.multiplexed && w.body.isUnfinished() {
			header.Set("Connection", "close")
		}
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *responseWriter) Write(p []byte) (int, error) {
	if w.status == 0 {
		w.WriteHeader(http.StatusOK)
	}
	w.limitWrites(time.Now().Add(writeTimeout))
	n, err := w.ResponseWriter.Write(p)
	w.limitWrites(time.Time{})
	w.written += int64(n)
	if err == nil && w.written < w.length { // ReverseProxy flushes only a response of unknown length
		err = w.FlushError()
	}
	return n, err
}

// FlushError is for http.ResponseController.
func (w *responseWriter) FlushError() error {
	w.limitWrites(time.Now().Add(writeTimeout))
	defer w.limitWrites(time.Time{})
	return http.NewResponseController(w.ResponseWriter).Flush()
}

// limitWrites sets a deadline on an HTTP/2 stream, whose client can stall it while its connection stays busy.
// The connection itself has a deadline on every write.
func (w *responseWriter) limitWrites(deadline time.Time) {
	if w.multiplexed {
		_ = http.NewResponseController(w.ResponseWriter).SetWriteDeadline(deadline)
	}
}

// Hijack implements http.Hijacker.
func (w *responseWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err != nil {
		return nil, nil, err
	}
	w.status, w.firstByte = http.StatusSwitchingProtocols, time.Now()
	// ReverseProxy reads the connection alone, and would lose what the client sent right behind its request.
	return hijackedConn{conn, buffered.Reader}, buffered, nil
}

// finish bounds the server's last flush.
func (w *responseWriter) finish() {
	if w.multiplexed {
		w.limitWrites(time.Now().Add(writeTimeout))
	}
}

// whenSent calls done once the server has let go of the response. An HTTP/2 stream outlasts its handler, with all of
// its request, for as long as the client does not take the last frame.
func (w *responseWriter) whenSent(done func()) {
	if !w.multiplexed {
		done()
		return
	}
	closed := w.ResponseWriter.(http.CloseNotifier).CloseNotify() //nolint:staticcheck // the context ends with the handler
	go func() {
		<-closed
		done()
	}()
}

type hijackedConn struct {
	net.Conn
	reader *bufio.Reader
}

func (c hijackedConn) Read(p []byte) (int, error) {
	if c.reader.Buffered() > 0 {
		return c.reader.Read(p)
	}
	return c.Conn.Read(p)
}

func (c hijackedConn) CloseWrite() error { return c.Conn.(halfCloser).CloseWrite() }
