package daemon

import (
	"cmp"
	"context"
	"sync"
	"time"

	"go.uber.org/zap"

	"berth/agent"
	"berth/agent/api"
	"berth/agent/folder"
	"berth/agent/images"
	"berth/agent/internal/panics"
	"berth/agent/internal/relay"
	"berth/agent/internal/stdio"
	"berth/agent/network"
	"berth/agent/sandbox"
	"berth/internal/sleep"
)

const (
	trimPeriod   = 2 * time.Second
	followPeriod = 4 * time.Second
	// checkPeriod is for what seldom changes: the reserve, and the host's firewall and routes.
	checkPeriod = time.Minute
)

// maintenance is the background tasks that keep an unattended node working.
type maintenance struct {
	Options
	node      *agent.Agent
	api       api.Parts
	network   *network.Network
	sandboxes *sandbox.Sandboxes
	relay     *relay.Process
	output    *stdio.Client
	log       *zap.Logger

	dnsNamespaces *sandbox.ServerNamespaces // belongs to serveDNS
}

func (m maintenance) warn(reason, message string) { m.node.Warn(nil, reason, message) }

// report makes an error the node's problem for a reason. nil ends that problem.
func (m maintenance) report(reason, prefix string, err error) {
	if err == nil {
		m.node.SetProblem(reason)
	} else {
		m.node.SetProblem(reason, prefix+err.Error())
	}
}

// run works until ctx ends.
func (m maintenance) run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	start := func(doing string, task func(context.Context)) {
		running.Go(func() { supervise(ctx, doing, m.warn, m.log, task) })
	}
	start("supervising the relay", m.superviseRelay)
	start("serving DNS", m.serveDNS)
	start("watching logs", m.watchLogs)
	start("capping logs", m.capLogs)
	start("tuning the heap", m.tuneHeap)
	start("following the host's address", m.followHost)
	start("checking the host", m.checkHost)
	start("maintaining the network", func(ctx context.Context) {
		m.network.Maintain(ctx, func(what string) { m.warn("NetworkMended", "Something else had changed "+what) })
	})
	start("copying the store", func(ctx context.Context) {
		m.api.Store.MaintainCopy(ctx, func(err error) {
			m.report("FailedCopy", "Cannot refresh the store's copy: ", err)
		})
	})
	select { // the rest must know of every pod
	case <-ctx.Done():
		return
	case <-m.node.Synced():
	}
	start("stopping the idle relay", m.stopIdleRelay)
	start("collecting images", func(ctx context.Context) {
		images.Collector{Store: m.api.Store, Runtime: m.api.Runtime, Problems: m.node}.Run(ctx, m.warn)
	})
	if m.Source.IsSet() {
		start("following the manifest source", m.followSource)
	} else {
		m.forgetSource()
	}
	if m.followsManifests() {
		start("following the manifest folder", func(ctx context.Context) { m.follower().Run(ctx) })
	}
}

// supervise runs a task until it returns. It restarts the task after a panic.
func supervise(
	ctx context.Context, doing string, warn func(reason, message string), log *zap.Logger, task func(context.Context),
) {
	for {
		p := panics.Catch(func() { task(ctx) })
		if p == nil {
			return
		}
		p.Log(log, zap.String("while", doing))
		warn("InternalError", "The agent panicked while "+doing+", and will try again; its log has the stack")
		if !sleep.For(ctx, checkPeriod) {
			return
		}
	}
}

func (m maintenance) follower() *folder.Follower {
	follower := &folder.Follower{
		Path: m.ManifestDir, SkipUnsupported: m.SkipUnsupported, Store: m.api.Store, Apply: m.api.Apply,
		Warn: m.warn, Event: m.node.Event, SetProblem: m.node.SetProblem, Log: m.log, Applied: m.node.FolderApplied,
	}
	if m.Source.IsSet() {
		follower.Path = cmp.Or(m.ManifestDir, m.sourceDir().EmptyFolder())
		follower.VersionFile = m.sourceDir().VersionFile()
	}
	return follower
}

// every does some work at once, and then in each period until ctx ends.
func every(ctx context.Context, period time.Duration, work func()) {
	for {
		work()
		// The ticks are aligned with the probes', so that the process wakes once for both.
		untilTick := period - time.Duration(time.Now().UnixNano())%period
		if !sleep.For(ctx, untilTick) {
			return
		}
	}
}

func (m maintenance) checkHost(ctx context.Context) {
	every(ctx, checkPeriod, func() {
		m.node.SetProblem("NetworkProblem", m.network.Problems()...)
		m.report("NoReserve", "Cannot set room aside for a full disk: ", m.api.Store.FillReserve())
		if m.api.Access != nil {
			m.report("RevocationNotStored", "Kubeconfigs: ", m.api.Access.SaveRevocations())
		}
	})
}

// followHost passes on to the pods a new address of the host's.
func (m maintenance) followHost(ctx context.Context) {
	address, linksChanged := m.network.HostIP(), m.network.WatchLinks()
	every(ctx, followPeriod, func() {
		if !linksChanged() {
			return
		}
		if now := m.network.HostIP(); now != address {
			address = now
			m.node.HostIPChanged()
		}
	})
}
