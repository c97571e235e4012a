package api

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"

	"berth/specs"
)

const (
	headerPatience = 10 * time.Second
	// stallPatience is how long a client may send none of its body, or take none of an answer, before it is cut off.
	// Logs, execs and imports have no such limit: a person may be paging, typing or building.
	stallPatience = time.Minute
)

// NewServer returns a server for the API that no client can hold on to for nothing. Its requests end with ctx.
func NewServer(ctx context.Context, handler http.Handler) *http.Server {
	return &http.Server{
		Handler: handler, ReadHeaderTimeout: headerPatience, IdleTimeout: 2 * stallPatience, MaxHeaderBytes: http.DefaultMaxHeaderBytes,
		BaseContext: func(net.Listener) context.Context { return ctx },
	}
}

func (c call) control() *http.ResponseController { return http.NewResponseController(c.ResponseWriter) }

// awaitBody gives the client more time for its body. The server lifts the deadline at the body's end.
func (c call) awaitBody() {
	if c.ContentLength != 0 {
		_ = c.control().SetReadDeadline(time.Now().Add(stallPatience))
	}
}

// patient reads a request and writes its answer for as long as the client keeps moving.
type patient struct{ call call }

func (p patient) Read(data []byte) (int, error) {
	p.call.awaitBody()
	return p.call.Body.Read(data)
}

func (p patient) Write(data []byte) (written int, err error) {
	control := p.call.control()
	for piece := range slices.Chunk(data, 32<<10) {
		_ = control.SetWriteDeadline(time.Now().Add(stallPatience))
		n, err := p.call.ResponseWriter.Write(piece)
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}

// send writes the whole answer. If the client has gone, there is nobody to tell.
func send[T any](c call, code int, body T) {
	c.ResponseWriter.Header().Set("Content-Type", "application/json")
	c.WriteHeader(code)
	_ = json.NewEncoder(patient{c}).Encode(body)
}

// stream writes one of a series of answers, at once.
func stream[T any](c call, body T) error {
	if err := json.NewEncoder(patient{c}).Encode(body); err != nil {
		return err
	}
	if err := c.flush(); err != nil {
		return err
	}
	_ = c.control().SetWriteDeadline(time.Time{}) // the next may be long in coming
	return nil
}

func (c call) flush() error { return c.control().Flush() }

func (c call) body(limit int64) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(patient{c}, limit+1))
	if err != nil {
		return nil, apierrors.NewBadRequest("reading the request: " + err.Error())
	}
	if int64(len(data)) > limit {
		return nil, apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("the limit is %d bytes", limit))
	}
	return data, nil
}

// protobufType is one of Kubernetes' own types. A CloneSet is not, and no client sends one as protobuf.
type protobufType interface {
	runtime.Object
	Unmarshal([]byte) error
}

// jsonBody returns the object in a request as JSON, so that all objects are checked alike. Kubernetes'
// typed clients send protobuf, which is read through empty. They all take JSON for an answer.
func (c call) jsonBody(empty runtime.Object) ([]byte, error) {
	data, err := c.body(specs.MaxObjectBytes)
	if err != nil || len(data) == 0 || c.mediaType() != runtime.ContentTypeProtobuf {
		return data, err
	}
	typed, ok := empty.(protobufType)
	if !ok {
		return nil, unsupportedMedia(c.mediaType(), runtime.ContentTypeJSON)
	}
	var envelope runtime.Unknown
	data, marked := bytes.CutPrefix(data, []byte("k8s\x00"))
	if !marked || envelope.Unmarshal(data) != nil || typed.Unmarshal(envelope.Raw) != nil {
		return nil, apierrors.NewBadRequest("this is not the protobuf of an object that belongs at " + c.URL.Path)
	}
	typed.GetObjectKind().SetGroupVersionKind(envelope.GroupVersionKind())
	return json.Marshal(typed)
}
