package api

import (
	"maps"
	"net/http"
	"runtime"
	"slices"
	"strings"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"

	"berth/agent/internal/openapi"
	"berth/specs"
)

// kubernetesMinor is the release of Kubernetes whose rules berth follows.
const kubernetesMinor = "34"

// kubernetesVersion is what clients compare with their own.
const kubernetesVersion = "v1." + kubernetesMinor + ".0+berth"

// groupVersions lists what the table of kinds has, a group's preferred version first.
func groupVersions() (all []schema.GroupVersion) {
	for _, kind := range specs.Kinds() {
		for _, version := range kind.Versions() {
			if gv := (schema.GroupVersion{Group: kind.Group, Version: version}); !slices.Contains(all, gv) {
				all = append(all, gv)
			}
		}
	}
	return all
}

func kindsIn(gv schema.GroupVersion) []*specs.Kind {
	return slices.DeleteFunc(specs.Kinds(), func(k *specs.Kind) bool {
		return k.Group != gv.Group || !slices.Contains(k.Versions(), gv.Version)
	})
}

// document serves what build returns. It is built for each request, so that an idle agent holds none of it.
func document[T any](build func() T) verbs {
	return verbs{"GET": func(c call) error {
		send(c, http.StatusOK, build())
		return nil
	}}
}

func coreType(kind string) metav1.TypeMeta { return metav1.TypeMeta{APIVersion: "v1", Kind: kind} }

// discoveryRoutes returns the paths from which a client learns what is served.
func (s *server) discoveryRoutes() map[string]verbs {
	routes := map[string]verbs{
		"/version": document(func() version.Info {
			return version.Info{
				Major: "1", Minor: kubernetesMinor, GitVersion: kubernetesVersion,
				GoVersion: runtime.Version(), Compiler: runtime.Compiler, Platform: runtime.GOOS + "/" + runtime.GOARCH,
			}
		}),
		"/api": document(func() metav1.APIVersions {
			return metav1.APIVersions{TypeMeta: coreType("APIVersions"), Versions: []string{"v1"}}
		}),
		"/apis": document(func() metav1.APIGroupList {
			return metav1.APIGroupList{TypeMeta: coreType("APIGroupList"), Groups: s.groups()}
		}),
		"/openapi/v2": {"GET": openAPIV2}, openAPIPath: document(openAPIIndex),
	}
	routes["/version/{$}"] = routes["/version"]
	for i, group := range s.groups() {
		routes["/apis/"+group.Name] = document(func() metav1.APIGroup { return s.groups()[i] })
	}
	for _, gv := range groupVersions() {
		routes[rootOf(gv)] = document(func() metav1.APIResourceList { return s.resourcesIn(gv) })
		routes[openAPIPath+rootOf(gv)] = document(func() openapi.Document { return s.openAPIOf(gv) })
	}
	return routes
}

func (s *server) groups() (all []metav1.APIGroup) {
	for _, gv := range append(groupVersions(), s.computedGroupVersions()...) {
		version := metav1.GroupVersionForDiscovery{GroupVersion: gv.String(), Version: gv.Version}
		if i := slices.IndexFunc(all, func(g metav1.APIGroup) bool { return g.Name == gv.Group }); i >= 0 {
			all[i].Versions = append(all[i].Versions, version)
		} else if gv.Group != "" {
			all = append(all, metav1.APIGroup{
				TypeMeta:         coreType("APIGroup"),
				Name:             gv.Group,
				PreferredVersion: version,
				Versions:         []metav1.GroupVersionForDiscovery{version},
			})
		}
	}
	return all
}

// The verbs that a method stands for on all objects of a kind, and on one.
var (
	verbsOnAll = map[string][]string{"GET": {"list", "watch"}, "POST": {"create"}, "DELETE": {"deletecollection"}}
	verbsOnOne = map[string][]string{
		"GET":    {"get"},
		"POST":   {"create"},
		"PUT":    {"update"},
		"PATCH":  {"patch"},
		"DELETE": {"delete"},
	}
)

func (v verbs) names(byMethod map[string][]string) (names []string) {
	for _, method := range slices.Sorted(maps.Keys(v)) {
		names = append(names, byMethod[method]...)
	}
	return names
}

// resourcesIn reads the routes, so it says no more and no less than is served.
func (s *server) resourcesIn(gv schema.GroupVersion) metav1.APIResourceList {
	list := metav1.APIResourceList{TypeMeta: coreType("APIResourceList"), GroupVersion: gv.String()}
	if gv.Group == "" {
		list.APIResources = append(list.APIResources, nodeResource)
	}
	for _, kind := range kindsIn(gv) {
		routes := s.routesOf(kind)
		all, one := pathsOf(kind)
		resource := metav1.APIResource{
			Name:         kind.Resource,
			SingularName: kind.Singular(),
			ShortNames:   strings.Fields(kind.ShortName),
			Kind:         kind.Kind,
			Namespaced:   !kind.NodeWide,
			Verbs:        append(routes[all].names(verbsOnAll), routes[one].names(verbsOnOne)...),
		}
		if kind.InAll {
			resource.Categories = []string{"all"}
		}
		list.APIResources = append(list.APIResources, resource)
		for _, path := range slices.Sorted(maps.Keys(routes)) {
			name, below := strings.CutPrefix(path, one+"/")
			if !below {
				continue
			}
			sub := metav1.APIResource{
				Name:       kind.Resource + "/" + name,
				Kind:       kind.Kind,
				Namespaced: !kind.NodeWide,
				Verbs:      routes[path].names(verbsOnOne),
			}
			switch name {
			case "scale":
				sub.Group, sub.Version, sub.Kind = autoscalingv1.GroupName, "v1", "Scale"
			case "eviction":
				sub.Group, sub.Version, sub.Kind = policyv1.GroupName, "v1", "Eviction"
			}
			list.APIResources = append(list.APIResources, sub)
		}
	}
	return list
}
