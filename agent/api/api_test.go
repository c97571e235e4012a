package api_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/agent/agenttest"
	"berth/agent/api"
	"berth/agent/pod"
	"berth/specs"
)

const (
	deployments = "/apis/apps/v1/namespaces/default/deployments"
	pods        = "/api/v1/namespaces/default/pods"
	web         = `{"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web", "labels": {"tier": "front"}},
		"spec": {"selector": {"matchLabels": {"app": "web"}}, "template": {"metadata": {"labels": {"app": "web"}},
		"spec": {"containers": [{"name": "a", "image": "a:v1"}, {"name": "b", "image": "b:v1"}]}}}}`
	bare = `{"metadata": {"name": "p"}, "spec": {"containers": [{"name": "a", "image": "a:v1"}]}}`

	plain, merge, strategic = "application/json", "application/merge-patch+json", "application/strategic-merge-patch+json"
)

type server struct {
	*agenttest.Node
	t      *testing.T
	client http.Client
	accept string
	pipe   *agenttest.Pipe
}

func withServer(t *testing.T, test func(*server)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := &server{Node: agenttest.NewNode(t.TempDir()), t: t, pipe: agenttest.NewPipe()}
		s.client.Transport = &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return s.pipe.Dial(ctx) }}
		s.must(s.Start(s.pipe))
		defer func() { s.must(s.Stop()) }()
		test(s)
	})
}

func (s *server) restart() {
	s.must(s.Stop())
	s.client.CloseIdleConnections()
	s.pipe = agenttest.NewPipe()
	s.must(s.Start(s.pipe))
}

func (s *server) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *server) open(method, path, contentType, body string) (io.Reader, *http.Response) {
	s.t.Helper()
	request, err := http.NewRequestWithContext(s.t.Context(), method, "http://berth"+path, strings.NewReader(body))
	s.must(err)
	request.Header.Set("Content-Type", contentType)
	request.Header.Set("Accept", s.accept)
	response, err := s.client.Do(request)
	s.must(err)
	s.t.Cleanup(func() { _ = response.Body.Close() })
	return response.Body, response
}

// want makes a request, and checks its code and that each part is in its warnings or its body.
func (s *server) want(method, path, contentType, body string, code int, parts ...string) string {
	s.t.Helper()
	reader, response := s.open(method, path, contentType, body)
	answer, err := io.ReadAll(reader)
	s.must(err)
	synctest.Wait()
	if response.StatusCode != code {
		s.t.Fatalf("%s %s: got %d, want %d: %s", method, path, response.StatusCode, code, answer)
	}
	if code >= 400 {
		parts = append(parts, `"kind":"Status"`, fmt.Sprintf(`"code":%d`, code))
	}
	for _, part := range parts {
		if all := fmt.Sprint(response.Header["Warning"], string(answer)); !strings.Contains(all, part) {
			s.t.Fatalf("%s %s: no %s in %s", method, path, part, all)
		}
	}
	return string(answer)
}

func (s *server) get(path string, parts ...string) string {
	s.t.Helper()
	return s.want("GET", path, "", "", 200, parts...)
}

func versionIn(t *testing.T, answer string) string {
	t.Helper()
	var obj metav1.PartialObjectMetadata
	if err := json.Unmarshal([]byte(answer), &obj); err != nil {
		t.Fatal(err)
	}
	return obj.ResourceVersion
}

