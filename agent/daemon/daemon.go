// Package daemon puts the agent on a real host: it takes the locks, picks a
// containerd, sets up the network and serves the API on a socket.
package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"

	"berth/agent"
	"berth/agent/access"
	"berth/agent/api"
	"berth/agent/containerd"
	"berth/agent/inputs"
	"berth/agent/internal/claims"
	"berth/agent/internal/relay"
	"berth/agent/internal/stdio"
	"berth/agent/internal/subprocess"
	"berth/agent/layout"
	"berth/agent/network"
	"berth/agent/pod"
	"berth/agent/sandbox"
	"berth/agent/traffic"
	"berth/internal/netpolicy/nft"
	"berth/specs"
	"berth/store"
)

// Options are the agent's settings.
type Options struct {
	StateDir string
	RunDir   string
	// LogDir has containers' logs, as /var/log has the kubelet's. If it is empty, they are in StateDir.
	LogDir string
	Socket string
	// These three are off if empty.
	ManifestDir, Listen, MetricsAddress string
	Source                              SourceOptions
	// SkipUnsupported has the manifest folder skip the kinds that berth does not run.
	SkipUnsupported bool
	// ContainerdAddress is empty if the agent is to choose.
	ContainerdAddress string
	// Switch gives up the pods in the containerd that was used before.
	Switch                 bool
	Snapshotter            string
	CgroupParent           string
	OCIRuntime             string // see containerd.Options
	RuntimeClasses         map[string]string
	DockerConfig, HostsDir string
	PullTimeout            time.Duration
	MaxConcurrentDownloads int
	LogSize                int64
	PodCIDR, ServiceCIDR   netip.Prefix
	Drain                  time.Duration
	Ingress                IngressOptions
	MaxPods                int
	PidsLimit              int64 // of each container; 0 for none
	Version                string
	// KeepDeletedClaims is how long a deleted claim's data is kept, and FreezeTimeout how long pods may be frozen.
	KeepDeletedClaims, FreezeTimeout time.Duration
}

// The defaults of the command's flags.
const (
	DefaultKeepDeletedClaims = claims.DefaultKeepDeleted
	DefaultFreezeTimeout     = claims.DefaultFreezeTimeout
)

// syncTimeout is how long an agent with an empty store looks for running pods before it answers.
const syncTimeout = 3 * time.Second

// Run runs the agent until ctx ends. Pods, and a private containerd, run on.
func Run(ctx context.Context, o Options, log *zap.Logger) (err error) {
	if os.Geteuid() != 0 {
		return errors.New("the agent needs root, to make namespaces and to use containerd; run 'sudo berth agent'")
	}
	if err := o.checkAddresses(); err != nil {
		return err
	}
	waitForMounts(ctx, log) // the state folder may be on one
	if ctx.Err() != nil {
		return nil
	}
	o.ServiceCIDR = cmp.Or(o.ServiceCIDR, network.DefaultServices)
	if err := o.prepareFolders(); err != nil {
		return err
	}
	objects, err := openStore(o.StateDir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, objects.Close()) }()
	lock, err := o.folders().Lock()
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()

	private := o.folders().Containerd()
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
	filter, err := nft.Open()
	if err != nil {
		return err
	}
	defer func() { _ = filter.Close() }()
	relayProcess := subprocess.New[relay.State](o.folders().Subprocesses(), relay.Name)
	dnsNamespaces := openInServerNamespaces(relayProcess, podNetwork)
	defer func() { _ = dnsNamespaces.Close() }()
	outputs, err := stdio.NewClient(ctx, relayProcess, o.LogDir, o.LogSize)
	if err != nil {
		return err
	}
	defer outputs.Close()
	runtime, err := containerd.New(o.forRuntime(address, outputs))
	if err != nil {
		return err
	}
	defer func() { _ = runtime.Close() }()
	hostname, err := os.Hostname()
	if err != nil {
		return err
	}
	sandboxes := sandbox.New(o.folders().Sandboxes(), hostname, podNetwork)
	sandboxes.ServiceRange = o.ServiceCIDR
	parts, err := o.forAgent(objects, runtime, podNetwork, sandboxes, log)
	if err != nil {
		return err
	}
	parts.Host.Name = strings.ToLower(hostname)
	parts.Filter = filter
	parts.Claims = claims.Options{KeepDeleted: o.KeepDeletedClaims, FreezeTimeout: o.FreezeTimeout}
	parts.PoliciesFile = o.folders().Policies()
	parts.IngressesFile = o.folders().Ingresses()
	parts.HTTPRoutesFile = o.folders().HTTPRoutes()
	parts.Routes = o.forIngress()
	node, err := agent.New(parts)
	if err != nil {
		return err
	}
	authority, err := access.Open(objects)
	if err != nil {
		return err
	}
	apiParts := api.Parts{
		Store:          objects,
		Runtime:        runtime,
		Logs:           parts.Logs,
		Ports:          sandboxes,
		Access:         authority,
		NodeName:       parts.Host.Name,
		MaxPods:        o.MaxPods,
		Version:        o.Version,
		RuntimeClasses: slices.Collect(maps.Keys(o.RuntimeClasses)),
		ServiceRange:   o.ServiceCIDR,
		ImagesChanged:  node.ImagesChanged,
		Obstacles:      node.Obstacles,
		Problems:       node.Problems(),
		Backup:         node.Backup,
		ClaimsFolder:   parts.Volumes.Claims,
		MaxStoreBytes:  parts.MaxStoreBytes,
	}

	var running sync.WaitGroup
	defer running.Wait()
	stopRequested := ctx.Done()
	ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	running.Go(func() {
		reportToSystemd(ctx, stopRequested, node, objects, o.Drain, log)
		stop()
	})
	if address == private.Address() {
		running.Go(func() { private.Supervise(ctx, log) })
	}
	tasks := maintenance{
		Options:   o,
		node:      node,
		api:       apiParts,
		network:   podNetwork,
		sandboxes: sandboxes,
		relay:     relayProcess,
		output:    outputs,
		log:       log,

		dnsNamespaces: dnsNamespaces,
	}
	if !relayProcess.Started() { // so that the first pod has DNS; a relay that runs has it already, and may hang
		_ = tasks.openDNS(ctx) // serveDNS tries again, and reports a failure
	}
	running.Go(func() { node.Run(ctx) })
	running.Go(func() { tasks.run(ctx) })
	running.Go(func() { rememberChoice(ctx, objects, node.Synced(), choice, o.RunDir, log) })

	// If the store was lost, an apply should find the pods that it can adopt.
	if pods, _ := objects.List(specs.Pods, ""); len(pods) == 0 || objects.Setting(store.OriginSetting) != "" {
		select {
		case <-node.Synced():
		case <-time.After(syncTimeout):
		case <-ctx.Done():
		}
	}
	log.Info("serving",
		zap.String("version", o.Version), zap.String("socket", o.Socket), zap.String("containerd", address))
	return serve(ctx, o.endpoints(listener, apiParts, runtime), node.SetProblem, log)
}

