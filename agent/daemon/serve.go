package daemon

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"golang.org/x/net/netutil"

	"berth/agent/api"
	"berth/agent/metrics"
	"berth/internal/sleep"
)

// listenRetryPeriod is how often an address that could not be bound is tried again.
const listenRetryPeriod = 2 * time.Second

// endpoint is an address to listen on, and its handler.
type endpoint struct {
	flag    string
	open    func() (net.Listener, error)
	handler http.Handler
}

// checkAddresses refuses the addresses that no host could ever have.
func (o *Options) checkAddresses() (err error) {
	addresses := []struct{ flag, address string }{{"--listen", o.Listen}, {"--metrics-address", o.MetricsAddress}}
	for _, given := range addresses {
		_, port, parseErr := net.SplitHostPort(given.address)
		if parseErr == nil {
			_, parseErr = net.LookupPort("tcp", port)
		}
		if parseErr != nil && given.address != "" {
			err = errors.Join(err, fmt.Errorf("%s must be HOST:PORT or :PORT: %w", given.flag, parseErr))
		}
	}
	return err
}

// endpoints returns the socket, and the other endpoints that the options ask for.
func (o *Options) endpoints(socket net.Listener, parts api.Parts, containers metrics.ContainerStats) []endpoint {
	endpoints := []endpoint{{"--socket", func() (net.Listener, error) { return socket, nil }, api.New(parts)}}
	if parts.Access != nil {
		endpoints = append(endpoints, endpoint{"the local kubeconfigs", parts.Access.ListenLocal, endpoints[0].handler})
	}
	if o.Listen != "" {
		open := func() (net.Listener, error) { return parts.Access.Listen(o.Listen) }
		endpoints = append(endpoints, endpoint{"--listen", open, endpoints[0].handler})
	}
	if o.MetricsAddress != "" {
		open := func() (net.Listener, error) {
			listener, err := net.Listen("tcp", o.MetricsAddress)
			if err != nil {
				return nil, err
			}
			return netutil.LimitListener(listener, 16), nil
		}
		endpoints = append(endpoints, endpoint{"--metrics-address", open, metrics.Handler(metrics.Node{
			Store: parts.Store, Name: parts.NodeName, Version: parts.Version, Problems: parts.Problems,
			Collectors: []prometheus.Collector{o.ingressProcess()},
			Containers: containers, ClaimsFolder: parts.ClaimsFolder,
			DiskUse: func() (float64, error) { return parts.Runtime.DiskUse(context.Background()) },
		})})
	}
	return endpoints
}

// retryListen opens the listener as soon as it can. It returns nil if ctx ends first.
func (e endpoint) retryListen(ctx context.Context) net.Listener {
	for sleep.For(ctx, listenRetryPeriod) {
		if listener, err := e.open(); err == nil {
			return listener
		}
	}
	return nil
}

// listenFailures is the addresses that cannot be served yet, as a problem of the node.
type listenFailures struct {
	setProblem func(reason string, messages ...string)

	mu     sync.Mutex
	byFlag map[string]string
}

func (f *listenFailures) set(flag string, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.byFlag, flag)
	if err != nil {
		f.byFlag[flag] = fmt.Sprintf("Cannot serve %s yet, and will keep trying: %v", flag, err)
	}
	f.setProblem("FailedListen", slices.Sorted(maps.Values(f.byFlag))...)
}

// serve answers requests until ctx ends, and then lets those that are under way finish. Watches end with ctx.
//
// A listener that cannot be opened is retried. A node may boot without the link that has its address, and must
// run its pods all the same.
func serve(
	ctx context.Context, endpoints []endpoint, setProblem func(reason string, messages ...string), log *zap.Logger,
) (err error) {
	var serving sync.WaitGroup
	defer serving.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var servers []*http.Server
	var listeners []net.Listener
	failures := listenFailures{setProblem: setProblem, byFlag: map[string]string{}}
	for _, e := range endpoints { // open all before serving any, so that a client of one finds the others
		listener, err := e.open()
		failures.set(e.flag, err)
		server := api.NewServer(ctx, e.handler)
		// At a higher level, anybody could fill the disk by failing handshakes.
		server.ErrorLog, _ = zap.NewStdLogAt(log, zap.DebugLevel)
		servers = append(servers, server)
		listeners = append(listeners, listener)
	}
	failed := make(chan error, len(endpoints))
	for i, listener := range listeners {
		serving.Go(func() {
			if listener == nil {
				listener = endpoints[i].retryListen(ctx)
				if listener == nil {
					return
				}
				failures.set(endpoints[i].flag, nil)
				log.Info("now serving", zap.String("flag", endpoints[i].flag), zap.Stringer("address", listener.Addr()))
			}
			failed <- servers[i].Serve(listener)
		})
	}
	notify(systemd.SdNotifyReady)
	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	shutdownCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	for _, server := range servers {
		if server.Shutdown(shutdownCtx) != nil {
			err = errors.Join(err, server.Close())
		}
	}
	return err
}