func TestCreateReplaceAndDelete(t *testing.T) {
	withServer(t, func(s *server) {
		s.want("POST", deployments+"?dryRun=All", plain, web, 201, `"replicas":1`)
		s.want("GET", deployments+"/web", "", "", 404, `deployments.apps \"web\" not found`)
		stale := s.want("POST", deployments, plain, web, 201, `"generation":1`, `"maxSurge":"25%"`)
		s.want("POST", deployments, plain, web, 409, `"reason":"AlreadyExists"`)
		s.want("PUT", deployments+"/web", plain, stale, 409, `"reason":"Conflict"`)
		s.want("PUT", deployments+"/other", plain, web, 400)

		current := s.get(deployments+"/web", `"availableReplicas":1`)
		forged := strings.Replace(current, `"availableReplicas":1`, `"availableReplicas":9`, 1)
		if after := s.want("PUT", deployments+"/web", plain, forged, 200); after != current {
			t.Errorf("a write of the status alone changed the object:\n%s", after)
		}

		s.want("DELETE", deployments+"/web", plain, `{"preconditions": {"uid": "other"}}`, 409)
		s.want("DELETE", deployments+"/web", plain, `{"dryRun": ["All"]}`, 200)
		s.want("DELETE", deployments+"/web?propagationPolicy=Sideways", "", "", 400)
		s.want("DELETE", deployments+"/web?propagationPolicy=Orphan", "", "", 200, `"status":"Success"`)
		s.get(pods, `"name":"web-`)
		s.want("DELETE", "/apis/apps/v1/namespaces/default/replicasets?labelSelector=app", "", "", 200, `"kind":"ReplicaSetList"`)
		s.get(pods, `"items":[]`)
	})
}

func TestPatches(t *testing.T) {
	withServer(t, func(s *server) {
		s.want("POST", deployments, plain, web, 201)
		one := deployments + "/web"
		containers := `{"spec": {"template": {"spec": {"containers": [{"name": "b", "image": "b:v2"}]}}}}`
		s.want("PATCH", one, strategic, containers, 200, `"a:v1"`, `"b:v2"`, `"generation":2`)
		if answer := s.want("PATCH", one, merge, containers, 200); strings.Contains(answer, "a:v1") {
			t.Errorf("a merge patch kept part of a list: %s", answer)
		}
		s.want("PATCH", one, "application/json-patch+json", `[{"op": "replace", "path": "/spec/replicas", "value": 2}]`, 200, `"generation":4`)
		s.want("PATCH", one, merge, `{"metadata": {"labels": {"a": "b"}}}`, 200, `"generation":4`)
		s.want("PATCH", one, merge, `{"metadata": {"annotations": {"a": "b"}}}`, 200, `"generation":5`)
		s.want("PATCH", one+"/scale", merge, `{"spec": {"replicas": 0}}`, 200, `"kind":"Scale"`, `"selector":"app=web"`)
		s.want("PUT", one+"/scale", plain, `{"metadata": {"resourceVersion": "1"}, "spec": {"replicas": 3}}`, 409)
		s.want("PUT", one+"/scale", plain, `{"spec": {"replicas": -3}}`, 422, `"field":"spec.replicas"`)
		s.want("PATCH", one, merge, `{"spec": {"selector": {"matchLabels": {"x": "y"}}, "template": {"metadata": {"labels": {"x": "y"}}}}}`, 422, "immutable")
		s.want("PATCH", one, merge, `{"metadata": {"resourceVersion": "1"}}`, 409)
		s.want("PATCH", one, merge, `{`, 422)
		s.want("PATCH", one, "application/xml", web, 415)
		s.get(one+"/scale", `"spec":{}`)
	})
}

func TestBadRequestsGetAStatus(t *testing.T) {
	withServer(t, func(s *server) {
		misspelt := strings.Replace(web, `"spec": {`, `"spec": {"replcas": 2, `, 1)
		s.want("POST", deployments, plain, misspelt, 400, "spec.replcas")
		s.want("POST", deployments+"?fieldValidation=Warn&dryRun=All", plain, misspelt, 201, `299 - "unknown field \"spec.replcas\""`)
		s.want("POST", pods, plain, strings.Replace(bare, `"spec": {`, `"spec": {"securityContext": {"seLinuxOptions": {"user": "u"}}, `, 1), 201, `299 - "spec.securityContext.seLinuxOptions is ignored`)
		s.want("POST", pods, plain, web, 400)
		s.want("POST", pods, plain, ``, 400)
		s.want("POST", pods, plain, `null`, 422)
		s.want("POST", pods, "application/xml", bare, 415)
		s.want("POST", pods, "application/vnd.kubernetes.protobuf", bare, 400, "not the protobuf")
		s.want("POST", pods, plain, strings.Repeat(" ", specs.MaxObjectBytes+1), 413)
		s.want("POST", pods+"?dryRun=true", plain, bare, 400)
		s.want("PATCH", pods+"/p", merge, `{"spec": {"hostname": "h"}}`, 422, "only the images")
		s.want("POST", "/api/v1/namespaces/default/events", plain, `{}`, 405)
		s.want("POST", pods+"/p/eviction", plain, `{}`, 403, "no other node")
		s.get("/api/v1", `"name":"pods/eviction"`, `"group":"policy","version":"v1","kind":"Eviction"`)
		s.want("GET", "/apis/policy/v1/evictions", "", "", 404)
		s.want("GET", pods+"?labelSelector=a+in", "", "", 400)
		s.want("GET", pods+"?fieldSelector=spec.color=red", "", "", 400, "spec.color")
		s.want("GET", pods+"?watch=1&resourceVersion=x", "", "", 400)
		s.want("POST", api.ApplyPath, plain, `{}`, 400)
		s.want("POST", api.PullPath+"?name=UPPER", "", "", 400)
	})
}

