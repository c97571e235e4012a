package api_test

import (
	"bufio"
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"io"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"berth/agent/api"
	"berth/agent/metrics"
)

func TestAnObjectThatWasAcceptedCanBeEdited(t *testing.T) {
	for name, args := range map[string]string{
		"text that is long as JSON": `"` + strings.Repeat(`\n`, 700_000) + `"`,
		"as many entries as may be": strings.Repeat(`"a",`, 19_994) + `"a"`,
	} {
		t.Run(name, func(t *testing.T) {
			withServer(t, func(s *server) {
				manifest := strings.Replace(web, `"image": "a:v1"`, `"image": "a:v1", "args": [`+args+`]`, 1)
				manifest = strings.Replace(manifest, `"spec": {`, `"spec": {"replicas": 0, `, 1)
				s.want("POST", api.ApplyPath, plain, `[{"name": "a", "manifest": `+manifest+`}]`, 200, `"created"`)
				edited := strings.Replace(s.get(deployments+"/web"), `"tier":"front"`, `"tier":"front","team":"shop"`, 1)
				s.want("PUT", deployments+"/web", plain, edited, 200, `"team":"shop"`)
				s.want("PATCH", deployments+"/web", merge, `{"metadata": {"labels": {"a": "b"}}}`, 200, `"a":"b"`)
			})
		})
	}
}

func TestBodiesThatWouldTakeTooMuchAreRefused(t *testing.T) {
	withServer(t, func(s *server) {
		s.want("POST", configMaps, plain, `{"metadata": {"name": "a"}}`, 201)
		empties := `{"spec": {"containers": [` + strings.Repeat("{},", 500_000) + `{}]}}`
		s.want("POST", pods, plain, empties, 413, "keys and values")
		s.want("PATCH", configMaps+"/a", strategic, empties, 413, "keys and values")
		s.want("PATCH", configMaps+"/a", merge, strings.Repeat(`{"a":`, 33)+"1"+strings.Repeat("}", 33), 413, "32 deep")
		s.want("PUT", configMaps+"/a", plain, strings.Repeat(" ", 4<<20), 413)
		s.want("POST", pods, plain, strings.Replace(bare, `"a:v1"`, `"a:v1", "args": ["`+strings.Repeat("<", 2<<20)+`"]`, 1),
			422, "12 MiB of JSON")
		s.want("POST", api.ApplyPath, plain, "["+strings.Repeat("{},", 10_000)+"{}]", 413, "10000 objects")

		field := func(tag byte, value string) string {
			return string(append(binary.AppendUvarint([]byte{tag}, uint64(len(value))), value...))
		}
		const second = 2<<3 | 2 // the envelope's object, a pod's spec and its containers
		envelope := "k8s\x00" + field(second, field(second, strings.Repeat(field(second, ""), 100_000)))
		s.want("POST", pods, "application/vnd.kubernetes.protobuf", envelope, 413, "entries")
	})
}

func TestClientsThatDoNotReadGiveWayToOneThatDoes(t *testing.T) {
	for _, query := range []string{"", "?watch=true"} {
		t.Run("GET"+query, func(t *testing.T) {
			withServer(t, func(s *server) {
				large := `{"metadata": {"name": "a"}, "data": {"a": "` + strings.Repeat("x", 1<<20) + `"}}`
				s.want("POST", configMaps, plain, large, 201)
				began := time.Now()
				first, _ := s.open("GET", configMaps+query, "", "")
				for range 12 {
					s.open("GET", configMaps+query, "", "")
				}
				last, _ := s.open("GET", configMaps+query, "", "")
				line, err := bufio.NewReader(last).ReadString('\n')
				s.must(err)
				if waited := time.Since(began); len(line) < 1<<20 || waited > 2*time.Second {
					t.Errorf("got %d bytes after %v", len(line), waited)
				}
				synctest.Wait()
				if n, err := io.Copy(io.Discard, first); err == nil || n > 1<<20 {
					t.Errorf("the first client still got %d bytes and %v", n, err)
				}
			})
		})
	}
}

func TestProfilesAreServedOnTheSocketAlone(t *testing.T) {
	withServer(t, func(s *server) {
		s.get("/debug/pprof/", "goroutine")
		s.get("/debug/pprof/heap?debug=1", "heap profile:")
		for _, name := range []string{"", "heap", "cmdline", "profile", "symbol", "trace"} {
			request := httptest.NewRequest("GET", "/debug/pprof/"+name, nil)
			scraped, listened := httptest.NewRecorder(), httptest.NewRecorder()
			metrics.Handler(metrics.Node{Store: s.Store}).ServeHTTP(scraped, request)
			request.TLS = &tls.ConnectionState{}
			api.New(s.API).ServeHTTP(listened, request)
			if got := fmt.Sprint(scraped.Code, listened.Code); got != "404 403" {
				t.Errorf("%q at the metrics address and over TLS: got %s", name, got)
			}
		}
	})
}

func TestTheStoreHasAQuota(t *testing.T) {
	withServer(t, func(s *server) {
		parts := s.API
		parts.MaxStoreBytes = 2 << 20
		handler := api.New(parts)
		want := func(code int, method, path, name string, kib int) {
			t.Helper()
			body := fmt.Sprintf(`{"metadata": {"name": %q}, "data": {"a": %q}}`, name, strings.Repeat("x", kib<<10))
			answer := httptest.NewRecorder()
			handler.ServeHTTP(answer, httptest.NewRequest(method, configMaps+path, strings.NewReader(body)))
			if answer.Code != code || code == 403 && !strings.Contains(answer.Body.String(), "more than 2 MiB") {
				t.Fatalf("%s %s of %d KiB: got %d, want %d: %.200s", method, name, kib, answer.Code, code, answer.Body)
			}
		}
		want(201, "POST", "", "a", 1000)
		want(201, "POST", "", "b", 700)
		want(201, "POST", "", "c", 300)
		want(403, "POST", "", "d", 100)
		want(200, "PUT", "/c", "c", 500)
		want(403, "PUT", "/c", "c", 700)
		s.want("DELETE", configMaps+"/a", "", "", 200)
		want(201, "POST", "", "d", 800)
	})
}
