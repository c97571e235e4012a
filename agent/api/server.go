// Package api serves Kubernetes' REST API for the kinds in the table, and under
// /berth/v1 the little that Kubernetes lacks. It reads and writes the store, and runs no rules of its own.
package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"berth/agent/pod"
	"berth/specs"
	"berth/store"
)

// Runtime is what the API needs of containerd.
type Runtime interface {
	Version(context.Context) (string, error)
	Image(ctx context.Context, name string) (pod.Image, error)
	Images(context.Context) ([]pod.Image, error)
	Import(ctx context.Context, archive io.Reader) ([]pod.Image, error)
	Pull(ctx context.Context, name string, progress func(done, total int64)) error
}

// Parts is what the API works with.
type Parts struct {
	Store   *store.Store
	Runtime Runtime
	Logs    pod.Logs
	MaxPods int
	Version string
	// ImagesChanged is called after an import or a pull.
	ImagesChanged func()
}

type server struct{ Parts }

// call is one request. Its key says what the path names, as far as it does.
type call struct {
	http.ResponseWriter
	*http.Request
	key specs.Key
}

// verbs maps a path's methods to their handlers. A handler that returns an error has sent nothing.
type verbs map[string]func(call) error

// New returns the API.
func New(parts Parts) http.Handler {
	s, mux := &server{parts}, http.NewServeMux()
	route := func(path string, kind *specs.Kind, handlers verbs) {
		mux.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
			c := call{w, r, specs.Key{Kind: kind, Namespace: r.PathValue("namespace"), Name: r.PathValue("name")}}
			if err := handlers.serve(c); err != nil {
				status := StatusOf(err)
				send(c, int(status.Code), status)
			}
		})
	}
	for _, kind := range specs.Kinds() {
		all := Root(kind) + "/namespaces/{namespace}/" + kind.Resource
		one := all + "/{name}"
		route(Root(kind)+"/"+kind.Resource, kind, verbs{"GET": s.list})
		if kind.Diagnostic {
			route(all, kind, verbs{"GET": s.list})
			route(one, kind, verbs{"GET": s.get})
			continue
		}
		route(all, kind, verbs{"GET": s.list, "POST": s.create, "DELETE": s.deleteAll})
		route(one, kind, verbs{"GET": s.get, "PUT": s.replace, "PATCH": s.patch, "DELETE": s.delete})
		route(one+"/status", kind, verbs{"GET": s.get})
		if kind.IsWorkload() {
			route(one+"/scale", kind, verbs{"GET": s.getScale, "PUT": s.writeScale, "PATCH": s.writeScale})
		}
		if kind == specs.Pods {
			route(one+"/log", kind, verbs{"GET": s.logs})
		}
	}
	route(ApplyPath, nil, verbs{"POST": s.apply})
	route(ImagesPath, nil, verbs{"GET": s.listImages})
	route(ImportPath, nil, verbs{"POST": s.importImages})
	route(PullPath, nil, verbs{"POST": s.pullImage})
	route(VersionPath, nil, verbs{"GET": s.version})
	route("/", nil, nil)
	return mux
}

func (v verbs) serve(c call) error {
	if handle, ok := v[c.Method]; ok {
		return handle(c)
	}
	if v == nil {
		return failure(http.StatusNotFound, metav1.StatusReasonNotFound, "the server could not find the requested resource")
	}
	return failure(http.StatusMethodNotAllowed, metav1.StatusReasonMethodNotAllowed, c.Method+" is not allowed on "+c.URL.Path)
}

// Root is the path under which a kind's group and version are served.
func Root(kind *specs.Kind) string {
	if kind.Group == "" {
		return "/api/" + kind.Version
	}
	return "/apis/" + kind.APIVersion()
}

func failure(code int32, reason metav1.StatusReason, message string) *apierrors.StatusError {
	return &apierrors.StatusError{ErrStatus: metav1.Status{Status: metav1.StatusFailure, Code: code, Reason: reason, Message: message}}
}

// StatusOf puts an error in the form in which the API sends it.
func StatusOf(err error) *metav1.Status {
	known, ok := errors.AsType[*apierrors.StatusError](err)
	switch {
	case ok:
	case errors.Is(err, pod.ErrAway):
		known = apierrors.NewServiceUnavailable(err.Error())
	default:
		known = failure(http.StatusInternalServerError, metav1.StatusReasonInternalError, err.Error())
	}
	status := known.Status()
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	return &status
}

// send writes the whole answer. If the client has gone, there is nobody to tell.
func send[T any](c call, code int, body T) {
	c.ResponseWriter.Header().Set("Content-Type", "application/json")
	c.WriteHeader(code)
	_ = json.NewEncoder(c.ResponseWriter).Encode(body)
}

// stream writes one of a series of answers, at once.
func stream[T any](c call, body T) error {
	if err := json.NewEncoder(c.ResponseWriter).Encode(body); err != nil {
		return err
	}
	return c.flush()
}

func (c call) flush() error { return http.NewResponseController(c.ResponseWriter).Flush() }

func (c call) param(name string) string { return c.URL.Query().Get(name) }

func (c call) flag(name string) bool {
	value := c.param(name)
	return value != "" && value != "0" && !strings.EqualFold(value, "false")
}

func (c call) body(limit int64) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(c.Body, limit+1))
	if err != nil {
		return nil, apierrors.NewBadRequest("reading the request: " + err.Error())
	}
	if int64(len(data)) > limit {
		return nil, apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("the limit is %d bytes", limit))
	}
	return data, nil
}

func (c call) warn(warnings ...string) {
	for _, warning := range warnings {
		if header, err := utilnet.NewWarningHeader(299, "-", specs.Printable(warning)); err == nil {
			c.ResponseWriter.Header().Add("Warning", header)
		}
	}
}

func (c call) notFound() error { return apierrors.NewNotFound(c.key.Kind.GroupResource(), c.key.Name) }