func TestOwnersFromAnotherClusterAreDropped(t *testing.T) {
	withServer(t, func(s *server) {
		owned := strings.Replace(bare, `"name": "p"`, `"generateName": "p-", "ownerReferences":
			[{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "far", "uid": "1", "controller": true}]`, 1)
		s.want("POST", pods, plain, owned, 201, "the reference is dropped")
		s.get(pods+"?fieldSelector=status.phase=Running", `"name":"p-`)
	})
}

func TestTables(t *testing.T) {
	withServer(t, func(s *server) {
		s.want("POST", deployments, plain, web, 201)
		s.accept = "application/json;as=Table;v=v1;g=meta.k8s.io,application/json"
		s.get("/apis/apps/v1/deployments", `"kind":"Table"`, `"cells":["web","1/1","1","1","0s","a,b","a:v1,b:v1","app=web"]`, `"kind":"PartialObjectMetadata"`)
		s.get(deployments+"/web?includeObject=Object", `"kind":"Table"`, `"kind":"Deployment"`)
	})
}

func TestWatch(t *testing.T) {
	withServer(t, func(s *server) {
		s.want("POST", deployments, plain, web, 201)
		version := versionIn(t, s.get(deployments))
		for _, patch := range []string{`{"a": "b"}`, `{"tier": "back"}`, `{"tier": "front"}`} {
			s.want("PATCH", deployments+"/web", merge, `{"metadata": {"labels": `+patch+`}}`, 200)
		}
		types := func(query string) (seen string) {
			body, _ := s.open("GET", deployments+"?watch=true&timeoutSeconds=1&labelSelector=tier=front&"+query, "", "")
			for lines := bufio.NewScanner(body); lines.Scan(); {
				var event api.WatchEvent[struct{ Code int }]
				s.must(json.Unmarshal(lines.Bytes(), &event))
				seen += fmt.Sprintf("%s/%d ", event.Type, event.Object.Code)
			}
			return seen
		}
		for query, want := range map[string]string{
			"resourceVersion=" + version: "MODIFIED/0 DELETED/0 ADDED/0 ",
			"":                           "ADDED/0 ",
			"sendInitialEvents=false":    "",
			"sendInitialEvents=true&allowWatchBookmarks=true&resourceVersion=" + version: "ADDED/0 BOOKMARK/0 BOOKMARK/0 ",
			"resourceVersion=999999999": "ERROR/410 ",
		} {
			if got := types(query); got != want {
				t.Errorf("%q: got %q, want %q", query, got, want)
			}
		}
	})
}

func TestAWatcherThatDoesNotReadHoldsUpNobody(t *testing.T) {
	withServer(t, func(s *server) {
		body, _ := s.open("GET", pods+"?watch=true", "", "")
		s.want("POST", deployments, plain, strings.Replace(web, `"spec": {`, `"spec": {"replicas": 200, `, 1), 201)
		s.get(deployments+"/web", `"availableReplicas":200`)
		s.want("DELETE", deployments+"/web", "", "", 200)
		if rest, _ := io.ReadAll(body); !strings.Contains(string(rest), `"reason":"Expired"`) {
			t.Error("the watcher was not told that it has fallen behind")
		}
	})
}

