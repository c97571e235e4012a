package daemon

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"go.uber.org/zap"
	"golang.org/x/net/netutil"

	"berth/agent/api"
	"berth/agent/metrics"
)

// door is a listener, and what answers there.
type door struct {
	net.Listener
	handler http.Handler
}

// openDoors adds to the socket those that the options ask for. The caller closes all that are returned, even with an error.
func (o *Options) openDoors(socket net.Listener, parts api.Parts) ([]door, error) {
	doors := []door{{socket, api.New(parts)}}
	if o.Listen != "" {
		listener, err := parts.Access.Listen(o.Listen)
		if err != nil {
			return doors, fmt.Errorf("--listen: %w", err)
		}
		doors = append(doors, door{listener, doors[0].handler})
	}
	if o.MetricsAddress != "" {
		listener, err := net.Listen("tcp", o.MetricsAddress)
		if err != nil {
			return doors, fmt.Errorf("--metrics-address: %w", err)
		}
		doors = append(doors, door{netutil.LimitListener(listener, 16), metrics.Handler(metrics.Node{
			Store: parts.Store, Name: parts.NodeName, Version: parts.Version,
			DiskUse: func() (float64, error) { return parts.Runtime.DiskUse(context.Background()) },
		})})
	}
	return doors, nil
}

// serve answers requests until ctx ends, and then lets those that are under way finish. Watches end with ctx.
func serve(ctx context.Context, doors []door, log *zap.Logger) (err error) {
	var servers []*http.Server
	failed := make(chan error, len(doors))
	for _, d := range doors {
		server := api.NewServer(ctx, d.handler)
		server.ErrorLog, _ = zap.NewStdLogAt(log, zap.DebugLevel) // anybody can fail a handshake, and so could fill the disk
		servers = append(servers, server)
		go func() { failed <- server.Serve(d) }()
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
