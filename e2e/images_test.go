package e2e

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"berth/internal/ociimage"
)

type loopbackRegistry struct {
	*httptest.Server
	h    *host
	base v1.Image
	// While stalling is set, downloads of blobs hang, and are counted in stalled.
	stalling atomic.Bool
	stalled  atomic.Int32
}

func (h *host) startRegistry() *loopbackRegistry {
	r := h.newRegistry()
	r.Start()
	return r
}

func (h *host) newRegistry() *loopbackRegistry {
	base, err := ociimage.Base(filepath.Join(buildDir, "app"))
	h.must(err)
	r := &loopbackRegistry{h: h, base: base}
	handler := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	r.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if r.stalling.Load() && request.Method == http.MethodGet && strings.Contains(request.URL.Path, "/blobs/") {
			r.stalled.Add(1)
			<-request.Context().Done()
			return
		}
		handler.ServeHTTP(w, request)
	}))
	return r
}

func (r *loopbackRegistry) name(tag string) string { return r.Listener.Addr().String() + "/app:" + tag }

func (r *loopbackRegistry) push(tag, version string) {
	ref, err := name.NewTag(r.name(tag))
	r.h.must(err)
	image, err := ociimage.Variant(r.base, v1.Config{Env: []string{"VERSION=" + version}})
	r.h.must(err)
	r.h.must(remote.Write(ref, image, remote.WithTransport(r.Client().Transport), remote.WithAuth(&authn.Basic{Username: "me", Password: password})))
}

func TestPullPolicies(t *testing.T) {
	onHost(t, func(h *host) {
		r := h.startRegistry()
		runs := 0
		versionOf := func(tag string) string {
			runs++
			podName := fmt.Sprint("p", runs)
			h.deploy(barePod(podName, fmt.Sprintf("image: %q, %s", r.name(tag), httpProbe)))
			return strings.Fields(h.getFrom(h.pod(podName), "/"))[0]
		}
		r.push("latest", "first")
		r.push("fixed", "first")
		equal(h, "versions", []string{versionOf("latest"), versionOf("fixed")}, []string{"first", "first"})
		r.push("latest", "second")
		r.push("fixed", "second")
		equal(h, "versions after a push", []string{versionOf("latest"), versionOf("fixed")}, []string{"second", "first"})

		archive := filepath.Join(h.folder, "local.tar")
		h.must(ociimage.WriteArchive(archive, r.base, map[string]v1.Config{r.name("latest"): {Env: []string{"VERSION=local"}}}))
		h.run("gzip", archive)
		warnings := h.run("sh", "-c", `"$0" image import "$1" 2>&1`, berthPath(), archive+".gz")
		h.contains(warnings, "pod/p1 runs an older build of "+r.name("latest"), "berth delete pod p3")
		equal(h, "pods on an older build", strings.Count(warnings, "older build"), 2)
		h.contains(h.berth("status"), "pod/p1: runs an older build of "+r.name("latest"))
		equal(h, "version after an import", versionOf("latest"), "local")
		h.contains(h.berth("image", "pull", r.name("latest")), r.name("latest")+" pulled (sha256:")
		r.push("latest", "third")
		equal(h, "version after a pull and a push", versionOf("latest"), "third")

		r.Close()
		equal(h, "version with the registry down", versionOf("latest"), "third")
		h.contains(h.berth("get", "events"), "UsingLocalImage")
		h.awaitNoLeaks(runs)
	})
}

func TestFailedAndInterruptedPulls(t *testing.T) {
	onHost(t, func(h *host) {
		r := h.startRegistry()
		h.apply(barePod("p", fmt.Sprintf("image: %q, %s", r.name("late"), httpProbe)))
		h.awaitPods("late ImagePullBackOff")
		h.contains(h.refused("image", "pull", r.name("late")), "not found")
		h.contains(h.refused("image", "import", "images_test.go"), "docker save")

		r.stalling.Store(true)
		r.push("late", "late")
		eventually(h, "a pull is under way", func() bool { return r.stalled.Load() > 0 }, true)
		h.kill(h.agent)
		r.stalling.Store(false)
		h.startAgent()
		h.awaitPods("late Ready")
		h.awaitNoLeaks(1)
	})
}