func TestLogs(t *testing.T) {
	withServer(t, func(s *server) {
		s.want("POST", pods, plain, bare, 201)
		s.want("GET", pods+"/p/log?previous=true", "", "", 400, "previous terminated container")
		s.want("GET", pods+"/p/log?container=z", "", "", 400, "choose one of: a")
		s.want("GET", pods+"/p/log?sinceSeconds=0", "", "", 400, "greater than 0")
		s.want("GET", pods+"/p/log?sinceTime=noon", "", "", 400, "a time such as")
		s.want("GET", pods+"/p/log?sinceSeconds=1&sinceTime=2000-01-01T00:00:00Z", "", "", 400, "at most one")

		record, _ := s.Store.Get(specs.Key{Kind: specs.Pods, Namespace: "default", Name: "p"})
		id := pod.IDOf(record.Object.(*corev1.Pod).Status.ContainerStatuses[0].ContainerID)
		long := strings.Repeat("x", 100_000) + "\n"
		for _, test := range []struct{ log, query, want string }{
			{"a\nb\nc\n", "tailLines=2", "b\nc\n"},
			{"a\nb\nc", "tailLines=2", "b\nc"},
			{"a\n\n\n", "tailLines=2", "\n\n"},
			{"a\nb\n", "tailLines=0", ""},
			{"a\nb\n", "tailLines=9", "a\nb\n"},
			{"", "tailLines=1", ""},
			{"a\n" + long + long, "tailLines=2", long + long},
			{"no time\n", "timestamps=true&sinceSeconds=60", "no time\n"},
			{"no time\n", "sinceTime=2999-01-01T00:00:00Z", ""},
			{"abc\n", "limitBytes=2&follow=true", "ab"},
		} {
			s.must(os.WriteFile(s.Logs().Path(id), []byte(test.log), 0o600))
			if got := s.get(pods + "/p/log?" + test.query); got != test.want {
				t.Errorf("%.20q with %s: got %.20q, want %.20q", test.log, test.query, got, test.want)
			}
		}

		body, _ := s.open("GET", pods+"/p/log?follow=true", "", "")
		s.must(os.WriteFile(s.Logs().Path(id), []byte("abc\nlast\n"), 0o600))
		s.Runtime.Change(id, func(c *agenttest.Container) { c.Exit(1) })
		if got, _ := io.ReadAll(body); string(got) != "abc\nlast\n" {
			t.Errorf("followed %q", got)
		}
		s.get(pods+"/p/log?previous=true", "last")
	})
}

func TestACloneSetIsServedInBothVersions(t *testing.T) {
	withServer(t, func(s *server) {
		const alpha, beta = "/apis/apps.kruise.io/v1alpha1/namespaces/default/clonesets", "/apis/apps.kruise.io/v1beta1/namespaces/default/clonesets"
		set := strings.NewReplacer("apps/v1", "apps.kruise.io/v1alpha1", "Deployment", "CloneSet").Replace(web)
		s.want("POST", beta, plain, set, 400, "must be apps.kruise.io/v1beta1, as in the URL")
		s.want("POST", alpha, plain, set, 201, `"updateStrategy":{"type":"ReCreate","partition":0`)
		s.want("PATCH", alpha+"/web", merge, `{"spec": {"updateStrategy": {"partition": 2}}}`, 200, `"type":"ReCreate","partition":2`)
		s.want("GET", beta+"/web", "", "", 200, `"rollingUpdate":{"podUpdatePolicy":"ReCreate","partition":2`, `"generation":2`)
		s.want("PATCH", beta+"/web", merge, `{"spec": {"updateStrategy": {"partition": 3}}}`, 422, "it goes under updateStrategy.rollingUpdate")
		s.want("PATCH", alpha+"/web/scale", merge, `{"spec": {"replicas": 2}}`, 200, `"selector":"app=web"`)
		s.want("GET", alpha, "", "", 200, `"kind":"CloneSetList","apiVersion":"apps.kruise.io/v1alpha1"`, `"type":"ReCreate","partition":2`)
		s.want("GET", alpha+"?watch=1&timeoutSeconds=1", "", "", 200, `"type":"ReCreate","partition":2`)
		s.want("POST", "/apis/apps/v1/namespaces/default/controllerrevisions", plain, "{}", 405)
	})
}
