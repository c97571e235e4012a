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
	"go.uber.org/zap"
	"golang.org/x/net/netutil"

	"berth/agent/api"
	"berth/agent/metrics"
)

// knockPeriod is how often an address that could not be had is tried again.
const knockPeriod = 2 * time.Second

// door is a place to listen, and what answers there.
type door struct {
	flag    string
	open    func() (net.Listener, error)
	handler http.Handler
}

// checkAddresses refuses those that no host could ever have.
func (o *Options) checkAddresses() (err error) {
	for _, given := range []struct{ flag, address string }{{"--listen", o.Listen}, {"--metrics-address", o.MetricsAddress}} {
		_, port, fault := net.SplitHostPort(given.address)
		if fault == nil {
			_, fault = net.LookupPort("tcp", port)
		}
		if fault != nil && given.address != "" {
			err = errors.Join(err, fmt.Errorf("%s must be HOST:PORT or :PORT: %w", given.flag, fault))
		}
	}
	return err
}

// doors adds to the socket those that the options ask for.
func (o *Options) doors(socket net.Listener, parts api.Parts) []door {
	doors := []door{{"--socket", func() (net.Listener, error) { return socket, nil }, api.New(parts)}}
	if o.Listen != "" {
		doors = append(doors, door{"--listen", func() (net.Listener, error) { return parts.Access.Listen(o.Listen) }, doors[0].handler})
	}
	if o.MetricsAddress != "" {
		open := func() (net.Listener, error) {
			listener, err := net.Listen("tcp", o.MetricsAddress)
			if err != nil {
				return nil, err
			}
			return netutil.LimitListener(listener, 16), nil
		}
		doors = append(doors, door{"--metrics-address", open, metrics.Handler(metrics.Node{
			Store: parts.Store, Name: parts.NodeName, Version: parts.Version, Problems: parts.Problems,
			DiskUse: func() (float64, error) { return parts.Runtime.DiskUse(context.Background()) },
		})})
	}
	return doors
}

// knock opens a door as soon as it can. It returns nil if ctx ends first.
func (d door) knock(ctx context.Context) net.Listener {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(knockPeriod):
		}
		if listener, err := d.open(); err == nil {
			return listener
		}
	}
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
// A door that will not open is waited for. A node may boot without the link that has its address, and must
// run its pods all the same.
func serve(ctx context.Context, doors []door, setProblem func(reason string, messages ...string), log *zap.Logger) (err error) {
	var serving sync.WaitGroup
	defer serving.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var servers []*http.Server
	var listeners []net.Listener
	closed := listenFailures{setProblem: setProblem, byFlag: map[string]string{}}
	for _, d := range doors { // all before any answers, so that whoever is answered finds the others open
		listener, err := d.open()
		closed.set(d.flag, err)
		server := api.NewServer(ctx, d.handler)
		server.ErrorLog, _ = zap.NewStdLogAt(log, zap.DebugLevel) // anybody can fail a handshake, and so could fill the disk
		servers, listeners = append(servers, server), append(listeners, listener)
	}
	failed := make(chan error, len(doors))
	for i, listener := range listeners {
		serving.Go(func() {
			if listener == nil {
				listener = doors[i].knock(ctx)
				if listener == nil {
					return
				}
				closed.set(doors[i].flag, nil)
				log.Info("now serving", zap.String("flag", doors[i].flag), zap.Stringer("address", listener.Addr()))
			}
			failed <- servers[i].Serve(listener)
		})
	}
	notify(systemd.SdNotifyReady)
	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	patience, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	for _, server := range servers {
		if server.Shutdown(patience) != nil {
			err = errors.Join(err, server.Close())
		}
	}
	return err
}
