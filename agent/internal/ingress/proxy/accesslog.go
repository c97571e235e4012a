package proxy

import (
	"bytes"
	"encoding/json"
	"io"
	"strconv"
	"time"
)

// maxLoggedBytes bounds each text that a client chooses.
const maxLoggedBytes = 1024

// accessEntry is a line of the access log. The query is left out, since it often has credentials in it.
type accessEntry struct {
	Time      time.Time `json:"time"`
	Client    string    `json:"client"`
	Scheme    string    `json:"scheme"`
	Protocol  string    `json:"protocol"`
	Method    string    `json:"method"`
	Host      string    `json:"host"`
	Path      string    `json:"path"`
	Status    int       `json:"status"`
	Bytes     int64     `json:"bytes"`
	Seconds   float64   `json:"seconds"`
	UserAgent string    `json:"userAgent,omitempty"`
	Route     string    `json:"route,omitempty"`
	Endpoint  string    `json:"endpoint,omitempty"`
	Error     string    `json:"error,omitempty"`
}

// logAccess writes one line with one call. A line that cannot be written is dropped.
func (x *exchange) logAccess(log io.Writer) {
	entry := accessEntry{
		Time:      x.began.UTC(),
		Client:    x.client.Addr.String(),
		Scheme:    x.client.Scheme,
		Protocol:  x.request.Proto,
		Method:    loggable(x.request.Method),
		Host:      loggable(x.request.Host),
		Path:      loggable(x.request.URL.EscapedPath()),
		Status:    x.status,
		Bytes:     x.written,
		Seconds:   float64(time.Since(x.began).Microseconds()) / 1e6,
		UserAgent: loggable(x.request.UserAgent()),
	}
	if source := x.decision.Source; source.Name != "" {
		entry.Route = source.Kind + "/" + source.Namespace + "/" + source.Name
	}
	if x.endpoint != nil {
		entry.Endpoint = x.endpoint.address
	}
	if x.failure != nil {
		entry.Error = loggable(x.failure.Error())
	}
	_ = json.NewEncoder(log).Encode(entry)
}

// loggable leaves only printable ASCII. JSON escapes line breaks, but not all that a terminal would act on.
func loggable(text string) string {
	quoted := strconv.QuoteToASCII(text[:min(len(text), maxLoggedBytes)])
	return quoted[1 : len(quoted)-1]
}

// asyncWriter keeps a slow disk or journal from holding up requests. It drops lines when too many wait.
type asyncWriter chan []byte

// newAsyncWriter writes each line with a prefix.
func newAsyncWriter(out io.Writer, prefix string) asyncWriter {
	const maxWaiting = 1024
	lines := make(asyncWriter, maxWaiting)
	go func() {
		for line := range lines {
			_, _ = out.Write(append([]byte(prefix), line...))
		}
	}()
	return lines
}

func (w asyncWriter) Write(line []byte) (int, error) {
	select {
	case w <- bytes.Clone(line):
	default:
	}
	return len(line), nil
}
