package e2e

import (
	"bytes"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

const password = "pa:ss wörd"

func (h *host) write(name, text string) string {
	h.Helper()
	path := filepath.Join(h.folder, name)
	h.must(os.MkdirAll(filepath.Dir(path), 0o755))
	h.must(os.WriteFile(path, []byte(text), 0o644))
	return path
}

func TestAPrivateRegistry(t *testing.T) {
	onBareHost(t, func(h *host) {
		r := h.newRegistry()
		open := r.Config.Handler
		r.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			if user, given, _ := request.BasicAuth(); user != "me" || given != password {
				w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
				w.WriteHeader(http.StatusUnauthorized)
				return
			}
			open.ServeHTTP(w, request)
		})
		r.StartTLS()
		address := r.Listener.Addr().String()
		for _, tag := range []string{"secret", "node", "mirrored"} {
			r.push(tag, tag)
		}
		login := func(password string) string {
			return fmt.Sprintf(`{"auths": {"https://%s/v1/": {"auth": %q}}}`, address, base64.StdEncoding.EncodeToString([]byte("me:"+password)))
		}
		secret := func(name, password string) string {
			return fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {name: %s}, type: kubernetes.io/dockerconfigjson, stringData: {.dockerconfigjson: %q}}", name, login(password))
		}
		h.startContainerd()
		h.startAgent("--hosts-dir", filepath.Join(h.folder, "hosts"), "--docker-config", filepath.Join(h.folder, "docker.json"))
		h.importImages()

		h.apply(secret("stale", "old"), barePod("secret", fmt.Sprintf("image: %q", r.name("secret")), "imagePullSecrets: [{name: stale}, {name: login}]"))
		h.awaitPods("secret ImagePullBackOff")
		h.contains(h.berth("get", "events"), "401 Unauthorized")
		h.apply(secret("login", password))
		h.awaitPods("secret Ready")

		h.contains(h.refused("image", "pull", r.name("node")), "authorization failed")
		h.write("docker.json", login(password))
		h.berth("image", "pull", r.name("node"))

		// The registry's own name leads to a port where nothing listens.
		mirror := fmt.Sprintf("server = \"https://127.0.0.1:1\"\n[host.%q]\n", r.URL)
		h.write("hosts/registry.test/hosts.toml", mirror)
		h.contains(h.refused("image", "pull", "registry.test/app:mirrored"), "certificate")
		authority := h.write("ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: r.Certificate().Raw})))
		h.write("hosts/registry.test/hosts.toml", mirror+fmt.Sprintf("ca = %q\n", authority))
		h.berth("image", "pull", "registry.test/app:mirrored")

		h.run("cp", authority, filepath.Join(h.folder, "hosts/registry.test"))
		h.write("hosts/registry.test/hosts.toml", "\ufeff"+strings.ReplaceAll(mirror+"ca = \"ca.pem\"\n", "\n", "\r\n"))
		h.berth("image", "pull", "registry.test/app:mirrored")

		h.write("hosts/registry.test/hosts.toml", mirror+"capabilities = [\"pul\"]\n")
		h.contains(h.refused("image", "pull", "registry.test/app:mirrored"), "registry.test/hosts.toml: unknown capability pul")
		h.awaitNoLeaks(1)
	})
}

func TestAStalledPullTimesOutAndTheNextResumes(t *testing.T) {
	onBareHost(t, func(h *host) {
		const sentFirst = 1 << 20
		r := h.newRegistry()
		whole := r.Config.Handler
		var resumedAt atomic.Int64
		r.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			if request.Method != http.MethodGet || !strings.Contains(request.URL.Path, "/blobs/") {
				whole.ServeHTTP(w, request)
				return
			}
			blob := httptest.NewRecorder()
			whole.ServeHTTP(blob, httptest.NewRequest(http.MethodGet, request.URL.Path, nil))
			var from int64
			_, _ = fmt.Sscanf(request.Header.Get("Range"), "bytes=%d-", &from)
			if from == 0 && blob.Body.Len() > sentFirst {
				w.Header().Set("Content-Length", fmt.Sprint(blob.Body.Len()))
				_, _ = w.Write(blob.Body.Bytes()[:sentFirst])
				<-request.Context().Done()
				return
			}
			resumedAt.CompareAndSwap(0, from)
			http.ServeContent(w, request, "", time.Time{}, bytes.NewReader(blob.Body.Bytes()))
		})
		r.Start()
		r.push("v1", "v1")
		h.startContainerd()
		h.startAgent("--pull-timeout", "3s")
		eventually(h, "the agent reaches containerd", func() bool { _, err := try("", berthPath(), "image", "ls"); return err == nil }, true)
		h.contains(h.refused("image", "pull", r.name("v1")), "it has sent nothing for 3s")

		h.kill(h.agent)
		h.startAgent()
		h.deploy(barePod("p", fmt.Sprintf("image: %q", r.name("v1"))))
		equal(h, "the byte at which the pull went on", resumedAt.Load(), sentFirst)
		h.awaitNoLeaks(1)
	})
}

func TestARateLimitFallsBackToTheImageOnDisk(t *testing.T) {
	onBareHost(t, func(h *host) {
		r := h.newRegistry()
		open := r.Config.Handler
		var limited atomic.Bool
		r.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			if limited.Load() {
				w.WriteHeader(http.StatusTooManyRequests)
				return
			}
			open.ServeHTTP(w, request)
		})
		r.Start()
		r.push("latest", "v1")
		h.startContainerd()
		h.startAgent("--docker-config", h.write("docker.json", ""))
		h.deploy(barePod("pulled", fmt.Sprintf("image: %q", r.name("latest"))))
		limited.Store(true)
		h.deploy(barePod("limited", fmt.Sprintf("image: %q", r.name("latest"))))
		h.contains(h.berth("get", "events"), "UsingLocalImage", "429 Too Many Requests")
	})
}

func TestAPullFetchesFewLayersAtOnce(t *testing.T) {
	onBareHost(t, func(h *host) {
		r := h.newRegistry()
		open := r.Config.Handler
		var mu sync.Mutex
		var now, most int
		r.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			if request.Method == http.MethodGet && strings.Contains(request.URL.Path, "/blobs/") {
				mu.Lock()
				now++
				most = max(most, now)
				mu.Unlock()
				time.Sleep(200 * time.Millisecond)
				mu.Lock()
				now--
				mu.Unlock()
			}
			open.ServeHTTP(w, request)
		})
		r.Start()
		for range 8 {
			layer, err := random.Layer(100, types.DockerLayer)
			h.must(err)
			r.base, err = mutate.AppendLayers(r.base, layer)
			h.must(err)
		}
		r.push("v1", "v1")
		h.startContainerd()
		h.startAgent()
		h.deploy(barePod("p", fmt.Sprintf("image: %q", r.name("v1"))))
		mu.Lock()
		defer mu.Unlock()
		if most > 3 {
			h.Errorf("%d layers were fetched at once, want at most 3", most)
		}
	})
}
