package api_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"berth/agent/agenttest"
	"berth/agent/api"
)

func TestAnInformerSyncsAndResumes(t *testing.T) {
	withServer(t, func(s *server) {
		client, err := dynamic.NewForConfigAndClient(&rest.Config{Host: "http://berth"}, &http.Client{Transport: s.client.Transport})
		s.must(err)
		resource := client.Resource(corev1.SchemeGroupVersion.WithResource("configmaps"))
		var syncs atomic.Int32
		mayWatch := make(chan struct{}, 1)
		informer := cache.NewSharedInformer(&cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
				syncs.Add(1)
				return resource.List(ctx, options)
			},
			WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
				<-mayWatch
				if options.SendInitialEvents != nil {
					syncs.Add(1)
				}
				options.TimeoutSeconds = new(int64(60))
				return resource.Watch(ctx, options)
			},
		}, &unstructured.Unstructured{}, 0)
		has := func(want string) {
			s.t.Helper()
			time.Sleep(5 * time.Second)
			synctest.Wait()
			if got := strings.Join(informer.GetStore().ListKeys(), " "); got != want || !informer.HasSynced() || syncs.Load() != 1 {
				s.t.Errorf("it has %q after %d syncs, want %q after one", got, syncs.Load(), want)
			}
		}

		s.want("POST", configMaps, plain, `{"metadata": {"name": "a"}}`, 201)
		mayWatch <- struct{}{}
		ctx, stop := context.WithCancel(s.t.Context())
		var running sync.WaitGroup
		running.Go(func() { informer.RunWithContext(ctx) })
		defer running.Wait() // before the server goes, or it would try again
		defer stop()
		has("default/a")
		time.Sleep(time.Minute) // the watch ends, and the next is held back
		s.want("DELETE", configMaps+"/a", "", "", 200)
		s.want("POST", configMaps, plain, `{"metadata": {"name": "b"}}`, 201)
		has("default/a")
		close(mayWatch)
		has("default/b")
	})
}

func TestAClientThatStallsIsDisconnected(t *testing.T) {
	withServer(t, func(s *server) {
		pipe := agenttest.NewPipe()
		server := api.NewServer(s.t.Context(), api.New(api.Parts{Store: s.Store, Runtime: s.Runtime}))
		go func() { _ = server.Serve(pipe) }()
		defer func() { s.must(server.Close()) }()
		send := func(text string) net.Conn {
			conn, err := pipe.Dial(s.t.Context())
			s.must(err)
			_, err = io.WriteString(conn, text)
			s.must(err)
			return conn
		}
		s.want("POST", configMaps, plain, `{"metadata": {"name": "a"}}`, 201)
		const http = " HTTP/1.1\r\nHost: berth\r\n"
		quiet, _ := s.open("GET", configMaps+"?watch=1&timeoutSeconds=900", "", "")
		all := make(chan string)
		go func() {
			text, err := io.ReadAll(quiet)
			if err != nil {
				s.t.Error(err)
			}
			all <- string(text)
		}()

		for what, text := range map[string]string{
			"a header that does not end":   "GET /version" + http,
			"a body that does not end":     "POST " + configMaps + http + "Content-Length: 9\r\n\r\n{",
			"a body that nobody asked for": "GET /version" + http + "Content-Length: 9\r\n\r\n{",
			"an answer that is not read":   "GET " + configMaps + http + "\r\n",
			"a watch that is not read":     "GET " + configMaps + "?watch=1" + http + "\r\n",
		} {
			conn := send(text)
			time.Sleep(150 * time.Second)
			_ = conn.SetReadDeadline(time.Now().Add(time.Second))    // it fails once the pipe is closed
			if n, err := conn.Read(make([]byte, 1)); err != io.EOF { //nolint:errorlint // Read returns it bare
				s.t.Errorf("%s: still connected: read %d bytes and %v", what, n, err)
			}
		}
		s.want("DELETE", configMaps+"/a", "", "", 200)
		if text := <-all; !strings.Contains(text, "DELETED") {
			s.t.Errorf("a watch that was merely quiet got %s", text)
		}
	})
}
