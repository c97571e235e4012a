package daemon

import (
	"context"
	"fmt"
	"math"
	"os"
	"os/exec"
	"strings"
	"sync"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"

	"berth/internal/sleep"
	"berth/specs"
	"berth/store"
)

const (
	// statusInterval is the least time between two status lines.
	statusInterval = time.Second
	// stopMargin is what a shutdown allows beyond the drain and the longest grace period, for signalling and reaping.
	stopMargin = 15 * time.Second
	// exitMargin is what systemd is asked to allow beyond that, for the agent to end.
	exitMargin = 30 * time.Second
)

// supervised is what systemd's supervision needs of an agent.
type supervised interface {
	Synced() <-chan struct{}
	Ping(ctx context.Context) error
	StopPods(ctx context.Context) error
}

// unit is the agent's side of its systemd unit.
type unit struct {
	agent   supervised
	objects *store.Store
	drain   time.Duration
	log     *zap.Logger

	notify       func(state string)
	watchdog     time.Duration // zero if there is none
	shuttingDown func(context.Context) bool
}

// reportToSystemd keeps systemd informed until the agent is asked to end, and returns when it may.
// The agent must run on until then: if the host is going down, it has its pods to stop.
func reportToSystemd(
	ctx context.Context, stopRequested <-chan struct{}, agent supervised,
	objects *store.Store, drain time.Duration, log *zap.Logger,
) {
	if os.Getenv("NOTIFY_SOCKET") == "" {
		select {
		case <-stopRequested:
		case <-ctx.Done():
		}
		return
	}
	watchdog, err := systemd.SdWatchdogEnabled(false)
	if err != nil {
		log.Error("cannot feed systemd's watchdog", zap.Error(err))
	}
	u := unit{
		agent:        agent,
		objects:      objects,
		drain:        drain,
		log:          log,
		notify:       notify,
		watchdog:     watchdog,
		shuttingDown: hostIsShuttingDown,
	}
	u.run(ctx, stopRequested)
}

func notify(state string) { _, _ = systemd.SdNotify(false, state) } // fails only where nobody listens

// hostIsShuttingDown tells a shutdown from a stop or restart of the unit. The signal is the same.
func hostIsShuttingDown(ctx context.Context) bool {
	return strings.TrimSpace(systemctl(ctx, "is-system-running")) == "stopping"
}

// systemctl returns what a query prints, whatever its exit code.
func systemctl(ctx context.Context, args ...string) string {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	query := exec.CommandContext(ctx, "systemctl", args...)
	query.Env = []string{} // with NOTIFY_SOCKET it would speak for the unit
	output, _ := query.Output()
	return string(output)
}

func (u *unit) run(ctx context.Context, stopRequested <-chan struct{}) {
	serving, stop := context.WithCancel(ctx)
	var reporting sync.WaitGroup
	reporting.Go(func() { u.showStatus(serving) })
	if u.watchdog > 0 {
		reporting.Go(func() { u.feedWatchdog(serving) })
	}
	select {
	case <-stopRequested:
	case <-ctx.Done():
	}
	stop()
	reporting.Wait()
	if ctx.Err() != nil {
		return
	}
	u.notify(systemd.SdNotifyStopping)
	if u.shuttingDown(ctx) {
		u.stopPods(ctx)
	} else {
		u.notify("STATUS=stopped; pods run on")
	}
}

// feedWatchdog notifies systemd only while the agent's loop responds.
func (u *unit) feedWatchdog(ctx context.Context) {
	for u.agent.Ping(ctx) == nil {
		u.notify(systemd.SdNotifyWatchdog)
		if !sleep.For(ctx, u.watchdog/4) {
			return
		}
	}
}

func (u *unit) showStatus(ctx context.Context) {
	u.notify("STATUS=waiting for containerd")
	select {
	case <-u.agent.Synced():
	case <-ctx.Done():
		return
	}
	for shown := ""; ; {
		pods, version := u.objects.List(specs.Pods, "")
		if status := statusOf(pods); status != shown {
			u.notify("STATUS=" + status)
			shown = status
		}
		if changes, more, err := u.objects.Since(version); err == nil && len(changes) == 0 {
			select {
			case <-more:
			case <-ctx.Done():
			}
		}
		if !sleep.For(ctx, statusInterval) {
			return
		}
	}
}

// statusOf leaves out the pods that have ended or are ending.
func statusOf(pods []specs.Record) string {
	ready, all := 0, 0
	for _, record := range pods {
		if p := record.Object.(*corev1.Pod); p.DeletionTimestamp == nil && !specs.IsTerminal(p) {
			all++
			if specs.IsReady(p) {
				ready++
			}
		}
	}
	return fmt.Sprintf("%d of %d pods ready", ready, all)
}

func (u *unit) stopPods(ctx context.Context) {
	pods, _ := u.objects.List(specs.Pods, "")
	var grace time.Duration
	for _, record := range pods {
		if p := record.Object.(*corev1.Pod); !specs.IsTerminal(p) {
			seconds := min(*p.Spec.TerminationGracePeriodSeconds, math.MaxInt32)
			grace = max(grace, time.Duration(seconds)*time.Second)
		}
	}
	timeout := u.drain + grace + stopMargin
	u.notify(fmt.Sprintf("STATUS=stopping pods\nEXTEND_TIMEOUT_USEC=%d", (timeout + exitMargin).Microseconds()))
	u.log.Info("the host is going down; stopping all pods", zap.Duration("within", timeout))
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := u.agent.StopPods(ctx); err != nil {
		u.log.Error("some pods have not stopped, and are left to systemd", zap.Error(err))
		return
	}
	u.log.Info("all pods have stopped")
}
