package api_test

import (
	"bufio"
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"io"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"berth/agent/api"
	"berth/agent/metrics"
	"berth/specs"
	"berth/store"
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

func configMapOfSize(name string, bytes int) string {
	return fmt.Sprintf(`{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":%q},"data":{"a":%q}}`, name, strings.Repeat("x", bytes))
}

func TestASlowReaderHoldsUpNoOtherWrite(t *testing.T) {
	withServer(t, func(s *server) {
		s.want("POST", configMaps, plain, configMapOfSize("tiny", 1), 201)
		var documents []string
		for i := range 13 {
			documents = append(documents, configMapOfSize(fmt.Sprint("c", i), 1_000_000))
		}
		body, _ := s.open("POST", api.DiffPath, plain, strings.Join(documents, "\n---\n"))
		var clients sync.WaitGroup
		clients.Go(func() {
			for err := error(nil); err == nil; time.Sleep(500 * time.Millisecond) {
				_, err = io.CopyN(io.Discard, body, 32<<10)
			}
		})
		began := time.Now()
		clients.Go(func() { s.want("POST", configMaps, plain, configMapOfSize("medium", 40_000), 201) })
		synctest.Wait()
		s.want("DELETE", configMaps+"/tiny", "", "", 200)
		if waited := time.Since(began); waited > 0 {
			t.Errorf("a deletion waited %v", waited)
		}
		clients.Wait()
		if waited := time.Since(began); waited > 5*time.Second {
			t.Errorf("the slow reader kept its memory for %v", waited)
		}
	})
}

// trickle yields two bytes a second, for ten minutes.
type trickle struct{ sent int }

func (r *trickle) Read(data []byte) (int, error) {
	if r.sent == 1200 {
		return 0, io.ErrUnexpectedEOF
	}
	time.Sleep(500 * time.Millisecond)
	r.sent++
	return copy(data, " "), nil
}

func TestASlowUploadGivesWayToOthers(t *testing.T) {
	withServer(t, func(s *server) {
		var slow sync.WaitGroup
		defer slow.Wait()
		slow.Go(func() {
			if response, err := s.client.Post("http://berth"+api.ApplyPath, plain, &trickle{}); err == nil {
				_ = response.Body.Close()
			}
		})
		time.Sleep(time.Second)
		var sources []string
		for i := range 5 {
			sources = append(sources, `{"name": "a", "manifest": `+configMapOfSize(fmt.Sprint("c", i), 1_000_000)+"}")
		}
		began := time.Now()
		s.want("POST", api.ApplyPath, plain, "["+strings.Join(sources, ",")+"]", 200)
		if waited := time.Since(began); waited > 5*time.Second {
			t.Errorf("an apply waited %v", waited)
		}
		time.Sleep(time.Second) // for the last byte to be given up
	})
}

// duringTransaction starts a write, which has to wait for a transaction that is open until meanwhile returns.
func (s *server) duringTransaction(write func(), meanwhile func(*store.Tx)) {
	var writing sync.WaitGroup
	defer writing.Wait()
	s.must(s.Store.Update(func(tx *store.Tx) error {
		writing.Go(write)
		synctest.Wait()
		meanwhile(tx)
		return nil
	}))
}

// A review stands in for a small write, which would wait for the open transaction.
func TestWorkOnALargeObjectHoldsUpNoSmallRequest(t *testing.T) {
	withServer(t, func(s *server) {
		for _, body := range []string{configMapOfSize("shared", 100_000), sharedYAML("b: c")} {
			apply := func() { s.open("PATCH", fmt.Sprint(shared, "?fieldManager=m", len(body)), serverSide, body) }
			s.duringTransaction(apply, func(*store.Tx) {
				s.want("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", plain, `{}`, 201)
			})
		}
		s.get(shared, `"a":"xxx`, `"b":"c"`)
	})
}

func TestAWriteDuringAPatchIsKept(t *testing.T) {
	withServer(t, func(s *server) {
		s.want("POST", configMaps, plain, configMapOfSize("shared", 1), 201)
		patch := func() { s.open("PATCH", shared, merge, `{"data": {"b": "patched"}}`) }
		s.duringTransaction(patch, func(tx *store.Tx) {
			record, _ := tx.Get(specs.ConfigMaps.Key("default", "shared"))
			record.Object = specs.Copy(record.Object)
			record.Object.SetLabels(map[string]string{"written": "meanwhile"})
			tx.Put(record)
		})
		s.get(shared, `"b":"patched"`, `"written":"meanwhile"`)
	})
}
