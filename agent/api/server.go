// Package api serves Kubernetes' REST API for the kinds in the table, and under
// /berth/v1 the little that Kubernetes lacks. It reads and writes the store, and runs no controllers.
package api

import (
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/netip"
	"strings"

	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"berth/agent/access"
	"berth/agent/images"
	"berth/agent/internal/health"
	"berth/agent/pod"
	"berth/agent/registry"
	"berth/specs"
	"berth/store"
)

// Runtime is what the API needs of containerd.
type Runtime interface {
	images.Runtime
	Gauges
	Version(context.Context) (string, error)
	Image(ctx context.Context, name string) (pod.Image, error)
	Import(ctx context.Context, archive io.Reader) ([]pod.Image, error)
	Pull(ctx context.Context, name string, keyring registry.Keyring, progress func(done, total int64)) error
	Exec(ctx context.Context, id string, process pod.Process) (exitCode int, err error)
}

// Parts is what the API works with.
type Parts struct {
	Store   *store.Store
	Runtime Runtime
	Logs    pod.Logs
	// Without Ports there is no port-forward, and without Access there are no kubeconfigs.
	Ports  Ports
	Access *access.Authority
	// NodeName is the name that pods have in spec.nodeName.
	NodeName string
	MaxPods  int
	Version  string
	// RuntimeClasses are the names that a pod's runtimeClassName may have.
	RuntimeClasses []string
	ServiceRange   netip.Prefix
	// Obstacles says which of the host's ports a Service would not get, given some other Services.
	Obstacles func(s *corev1.Service, others []specs.Record) []string
	// ImagesChanged is called after an import or a pull.
	ImagesChanged func()
	// ClaimsFolder has the folders of the claims that have no volume.
	ClaimsFolder string
	// Backup writes the store and the claims' data, after announcing about how much that is. It may be nil.
	Backup func(ctx context.Context, to io.Writer, announce func(size int64)) error
	// MaxStoreBytes bounds the size of all objects together, unless it is 0.
	MaxStoreBytes int64
	// Problems become the Node's conditions.
	Problems *health.Problems
}

type server struct {
	Parts
	memory *memory
	meter  meter
}

// call is one request. Its key says what the path names, as far as it does.
type call struct {
	http.ResponseWriter
	*http.Request
	key specs.Key
	// version is the one in which objects are read and sent.
	version string
	// inEventsGroup has events sent as those of events.k8s.io.
	inEventsGroup bool
	objects       *store.Store
	held          *requestMemory
}

// verbs maps a path's methods to their handlers. A handler that returns an error has sent nothing.
type verbs map[string]func(call) error

// New returns the API.
func New(parts Parts) http.Handler {
	s := &server{Parts: parts, memory: newMemory()}
	mux := http.NewServeMux()
	for _, kind := range specs.Kinds() {
		for _, version := range kind.Versions() {
			root := rootOf(schema.GroupVersion{Group: kind.Group, Version: version})
			for path, handlers := range s.routesOf(kind) {
				mux.Handle(root+path, handlers.withoutImpersonation().on(s, kind, version))
			}
		}
	}
	others := map[string]verbs{
		nodesPath:             {"GET": s.getNodes},
		nodesPath + "/{name}": {"GET": s.getNodes},
		ApplyPath:             {"POST": s.apply},
		VersionPath:           {"GET": s.version},
		DiffPath:              {"POST": s.diff},
		UsagePath:             {"GET": s.usage},
		CompletedPath:         {"GET": s.completedRevision},
		PullsPath:             {"GET": s.listPulls},
		AuthorityPath:         {"GET": s.authority},
		BackupPath:            {"GET": s.backup},
		PrunePath:             {"POST": s.pruneImages},
		ImagesPath:            {"GET": s.listImages, "DELETE": s.removeImage},
		ImportPath:            {"POST": s.importImages},
		PullPath:              {"POST": s.pullImage},
	}
	maps.Copy(others, profileRoutes())
	if s.Backup != nil {
		others[DataBackupPath] = verbs{"GET": s.backupWithData}
	}
	if s.Access != nil {
		others[KubeconfigsPath] = verbs{
			"GET":    onSocket(s.listGrants),
			"POST":   onSocket(s.grant),
			"DELETE": onSocket(s.revoke),
		}
		others[KubeconfigsPath+"/{name}"] = verbs{"DELETE": onSocket(s.revoke)}
	}
	for path, handlers := range others {
		mux.Handle(path, handlers.withoutImpersonation().on(s, nil, ""))
	}
	// "kubectl auth can-i --as" needs discovery and the reviews.
	forAnybody := s.discoveryRoutes()
	maps.Copy(forAnybody, s.computedRoutes())
	forAnybody["/"] = nil
	for path, handlers := range forAnybody {
		mux.Handle(path, handlers.on(s, nil, ""))
	}
	return mux
}

// pathsOf returns the patterns, below a kind's root, for all its objects and for one.
func pathsOf(kind *specs.Kind) (all, one string) {
	all = "/" + kind.Resource
	if !kind.NodeWide {
		all = "/namespaces/{namespace}" + all
	}
	return all, all + "/{name}"
}

