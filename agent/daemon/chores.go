package daemon

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"

	"berth/agent"
	"berth/agent/api"
	"berth/agent/folder"
	"berth/agent/images"
	"berth/agent/internal/panics"
	"berth/agent/logfile"
	"berth/agent/network"
	"berth/agent/sandbox"
	"berth/specs"
)

const (
	trimPeriod   = 2 * time.Second
	followPeriod = 4 * time.Second
	// checkPeriod is for what seldom changes: the reserve, and the host's firewall and routes.
	checkPeriod = time.Minute
)

// chores is the work beside running pods that keeps a node going with nobody there.
type chores struct {
	Options
	node      *agent.Agent
	api       api.Parts
	network   *network.Network
	sandboxes *sandbox.Sandboxes
	log       *zap.Logger
}

func (c chores) warn(reason, message string) { c.node.Warn(nil, reason, message) }

// report makes an error the node's problem for a reason. nil ends that problem.
func (c chores) report(reason, prefix string, err error) {
	if err == nil {
		c.node.SetProblem(reason)
	} else {
		c.node.SetProblem(reason, prefix+err.Error())
	}
}

// run works until ctx ends.
func (c chores) run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	start := func(doing string, chore func(context.Context)) {
		running.Go(func() { supervise(ctx, doing, c.warn, c.log, chore) })
	}
	start("capping logs", c.capLogs)
	start("tuning the heap", c.shedMemory)
	start("following the host's address", c.followHost)
	start("checking the host", c.checkHost)
	start("keeping the network", func(ctx context.Context) {
		c.network.Keep(ctx, func(what string) { c.warn("NetworkMended", "Something else had changed "+what) })
	})
	start("copying the store", func(ctx context.Context) {
		c.api.Store.MaintainCopy(ctx, func(err error) { c.report("FailedCopy", "Cannot refresh the store's copy: ", err) })
	})
	select { // the rest must know of every pod
	case <-ctx.Done():
		return
	case <-c.node.Surveyed():
	}
	start("collecting images", func(ctx context.Context) {
		images.Collector{Store: c.api.Store, Runtime: c.api.Runtime, Problems: c.node}.Keep(ctx, c.warn)
	})
	if c.ManifestDir != "" {
		start("following the manifest folder", c.followFolder)
	}
}

// supervise runs a chore until it returns. After a panic it starts it again.
func supervise(ctx context.Context, doing string, warn func(reason, message string), log *zap.Logger, chore func(context.Context)) {
	for {
		p := panics.Catch(func() { chore(ctx) })
		if p == nil {
			return
		}
		p.Log(log, zap.String("while", doing))
		warn("InternalError", "The agent panicked while "+doing+", and will try again; its log has the stack")
		if !pause(ctx, checkPeriod) {
			return
		}
	}
}

func (c chores) followFolder(ctx context.Context) {
	follower := &folder.Follower{
		Path: c.ManifestDir, SkipUnsupported: c.SkipUnsupported, Store: c.api.Store, Apply: c.api.Apply,
		Warn: c.warn, Event: c.node.Event, SetProblem: c.node.SetProblem, Log: c.log,
	}
	follower.Run(ctx)
}

func every(ctx context.Context, period time.Duration, work func()) {
	for {
		work()
		select {
		case <-ctx.Done():
			return
		case <-time.After(period - time.Duration(time.Now().UnixNano())%period): // in step with the probes, to wake the process once
		}
	}
}

func (c chores) checkHost(ctx context.Context) {
	every(ctx, checkPeriod, func() {
		c.node.SetProblem("NetworkProblem", c.network.Problems()...)
		c.report("NoReserve", "Cannot set room aside for a full disk: ", c.api.Store.FillReserve())
	})
}

// followHost passes on to the pods a new address or new name servers of the host's.
func (c chores) followHost(ctx context.Context) {
	address, resolvers := c.network.HostIP(), "not read yet"
	every(ctx, followPeriod, func() {
		if now := c.network.HostIP(); now != address {
			address = now
			c.node.HostReaddressed()
		}
		if now := sandbox.HostResolvers(); now != resolvers {
			resolvers = now
			pods, _ := c.api.Store.List(specs.Pods, "")
			for _, record := range pods {
				if err := c.sandboxes.RefreshResolver(record.Object.(*corev1.Pod)); err != nil {
					c.node.Warn(record.Object, "FailedResolverUpdate", err.Error())
				}
			}
		}
	})
}

// capLogs keeps each container's log, and a private containerd's, within its size.
func (c chores) capLogs(ctx context.Context) {
	every(ctx, trimPeriod, func() {
		var failures []string
		names, _ := fs.Glob(os.DirFS(c.StateDir), "logs/*/*.log") // the pattern is sound
		for _, name := range append(names, "containerd/containerd.log") {
			if err := logfile.Trim(filepath.Join(c.StateDir, name), c.LogSize); err != nil && !errors.Is(err, fs.ErrNotExist) {
				failures = append(failures, "Cannot cap "+name+", so it may fill the disk: "+err.Error())
			}
		}
		c.node.SetProblem("FailedLogCap", failures...)
	})
}
