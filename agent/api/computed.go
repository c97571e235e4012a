package api

import (
	"io"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// computedResource is computed for each request, so it is not in the table of kinds.
type computedResource struct {
	metav1.APIResource
	in schema.GroupVersion
	// It has one of these. read serves both get and list.
	create, read func(call) error
}

func (s *server) computedResources() []computedResource {
	return append(slices.Concat(reviewResources(), s.metricsResources()), s.eventsResource())
}

func (s *server) computedGroupVersions() (all []schema.GroupVersion) {
	for _, resource := range s.computedResources() {
		all = append(all, resource.in)
	}
	return slices.Compact(all)
}

// computedRoutes returns the paths of those resources, of their discovery, and of the health checks.
func (s *server) computedRoutes() map[string]verbs {
	routes := map[string]verbs{"/healthz": {"GET": alive}, "/livez": {"GET": alive}, "/readyz": {"GET": alive}}
	for _, gv := range s.computedGroupVersions() {
		routes[rootOf(gv)] = document(func() metav1.APIResourceList { return s.computedIn(gv) })
	}
	for _, resource := range s.computedResources() {
		all := rootOf(resource.in) + "/" + resource.Name
		if resource.create != nil {
			routes[all] = verbs{"POST": resource.create}
			continue
		}
		read := verbs{"GET": resource.read}.withoutImpersonation()
		routes[all] = read
		if resource.Namespaced {
			all = rootOf(resource.in) + "/namespaces/{namespace}/" + resource.Name
			routes[all] = read
		}
		routes[all+"/{name}"] = read
	}
	return routes
}

func (s *server) computedIn(gv schema.GroupVersion) metav1.APIResourceList {
	list := metav1.APIResourceList{TypeMeta: coreType("APIResourceList"), GroupVersion: gv.String()}
	for _, resource := range s.computedResources() {
		if resource.in == gv {
			list.APIResources = append(list.APIResources, resource.APIResource)
		}
	}
	return list
}

// alive speaks for the API alone, as in Kubernetes. The Node's conditions have the rest.
func alive(c call) error {
	c.ResponseWriter.Header().Set("Content-Type", "text/plain; charset=utf-8")
	_, _ = io.WriteString(c.ResponseWriter, "ok")
	return nil
}