// routesOf returns a kind's paths, below its root.
func (s *server) routesOf(kind *specs.Kind) map[string]verbs {
	all, one := pathsOf(kind)
	routes := map[string]verbs{"/" + kind.Resource: {"GET": s.list}, all: {"GET": s.list}, one: {"GET": s.get}}
	if !kind.Diagnostic {
		routes[all]["DELETE"] = s.deleteAll
		routes[one]["DELETE"] = s.delete
	}
	if !kind.Internal {
		routes[all]["POST"] = s.create
		routes[one]["PUT"] = s.update
		routes[one]["PATCH"] = s.update
		routes[one+"/status"] = verbs{"GET": s.get}
	}
	if kind.IsScalable() {
		routes[one+"/scale"] = verbs{"GET": s.getScale, "PUT": s.writeScale, "PATCH": s.writeScale}
	}
	if kind == specs.Pods {
		routes[one+"/log"] = verbs{"GET": s.logs}
		routes[one+"/eviction"] = verbs{"POST": refuseEviction}
		routes[one+"/exec"] = verbs{"GET": s.exec, "POST": s.exec}
		if _, ok := s.Runtime.(Attacher); ok {
			routes[one+"/attach"] = verbs{"GET": s.attach, "POST": s.attach}
		}
		routes[one+"/ephemeralcontainers"] = verbs{
			"GET": s.get, "PUT": s.writeEphemeralContainers, "PATCH": s.writeEphemeralContainers,
		}
		if s.Ports != nil {
			routes[one+"/portforward"] = verbs{"GET": s.portForward, "POST": s.portForward}
		}
	}
	return routes
}

func (v verbs) on(s *server, kind *specs.Kind, version string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		key := specs.Key{Kind: kind, Namespace: r.PathValue("namespace"), Name: r.PathValue("name")}
		held := &requestMemory{memory: s.memory}
		c := call{ResponseWriter: w, Request: r, key: key, version: version, objects: s.Store, held: held}
		defer c.held.endDecoding()
		c.awaitBody() // the server also waits for a body that no handler reads
		if err := v.serve(c); err != nil {
			status := StatusOf(err)
			send(c, int(status.Code), status)
		}
	}
}

func (v verbs) serve(c call) error {
	if handle, ok := v[c.Method]; ok {
		return handle(c)
	}
	if v == nil {
		const message = "the server could not find the requested resource"
		return failure(http.StatusNotFound, metav1.StatusReasonNotFound, message)
	}
	message := c.Method + " is not allowed on " + c.URL.Path
	return failure(http.StatusMethodNotAllowed, metav1.StatusReasonMethodNotAllowed, message)
}

// Root is the path under which a kind's group and version are served.
func Root(kind *specs.Kind) string { return rootOf(kind.GroupVersion()) }

func rootOf(gv schema.GroupVersion) string {
	if gv.Group == "" {
		return "/api/" + gv.Version
	}
	return "/apis/" + gv.String()
}

// versioned returns an object in the version of the request's path.
func (c call) versioned(obj specs.Object) specs.Object {
	if c.inEventsGroup {
		return toEventsGroup(obj.(*corev1.Event))
	}
	return specs.Convert(obj, c.version)
}

func (c call) apiVersion() string {
	if c.inEventsGroup {
		return eventsv1.SchemeGroupVersion.String()
	}
	return schema.GroupVersion{Group: c.key.Kind.Group, Version: c.version}.String()
}

func forbidden(message string) error {
	return failure(http.StatusForbidden, metav1.StatusReasonForbidden, message)
}

func failure(code int32, reason metav1.StatusReason, message string) *apierrors.StatusError {
	return &apierrors.StatusError{ErrStatus: metav1.Status{
		Status:  metav1.StatusFailure,
		Code:    code,
		Reason:  reason,
		Message: message,
	}}
}

// StatusOf puts an error in the form in which the API sends it.
func StatusOf(err error) *metav1.Status {
	known, ok := errors.AsType[*apierrors.StatusError](err)
	switch {
	case ok:
	case errors.Is(err, specs.ErrTooLarge):
		known = failure(http.StatusRequestEntityTooLarge, metav1.StatusReasonRequestEntityTooLarge, err.Error())
	case errors.Is(err, pod.ErrUnavailable):
		known = apierrors.NewServiceUnavailable(err.Error())
	default:
		known = failure(http.StatusInternalServerError, metav1.StatusReasonInternalError, err.Error())
	}
	status := known.Status()
	status.TypeMeta = coreType("Status")
	return &status
}

func (c call) param(name string) string { return c.URL.Query().Get(name) }

func (c call) flag(name string) bool {
	value := c.param(name)
	return value != "" && value != "0" && !strings.EqualFold(value, "false")
}

func (c call) warn(warnings ...string) {
	for _, warning := range warnings {
		if header, err := utilnet.NewWarningHeader(299, "-", specs.Printable(warning)); err == nil {
			c.ResponseWriter.Header().Add("Warning", header)
		}
	}
}

func (c call) notFound() error { return apierrors.NewNotFound(c.key.Kind.GroupResource(), c.key.Name) }
