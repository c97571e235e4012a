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
	headerTimeout = 10 * time.Second
	// stallTimeout is how long a client may send none of its body, or take none of a response, before it is
	// disconnected. Logs, execs and imports have no such limit: a person may be paging, typing or building.
	stallTimeout = time.Minute
)

// NewServer returns a server for the API whose idle and stalled connections time out. Its requests end with ctx.
func NewServer(ctx context.Context, handler http.Handler) *http.Server {
	return &http.Server{
		Handler:           handler,
		ReadHeaderTimeout: headerTimeout,
		IdleTimeout:       2 * stallTimeout,
		MaxHeaderBytes:    http.DefaultMaxHeaderBytes,
		BaseContext:       func(net.Listener) context.Context { return ctx },
	}
}

func (c call) control() *http.ResponseController { return http.NewResponseController(c.ResponseWriter) }

// awaitBody gives the client more time for its body. The server lifts the deadline at the body's end.
func (c call) awaitBody() {
	if c.ContentLength != 0 {
		_ = c.control().SetReadDeadline(time.Now().Add(stallTimeout))
	}
}

// deadlineIO reads a request and writes its response. Each read or write fails if the client stalls for stallTimeout.
type deadlineIO struct{ call call }

func (p deadlineIO) Read(data []byte) (int, error) {
	if p.call.ContentLength == 0 { // the server is reading on already, and a deadline would end the request
		return 0, io.EOF
	}
	read := func() (int, error) { return p.call.Body.Read(data) }
	return p.call.held.track(p.call.control().SetReadDeadline, read)
}

func (p deadlineIO) Write(data []byte) (written int, err error) {
	for piece := range slices.Chunk(data, 32<<10) {
		n, err := p.call.held.track(p.call.control().SetWriteDeadline, func() (int, error) {
			return p.call.ResponseWriter.Write(piece)
		})
		written += n
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

// stream writes one of a series of responses, at once.
func stream[T any](c call, body T) error {
	if err := json.NewEncoder(deadlineIO{c}).Encode(body); err != nil {
		return err
	}
	_, err := c.held.track(c.control().SetWriteDeadline, func() (int, error) { return 0, c.flush() })
	if err != nil {
		return err
	}
	_ = c.control().SetWriteDeadline(time.Time{}) // the next response may come much later
	return nil
}

func (c call) flush() error { return c.control().Flush() }

// protobufType is one of Kubernetes' own types. A CloneSet is not, and no client sends one as protobuf.
type protobufType interface {
	runtime.Object
	Unmarshal([]byte) error
}

// jsonBody returns the object in a request as JSON, so that all objects are checked alike. Kubernetes'
// typed clients send protobuf, which is read through empty. They all take JSON for a response.
func (c call) jsonBody(empty runtime.Object) ([]byte, error) {
	if c.mediaType() == runtime.ContentTypeYAML && c.ContentLength != 0 {
		return c.yamlBody()
	}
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
	typed.GetObjectKind().SetGroupVersionKind(envelope.GroupVersionKind()) // one type may read several versions
	if err != nil || typed.Unmarshal(envelope.Raw) != nil {
		return nil, misplaced
	}
	return json.Marshal(typed)
}

// yamlBody returns the YAML or JSON document in a request as JSON.
func (c call) yamlBody() ([]byte, error) {
	data, err := c.body(specs.MaxObjectBytes)
	if err != nil {
		return nil, err
	}
	data, err = specs.YAMLToJSON(data)
	if err != nil && !errors.Is(err, specs.ErrTooLarge) {
		return nil, apierrors.NewBadRequest("the body is not one object in YAML: " + err.Error())
	}
	return data, err
}
