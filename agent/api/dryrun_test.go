package api_test

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"berth/agent/access"
	"berth/agent/agenttest"
	"berth/agent/api"
	"berth/agent/pod"
	"berth/specs"
	"berth/store"
)

// ownPaths finds the paths under /berth/v1 in the source, so that a new one cannot be left out.
func ownPaths(t *testing.T) (paths []string) {
	names, _ := filepath.Glob("*.go")
	var source []byte
	names = slices.DeleteFunc(names, func(name string) bool { return strings.HasSuffix(name, "_test.go") })
	for _, name := range names {
		text, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		source = append(source, text...)
	}
	for _, root := range regexp.MustCompile(`(\w+) += "(/berth/v1/[^"]+)"`).FindAllSubmatch(source, -1) {
		paths = append(paths, string(root[2]))
		for _, below := range regexp.MustCompile(string(root[1])+` ?\+ ?"(/[^"]+)"`).FindAllSubmatch(source, -1) {
			paths = append(paths, string(root[2])+string(below[1]))
		}
	}
	return paths
}

// newWritable returns an API with something for each write to change, and a function that describes all of that.
func newWritable(t *testing.T) (handler http.Handler, state func() string) {
	must := (&server{t: t}).must
	objects, err := store.Open(filepath.Join(t.TempDir(), "berth.db"), store.Boot{})
	must(err)
	t.Cleanup(func() { must(objects.Close()) })
	authority, err := access.Open(objects)
	must(err)
	listener, err := authority.Listen("127.0.0.1:0")
	must(err)
	must(listener.Close())
	_, err = authority.Issue("old")
	must(err)
	runtime := agenttest.NewRuntime()
	runtime.Do(func(w *agenttest.World) {
		w.Images["docker.io/library/old:latest"] = pod.Image{Name: "docker.io/library/old:latest", Pulled: true}
	})
	handler = api.New(api.Parts{
		Store: objects, Runtime: runtime, Access: authority, ImagesChanged: func() {},
		Backup: func(context.Context, io.Writer, func(int64)) error { return nil },
	})
	return handler, func() string {
		images, err := runtime.Images(t.Context())
		must(err)
		_, version := objects.List(specs.ConfigMaps, "")
		return fmt.Sprint(images, authority.Grants(), version)
	}
}

func TestNoRouteIgnoresDryRun(t *testing.T) {
	type write struct {
		query, body string
		dryRunCode  int
	}
	manifests := `[{"name": "c.json", "manifest": {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}}}]`
	writes := map[string]write{
		"POST " + api.ApplyPath:                     {"", manifests, 200},
		"POST " + api.ImportPath:                    {"", "localhost/new:v1", 400},
		"POST " + api.PullPath:                      {"name=new", "", 400},
		"POST " + api.PrunePath:                     {"", "", 200},
		"DELETE " + api.ImagesPath:                  {"name=old", "", 200},
		"POST " + api.KubeconfigsPath:               {"name=new", "", 400},
		"DELETE " + api.KubeconfigsPath:             {"", "", 400},
		"DELETE " + api.KubeconfigsPath + "/{name}": {"", "", 400},
	}
	send := func(handler http.Handler, route, query, body string) int {
		method, path, _ := strings.Cut(strings.ReplaceAll(route, "{name}", "old"), " ")
		request := httptest.NewRequestWithContext(t.Context(), method, path+"?"+query, strings.NewReader(body))
		request.Header.Set("Content-Type", plain)
		answer := httptest.NewRecorder()
		handler.ServeHTTP(answer, request)
		return answer.Code
	}

	handler, _ := newWritable(t)
	var routes []string
	for _, path := range ownPaths(t) {
		for _, method := range []string{"POST", "PUT", "PATCH", "DELETE"} {
			route := method + " " + path
			if route != "POST "+api.DiffPath && send(handler, route, "", "") != http.StatusMethodNotAllowed {
				routes = append(routes, route)
			}
		}
	}
	slices.Sort(routes)
	if !slices.Equal(routes, slices.Sorted(maps.Keys(writes))) {
		t.Fatalf("the table does not match the routes that write: %q", routes)
	}

	for route, w := range writes {
		handler, state := newWritable(t)
		before := state()
		dryRuns := []write{
			{"dryRun=All", w.body, w.dryRunCode}, {"dryRun=true", w.body, 400}, {"dryRun=&dryRun=All", w.body, 400},
		}
		if strings.HasPrefix(route, "DELETE") {
			dryRuns = append(dryRuns, write{"", `{"dryRun": ["All"]}`, w.dryRunCode})
		}
		for _, dry := range dryRuns {
			code := send(handler, route, w.query+"&"+dry.query, dry.body)
			if code != dry.dryRunCode || state() != before {
				t.Errorf("%s with %+v gave %d, and changed something: %t", route, dry, code, state() != before)
			}
		}
		if code := send(handler, route, w.query, w.body); code >= 300 || state() == before {
			t.Errorf("%s changes nothing even without dryRun; it gave %d", route, code)
		}
	}
}