func (o *Options) folders() layout.Folders { return layout.Folders{State: o.StateDir, Run: o.RunDir} }

func (o *Options) forRuntime(address string, outputs *stdio.Client) containerd.Options {
	return containerd.Options{
		Address: address, Snapshotter: o.Snapshotter, CgroupParent: o.CgroupParent, RuntimeClasses: o.RuntimeClasses,
		ScratchDir: o.folders().Pipes(), SeccompDir: filepath.Join(o.StateDir, "seccomp"),
		OCIRuntime:             o.OCIRuntime,
		VolumeDir:              o.folders().ImageVolumes(),
		FrozenFile:             o.folders().Frozen(),
		Output:                 outputs,
		MaxConcurrentDownloads: o.MaxConcurrentDownloads,
		DockerConfig:           o.DockerConfig, HostsDir: o.HostsDir, PullTimeout: o.PullTimeout, PidsLimit: o.PidsLimit,
	}
}

func (o *Options) forAgent(
	objects *store.Store, runtime *containerd.Runtime, podNetwork *network.Network,
	sandboxes *sandbox.Sandboxes, log *zap.Logger,
) (agent.Parts, error) {
	capacity, err := capacityOf(o.StateDir)
	return agent.Parts{
		Store: objects, MaxPods: o.MaxPods, ServicesFile: o.folders().Services(),
		MaxStoreBytes: maxStoreBytes(), ServiceRange: o.ServiceCIDR,
		Traffic: traffic.Parts{Kernel: podNetwork, Hosts: sandboxes, Zone: o.folders().Zone(), Drain: o.Drain},
		Parts: pod.Parts{
			Runtime: runtime, Sandboxes: sandboxes, Logs: pod.Logs(o.folders().Logs()), Log: log,
			Host: inputs.Host{Capacity: capacity}, Volumes: o.folders().Volumes(),
		},
	}, err
}

func (o *Options) prepareFolders() (err error) {
	o.LogDir = cmp.Or(o.LogDir, filepath.Join(o.StateDir, "var-log"))
	for _, path := range []*string{&o.StateDir, &o.RunDir, &o.LogDir} { // containerd is handed paths under these
		*path, err = filepath.Abs(*path)
		if err != nil {
			return err
		}
	}
	if o.Source.IsSet() {
		_ = os.MkdirAll(o.sourceDir().EmptyFolder(), 0o700) // a full disk must not stop the agent; its follower reports it
	}
	return errors.Join(
		os.MkdirAll(o.StateDir, 0o700),
		os.MkdirAll(o.RunDir, 0o755),
		os.MkdirAll(filepath.Dir(o.Socket), 0o755),
	)
}

// StorePath returns the store's file in a state folder.
func StorePath(stateDir string) string { return layout.Folders{State: stateDir}.Store() }

func openStore(stateDir string) (*store.Store, error) {
	boot, err := currentBoot()
	if err != nil {
		return nil, err
	}
	objects, err := store.Open(StorePath(stateDir), boot)
	if errors.Is(err, store.ErrLocked) {
		return nil, fmt.Errorf("another agent is already running on %s; stop it first", stateDir)
	}
	return objects, err
}
