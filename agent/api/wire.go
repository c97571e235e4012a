package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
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
	if p.call.ContentLength == 0 { // the server is reading on already, and a deadline would end the request
		return 0, io.EOF
	}
	return p.call.held.during(p.call.control().SetReadDeadline, func() (int, error) { return p.call.Body.Read(data) })
}

func (p patient) Write(data []byte) (written int, err error) {
	for piece := range slices.Chunk(data, 32<<10) {
		n, err := p.call.held.during(p.call.control().SetWriteDeadline, func() (int, error) {
			return p.call.ResponseWriter.Write(piece)
		})
		written += n
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

// stream writes one of a series of answers, at once.
func stream[T any](c call, body T) error {
	if err := json.NewEncoder(patient{c}).Encode(body); err != nil {
		return err
	}
	_, err := c.held.during(c.control().SetWriteDeadline, func() (int, error) { return 0, c.flush() })
	if err != nil {
		return err
	}
	_ = c.control().SetWriteDeadline(time.Time{}) // the next may be long in coming
	return nil
}

func (c call) flush() error { return c.control().Flush() }

// protobufType is one of Kubernetes' own types. A CloneSet is not, and no client sends one as protobuf.
type protobufType interface {
	runtime.Object
	Unmarshal([]byte) error
}

// jsonBody returns the object in a request as JSON, so that all objects are checked alike. Kubernetes'
// typed clients send protobuf, which is read through empty. They all take JSON for an answer.
func (c call) jsonBody(empty runtime.Object) ([]byte, error) {
	data, err := c.body(c.editLimit())
	if err != nil {
		return nil, err
	}
	if len(data) == 0 || c.mediaType() != runtime.ContentTypeProtobuf {
		return data, specs.CheckJSON(data)
	}
	typed, ok := empty.(protobufType)
	if !ok {
		return nil, unsupportedMedia(c.mediaType(), runtime.ContentTypeJSON)
	}
	var envelope runtime.Unknown
	data, marked := bytes.CutPrefix(data, []byte("k8s\x00"))
	misplaced := apierrors.NewBadRequest("this is not the protobuf of an object that belongs at " + c.URL.Path)
	if !marked || envelope.Unmarshal(data) != nil {
		return nil, misplaced
	}
	err = specs.CheckProtobuf(envelope.Raw, typed)
	if errors.Is(err, specs.ErrTooLarge) {
		return nil, err
	}
	if err != nil || typed.Unmarshal(envelope.Raw) != nil {
		return nil, misplaced
	}
	typed.GetObjectKind().SetGroupVersionKind(envelope.GroupVersionKind())
	return json.Marshal(typed)
}
