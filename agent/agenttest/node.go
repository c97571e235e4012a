package agenttest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"berth/agent"
	"berth/agent/api"
	"berth/agent/inputs"
	"berth/agent/internal/claims"
	"berth/agent/internal/ingress"
	"berth/agent/network"
	"berth/agent/pod"
	"berth/agent/traffic"
	"berth/agent/volume"
	"berth/specs"
	"berth/store"
)

// Node is a host whose agent can be stopped and started again. Its runtime and its folder last.
type Node struct {
	Folder  string
	MaxPods int
	// MaxStoreBytes is the quota of the agents that are started from now on, or 0 for none.
	MaxStoreBytes int64
	Runtime       *Runtime
	Sandboxes     *Sandboxes
	Kernel        *Kernel
	Filter        *Filter
	// Ingress has the settings of the agents that are started from now on.
	Ingress ingress.Options
	// Claims has more of them.
	Claims claims.Options
	// Beside, if set, runs beside each agent, as the daemon's maintenance tasks do.
	Beside func(context.Context)
	// Agent is the one that was started last.
	Agent *agent.Agent
	API   api.Parts
	Store *store.Store
	// Kill ends that agent wherever it is, without waiting. Stop must still be called.
	Kill context.CancelFunc

	ingress *ingressProcess
	booted  time.Time
	boots   int
	server  *http.Server
	running sync.WaitGroup
}

// NewNode returns a node that keeps its state in a folder.
func NewNode(folder string) *Node {
	return &Node{
		Folder:    folder,
		MaxPods:   specs.DefaultMaxPods,
		Runtime:   NewRuntime(),
		Sandboxes: &Sandboxes{},
		Kernel:    &Kernel{},
		Filter:    &Filter{},
		Claims:    claims.Options{KeepDeleted: claims.DefaultKeepDeleted},
		booted:    time.Now(),
		Ingress: ingress.Options{
			HTTP: ingress.Address{Port: 80}, HTTPS: ingress.Address{Port: 443}, Wait: ingress.DefaultWait,
		},
	}
}

// StorePath is the node's store file.
func (n *Node) StorePath() string { return filepath.Join(n.Folder, "berth.db") }

// Logs is the node's folder of logs.
func (n *Node) Logs() pod.Logs { return pod.Logs(filepath.Join(n.Folder, "logs")) }

// RunDir is the node's folder that a reboot clears.
func (n *Node) RunDir() string { return filepath.Join(n.Folder, fmt.Sprint("run", n.boots)) }

// Zone is the folder from which the node's DNS server would answer.
func (n *Node) Zone() string { return filepath.Join(n.RunDir(), "dns") }

// Volumes is where the node's pods have their volumes.
func (n *Node) Volumes() volume.Volumes {
	return volume.Volumes{
		Disk:    filepath.Join(n.Folder, "volumes"),
		Memory:  filepath.Join(n.RunDir(), "volumes"),
		Claims:  filepath.Join(n.Folder, "claims"),
		Mounter: mounter{},
	}
}

// Start starts an agent that serves on a listener.
func (n *Node) Start(listener net.Listener) (err error) {
	n.Store, err = store.Open(n.StorePath(), store.Boot{ID: n.booted.String(), Uptime: time.Since(n.booted)})
	if err != nil {
		return err
	}
	run := n.RunDir()
	if err := os.MkdirAll(run, 0o700); err != nil {
		return err
	}
	n.ingress = cmp.Or(n.ingress, newIngressProcess(n.Kernel))
	a, err := agent.New(agent.Parts{
		Store: n.Store, MaxPods: n.MaxPods, ServicesFile: filepath.Join(run, "services.json"),
		MaxStoreBytes: n.MaxStoreBytes, ServiceRange: network.DefaultServices,
		Claims: n.Claims,
		Filter: n.Filter, PoliciesFile: filepath.Join(run, "policies.json"),
		IngressesFile: filepath.Join(run, "ingresses.json"), HTTPRoutesFile: filepath.Join(run, "httproutes.json"),
		Traffic: traffic.Parts{Kernel: n.Kernel, Hosts: n.Sandboxes, Zone: n.Zone(), Drain: traffic.DefaultDrain},
		Routes: ingress.Parts{
			Options: n.Ingress, Process: n.ingress, FollowsFolder: n.Beside != nil,
			ClosedMarker: filepath.Join(n.Folder, "ingress-closed"),
		},
		Parts: pod.Parts{
			Runtime: n.Runtime, Sandboxes: n.Sandboxes, Logs: n.Logs(), Log: zap.NewNop(), Volumes: n.Volumes(),
			Host: inputs.Host{
				Name:     "node",
				Capacity: corev1.ResourceList{"cpu": resource.MustParse("2"), "memory": resource.MustParse("1Gi")},
			},
		},
	})
	if err != nil {
		return err
	}
	n.API = api.Parts{
		Store:         n.Store,
		Runtime:       n.Runtime,
		Logs:          n.Logs(),
		NodeName:      "node",
		MaxPods:       n.MaxPods,
		Version:       "test",
		ImagesChanged: a.ImagesChanged,
		ServiceRange:  network.DefaultServices,
		Obstacles:     a.Obstacles,
		Problems:      a.Problems(),
		Backup:        a.Backup,
		ClaimsFolder:  n.Volumes().Claims,
		MaxStoreBytes: n.MaxStoreBytes,
	}
	n.server = &http.Server{Handler: api.New(n.API)}
	ctx, kill := context.WithCancel(context.Background())
	n.Agent = a
	n.Kill = kill
	n.running.Go(func() { a.Run(ctx) })
	if n.Beside != nil {
		n.running.Go(func() { n.Beside(ctx) })
	}
	n.running.Go(func() { _ = n.server.Serve(listener) })
	return nil
}

// Stop ends the agent, if it runs, and waits for it.
func (n *Node) Stop() error {
	if n.server == nil {
		return nil
	}
	n.Kill()
	err := n.server.Close()
	n.running.Wait()
	n.server = nil
	return errors.Join(err, n.Store.Close())
}

// Reboot clears what a reboot clears. The agent must be stopped.
func (n *Node) Reboot() {
	n.booted = time.Now()
	n.boots++
	n.ingress = nil
	n.Sandboxes = &Sandboxes{}
	n.Kernel = &Kernel{}
	n.Filter = &Filter{}
	n.Runtime.Do(func(w *World) {
		for _, c := range w.Containers {
			c.State = pod.Absent
		}
	})
}

// Pipe is a listener in memory. Unlike a socket, it lets a fake clock run on while it waits.
type Pipe struct {
	conns  chan net.Conn
	closed chan struct{}
	close  func()
}

// NewPipe returns an open pipe.
func NewPipe() *Pipe {
	p := &Pipe{conns: make(chan net.Conn), closed: make(chan struct{})}
	p.close = sync.OnceFunc(func() { close(p.closed) })
	return p
}

// Dial connects to whoever accepts.
func (p *Pipe) Dial(context.Context) (net.Conn, error) {
	near, far := net.Pipe()
	select {
	case p.conns <- far:
		return near, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

// Accept implements net.Listener.
func (p *Pipe) Accept() (net.Conn, error) {
	select {
	case conn := <-p.conns:
		return conn, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

// Close implements net.Listener.
func (p *Pipe) Close() error {
	p.close()
	return nil
}

// Addr implements net.Listener.
func (p *Pipe) Addr() net.Addr { return &net.UnixAddr{Name: "pipe"} }
