package main

import (
	"fmt"
	"net/netip"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/urfave/cli/v2"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"berth/agent/containerd"
	"berth/agent/daemon"
	"berth/specs"
)

func variableFor(flag string) []string {
	return []string{"BERTH_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))}
}

func maxPodsFlag(usage string) cli.Flag {
	return &cli.IntFlag{Name: "max-pods", Value: specs.DefaultMaxPods, EnvVars: variableFor("max-pods"), Usage: usage}
}

func agentCommand() *cli.Command {
	setting := func(name, value, usage string) cli.Flag {
		return &cli.StringFlag{Name: name, Value: value, EnvVars: variableFor(name), Usage: usage}
	}
	return &cli.Command{
		Name: "agent", Usage: "Run the node's daemon",
		UsageText:   "berth agent [options]",
		Description: "Stopping the agent stops no pod.\n\nsudo berth agent",
		Flags: []cli.Flag{
			setting("state-dir", "/var/lib/berth", "keep the store and the logs in `DIR`"),
			setting("run-dir", "/run/berth", "keep what a reboot voids in `DIR`"),
			socketFlag(),
			setting("containerd-address", "", "use the containerd at `SOCKET` (default: "+containerd.DefaultAddress+", or a private one if nothing answers there)"),
			setting("snapshotter", "overlayfs", "unpack images with containerd's snapshotter `NAME`"),
			setting("cgroup-parent", "/berth", "put containers under the cgroup `PATH`"),
			setting("pod-cidr", "10.87.0.0/16", "give pods addresses in `RANGE`"),
			maxPodsFlag("run at most `N` pods"),
			setting("log-level", "info", "log at `LEVEL` and above: info, warn or error"),
		},
		Action: runAgent,
	}
}

func runAgent(c *cli.Context) error {
	if c.NArg() > 0 {
		return usageError(c, "the agent takes no arguments")
	}
	pods, err := netip.ParsePrefix(c.String("pod-cidr"))
	if err != nil {
		return usageError(c, "--pod-cidr must be a range such as 10.87.0.0/16, not %q", c.String("pod-cidr"))
	}
	level, err := zapcore.ParseLevel(c.String("log-level"))
	if err != nil {
		return fmt.Errorf("--log-level: %w", err)
	}
	if c.Int("max-pods") < 1 {
		return usageError(c, "--max-pods must be 1 or more")
	}
	for _, name := range []string{"state-dir", "run-dir", "socket", "snapshotter", "cgroup-parent"} {
		if c.String(name) == "" {
			return usageError(c, "--%s (%s) is empty", name, variableFor(name)[0])
		}
	}
	ctx, stop := signal.NotifyContext(c.Context, os.Interrupt, syscall.SIGTERM)
	defer stop()
	return daemon.Run(ctx, daemon.Options{
		StateDir: c.String("state-dir"), RunDir: c.String("run-dir"), Socket: c.String("socket"),
		ContainerdAddress: c.String("containerd-address"), Snapshotter: c.String("snapshotter"), CgroupParent: c.String("cgroup-parent"),
		PodCIDR: pods, MaxPods: c.Int("max-pods"), Version: version,
	}, newLogger(level))
}

func newLogger(level zapcore.Level) *zap.Logger {
	config := zap.NewDevelopmentEncoderConfig()
	if os.Getenv("JOURNAL_STREAM") != "" { // the journal has its own time
		config.TimeKey = zapcore.OmitKey
	}
	return zap.New(zapcore.NewCore(zapcore.NewConsoleEncoder(config), zapcore.Lock(os.Stderr), level))
}
