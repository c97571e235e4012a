// Package daemon puts the agent on a real host: it takes the locks, picks a
// containerd, sets up the network and serves the API on a socket.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"go.uber.org/zap"

	"berth/agent"
	"berth/agent/api"
	"berth/agent/containerd"
	"berth/agent/inputs"
	"berth/agent/network"
	"berth/agent/pod"
	"berth/agent/sandbox"
	"berth/agent/traffic"
	"berth/agent/volume"
	"berth/specs"
	"berth/store"
)

// Options are the agent's settings.
type Options struct {
	StateDir string
	RunDir   string
	Socket   string
	// ContainerdAddress is empty if the agent is to choose.
	ContainerdAddress string
	// Switch gives up the pods in the containerd that was used before.
	Switch                 bool
	Snapshotter            string
	CgroupParent           string
	RuntimeClasses         map[string]string
	DockerConfig, HostsDir string
	PullTimeout            time.Duration
	LogSize                int64
	PodCIDR, ServiceCIDR   netip.Prefix
	Drain                  time.Duration
	MaxPods                int
	Version                string
}

// surveyPatience is how long an agent with an empty store looks for running pods before it answers.
const surveyPatience = 3 * time.Second

// Run runs the agent until ctx ends. Pods, and a private containerd, run on.
func Run(ctx context.Context, o Options, log *zap.Logger) (err error) {
	if os.Geteuid() != 0 {
		return errors.New("the agent needs root, to make namespaces and to use containerd; run 'sudo berth agent'")
	}
	if err := o.prepareFolders(); err != nil {
		return err
	}
	objects, err := openStore(o.StateDir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, objects.Close()) }()
	lock, err := lockRunDir(o.RunDir)
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()

	private := containerd.Private{StateDir: filepath.Join(o.StateDir, "containerd"), RunDir: filepath.Join(o.RunDir, "containerd")}
	address, choice, err := chooseContainerd(objects, o, private)
	if err != nil {
		return err
	}
	listener, err := listen(o.Socket)
	if err != nil {
		return err
	}
	defer func() { _ = listener.Close() }()
	podNetwork, err := network.OpenWith(network.Options{Pods: o.PodCIDR, Services: o.ServiceCIDR})
	if err != nil {
		return err
	}
	runtime, err := containerd.New(o.forRuntime(address))
	if err != nil {
		return err
	}
	defer func() { _ = runtime.Close() }()
	parts, err := o.forAgent(objects, runtime, podNetwork, log)
	if err != nil {
		return err
	}

	node, err := agent.New(parts)
	if err != nil {
		return err
	}
	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	if address == private.Address() {
		running.Go(func() { private.Keep(ctx, log) })
	}
	running.Go(func() { node.Run(ctx) })
	running.Go(func() { keepNetwork(ctx, podNetwork, log) })
	running.Go(func() { capLogs(ctx, o.StateDir, o.LogSize, log) })
	running.Go(func() { rememberChoice(ctx, objects, node.Surveyed(), choice, o.RunDir, log) })

	// If the store was lost, an apply should find the pods that it can adopt.
	if pods, _ := objects.List(specs.Pods, ""); len(pods) == 0 {
		select {
		case <-node.Surveyed():
		case <-time.After(surveyPatience):
		case <-ctx.Done():
		}
	}
	log.Info("serving", zap.String("version", o.Version), zap.String("socket", o.Socket), zap.String("containerd", address))
	return serve(ctx, listener, api.New(api.Parts{
		Store: objects, Runtime: runtime, Logs: parts.Logs, MaxPods: o.MaxPods, Version: o.Version, ImagesChanged: node.ImagesChanged,
		RuntimeClasses: slices.Collect(maps.Keys(o.RuntimeClasses)), ServiceRange: o.ServiceCIDR, Obstacles: node.Obstacles,
	}))
}

func (o *Options) forRuntime(address string) containerd.Options {
	return containerd.Options{
		Address: address, Snapshotter: o.Snapshotter, CgroupParent: o.CgroupParent, RuntimeClasses: o.RuntimeClasses,
		ScratchDir: filepath.Join(o.RunDir, "pipes"), SeccompDir: filepath.Join(o.StateDir, "seccomp"),
		DockerConfig: o.DockerConfig, HostsDir: o.HostsDir, PullTimeout: o.PullTimeout,
	}
}

func (o *Options) forAgent(objects *store.Store, runtime *containerd.Runtime, podNetwork *network.Network, log *zap.Logger) (agent.Parts, error) {
	hostname, nameErr := os.Hostname()
	capacity, err := capacityOf(o.StateDir)
	sandboxes := sandbox.New(filepath.Join(o.RunDir, "pods"), hostname, podNetwork)
	return agent.Parts{
		Store: objects, MaxPods: o.MaxPods, ServicesFile: filepath.Join(o.RunDir, "services.json"),
		Traffic: traffic.Parts{Kernel: podNetwork, Hosts: sandboxes, Drain: o.Drain},
		Parts: pod.Parts{
			Runtime: runtime, Sandboxes: sandboxes, Logs: pod.Logs(filepath.Join(o.StateDir, "logs")), Log: log,
			Host: inputs.Host{Name: strings.ToLower(hostname), Capacity: capacity},
			Volumes: volume.Volumes{
				Disk: filepath.Join(o.StateDir, "volumes"), Memory: filepath.Join(o.RunDir, "volumes"), Claims: filepath.Join(o.StateDir, "claims"),
				Mounter: volume.Kernel{},
			},
		},
	}, errors.Join(nameErr, err)
}

func keepNetwork(ctx context.Context, podNetwork *network.Network, log *zap.Logger) {
	for _, problem := range podNetwork.Problems() {
		log.Warn(problem)
	}
	podNetwork.Keep(ctx, func(what string) { log.Warn("the network was changed from outside", zap.String("mended", what)) })
}

func (o *Options) prepareFolders() (err error) {
	for _, path := range []*string{&o.StateDir, &o.RunDir} { // containerd is handed paths under these
		if *path, err = filepath.Abs(*path); err != nil {
			return err
		}
	}
	return errors.Join(os.MkdirAll(o.StateDir, 0o700), os.MkdirAll(o.RunDir, 0o755), os.MkdirAll(filepath.Dir(o.Socket), 0o755))
}

func openStore(stateDir string) (*store.Store, error) {
	boot, err := currentBoot()
	if err != nil {
		return nil, err
	}
	objects, err := store.Open(filepath.Join(stateDir, "berth.db"), boot)
	if errors.Is(err, store.ErrLocked) {
		return nil, fmt.Errorf("another agent is already running on %s; stop it first", stateDir)
	}
	return objects, err
}

// serve answers requests until ctx ends, and then lets those that are under way finish. Watches end with ctx.
func serve(ctx context.Context, listener net.Listener, handler http.Handler) error {
	server := &http.Server{
		Handler: handler, ReadHeaderTimeout: 10 * time.Second,
		BaseContext: func(net.Listener) context.Context { return ctx },
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	_, _ = systemd.SdNotify(true, systemd.SdNotifyReady) // fails only where nobody asked
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	patience, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	if server.Shutdown(patience) != nil {
		return server.Close()
	}
	return nil
}
