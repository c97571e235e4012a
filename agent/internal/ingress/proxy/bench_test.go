package proxy

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"runtime/debug"
	"syscall"
	"testing"
)

// BenchmarkKeptAlive compares the proxy with the standard library's own. The client and the pod do next to nothing.
func BenchmarkKeptAlive(b *testing.B) {
	pod := listen(b)
	go func() {
		for conn, err := pod.Accept(); err == nil; conn, err = pod.Accept() {
			go func() {
				response := []byte("HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: 0\r\n\r\n")
				for reader := bufio.NewReader(conn); skipHeader(reader) == nil; {
					_, _ = conn.Write(response)
				}
			}()
		}
	}()
	b.Run("berth", func(b *testing.B) { load(b, newFixture(b, endpointAt("a", pod)).plain) })
	b.Run("httputil", func(b *testing.B) {
		reverse := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: pod.Addr().String()})
		reverse.Transport, reverse.BufferPool = &http.Transport{MaxIdleConnsPerHost: maxIdleUpstream}, buffers
		listener := listen(b)
		go func() { _ = http.Serve(listener, reverse) }()
		load(b, listener)
	})
}

func load(b *testing.B, proxy net.Listener) {
	b.ReportAllocs()
	b.SetParallelism(16)
	defer debug.SetGCPercent(debug.SetGCPercent(heapGrowth))
	before := processorTime()
	defer func() { b.ReportMetric(float64(processorTime()-before)/float64(b.N), "cpu-ns/op") }()
	b.RunParallel(func(pb *testing.PB) {
		conn, err := net.Dial("tcp", proxy.Addr().String())
		reader := bufio.NewReader(conn)
		for err == nil && pb.Next() {
			_, _ = io.WriteString(conn, "GET / HTTP/1.1\r\nHost: web\r\n\r\n")
			err = skipHeader(reader)
		}
		if err != nil {
			b.Error(err)
			return
		}
		_ = conn.Close()
	})
}

func processorTime() int64 {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return usage.Utime.Nano() + usage.Stime.Nano()
}

func skipHeader(reader *bufio.Reader) error {
	for {
		line, err := reader.ReadSlice('\n')
		if err != nil || len(line) == len("\r\n") {
			return err
		}
	}
}
