package main

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/journal"
	"github.com/urfave/cli/v2"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"k8s.io/apimachinery/pkg/api/resource"

	"berth/agent/containerd"
	"berth/agent/daemon"
	"berth/agent/network"
	"berth/agent/traffic"
)

func agentCommand() *cli.Command {
	setting := func(name, value, usage string) cli.Flag {
		return &cli.StringFlag{Name: name, Value: value, EnvVars: envVars(name), Usage: usage}
	}
	period := func(name string, value time.Duration, usage string) cli.Flag {
		return &cli.DurationFlag{Name: name, Value: value, EnvVars: envVars(name), Usage: usage}
	}
	return &cli.Command{
		Name: "agent", Usage: "Run the node's daemon",
		UsageText:   "berth agent [options]",
		Description: "Stopping the agent stops no pod.\n\nsudo berth agent",
		Flags: append([]cli.Flag{
			setting("state-dir", "/var/lib/berth", "keep the store and the logs in `DIR`"),
			setting("run-dir", "/run/berth", "keep what a reboot clears in `DIR`"),
			socketFlag(),
			setting("manifest-dir", "", "follow the manifests in `DIR`"),
			&cli.BoolFlag{
				Name: "skip-unsupported", EnvVars: envVars("skip-unsupported"),
				Usage: "in the manifest folder and source, skip the kinds that berth does not run",
			},
			setting("listen", "", "serve kubectl over mutual TLS at `ADDRESS`, such as :6443"),
			setting("metrics-address", "", "serve Prometheus metrics, to anybody, at `ADDRESS`, such as 127.0.0.1:10255"),
			setting("containerd-address", "", "use the containerd at `SOCKET` (default: "+
				containerd.DefaultAddress+", or a private one if nothing answers there)"),
			&cli.BoolFlag{
				Name: "switch-containerd", EnvVars: envVars("switch-containerd"),
				Usage: "start the pods again, although they ran in another containerd",
			},
			setting("snapshotter", "overlayfs", "unpack images with containerd's snapshotter `NAME`"),
			setting("oci-runtime", containerd.AutoOCIRuntime,
				"make new containers with `PROGRAM`; auto is crun where that is installed and works, or else runc"),
			setting("cgroup-parent", "/berth", "put containers under the cgroup `PATH`"),
			setting("pod-cidr", "10.87.0.0/16", "give pods addresses in `RANGE`"),
			setting("service-cidr", network.DefaultServices.String(), "give Services addresses in `RANGE`"),
			period("drain", traffic.DefaultDrain,
				"wait for `TIME` between taking a pod out of its Services and stopping it"),
			&cli.StringSliceFlag{
				Name: "runtime-class", EnvVars: envVars("runtime-class"),
				Usage: "serve a runtimeClassName, as `NAME=RUNTIME`: gvisor=io.containerd.runsc.v1, or crun=/usr/bin/crun",
			},
			setting("docker-config", "/root/.docker/config.json", "take credentials for registries from `FILE`"),
			setting("hosts-dir", "/etc/containerd/certs.d",
				"take mirrors and CAs from the hosts.toml files in `DIR`"),
			period("pull-timeout", time.Minute, "give up a pull when the registry sends nothing for `TIME`"),
			&cli.IntFlag{
				Name: "max-concurrent-downloads", EnvVars: envVars("max-concurrent-downloads"), Value: 3,
				Usage: "fetch at most `N` layers of an image at once",
			},
			setting("log-dir", "", "keep containers' logs in `DIR`/pods; log shippers expect /var/log "+
				"(default: var-log in the state folder)"),
			setting("log-size", "10Mi", "keep `SIZE` bytes of each container's log"),
			period("keep-deleted-claims", daemon.DefaultKeepDeletedClaims,
				"keep a deleted claim's data as a snapshot for `TIME`, or with 0 not at all"),
			period("freeze-timeout", daemon.DefaultFreezeTimeout, "freeze pods for at most `TIME` to copy their claim"),
			maxPodsFlag("run at most `N` pods"),
			&cli.Int64Flag{
				Name: "pids-limit", EnvVars: envVars("pids-limit"), DefaultText: "4096, or less on a small host",
				Usage: "let each new container have `N` processes and threads, or with 0 any number",
			},
			setting("log-level", "info", "log at `LEVEL` and above: debug, info, warn or error"),
		}, slices.Concat(sourceFlags(), ingressFlags())...),
		Action: runAgent,
	}
}

func runAgent(c *cli.Context) error {
	options, err := agentOptions(c)
	if err != nil {
		return err
	}
	level, err := zapcore.ParseLevel(c.String("log-level"))
	if err != nil {
		return fmt.Errorf("--log-level: %w", err)
	}
	ctx, stop := signal.NotifyContext(c.Context, os.Interrupt, syscall.SIGTERM)
	defer stop()
	return daemon.Run(ctx, options, newLogger(level))
}

func agentOptions(c *cli.Context) (o daemon.Options, err error) {
	logSize, sizeErr := resource.ParseQuantity(c.String("log-size"))
	o = daemon.Options{
		Version:           version,
		StateDir:          c.String("state-dir"),
		LogDir:            c.String("log-dir"),
		RunDir:            c.String("run-dir"),
		Socket:            c.String("socket"),
		ContainerdAddress: c.String("containerd-address"),
		Switch:            c.Bool("switch-containerd"),
		Snapshotter:       c.String("snapshotter"),
		CgroupParent:      c.String("cgroup-parent"),
		RuntimeClasses:    map[string]string{},
		DockerConfig:      c.String("docker-config"),
		HostsDir:          c.String("hosts-dir"),
		PullTimeout:       c.Duration("pull-timeout"),
		ManifestDir:       c.String("manifest-dir"),
		SkipUnsupported:   c.Bool("skip-unsupported"),
		Listen:            c.String("listen"),
		MetricsAddress:    c.String("metrics-address"),
		Drain:             c.Duration("drain"),
		KeepDeletedClaims: c.Duration("keep-deleted-claims"),
		FreezeTimeout:     c.Duration("freeze-timeout"),
		MaxPods:           c.Int("max-pods"),
		LogSize:           logSize.Value(),
		PidsLimit:         c.Int64("pids-limit"),
	}
	if !c.IsSet("pids-limit") {
		o.PidsLimit = containerd.DefaultPidsLimit()
	}
	o.MaxConcurrentDownloads = c.Int("max-concurrent-downloads")
	switch {
	case c.NArg() > 0:
		return o, usageError(c, "the agent takes no arguments")
	case o.MaxPods < 1:
		return o, usageError(c, "--max-pods must be 1 or more")
	case o.PidsLimit != 0 && (o.PidsLimit < 32 || o.PidsLimit > 1<<22): // runc's own threads, and the kernel's maximum
		return o, usageError(c, "--pids-limit must be from 32 to 4194304, or 0 for no limit")
	case o.KeepDeletedClaims < 0:
		return o, usageError(c, "--keep-deleted-claims must be 0 or more")
	case o.FreezeTimeout <= 0:
		return o, usageError(c, "--freeze-timeout must be more than 0")
	case o.Drain < 0:
		return o, usageError(c, "--drain must be 0 or more")
	case o.MaxConcurrentDownloads < 1:
		return o, usageError(c, "--max-concurrent-downloads must be 1 or more")
	case o.PullTimeout <= 0:
		return o, usageError(c, "--pull-timeout must be more than 0")
	case sizeErr != nil || o.LogSize < 64<<10:
		return o, usageError(c, "--log-size must be a size of 64Ki or more, such as 10Mi, not %q", c.String("log-size"))
	}
	for _, name := range []string{"state-dir", "run-dir", "socket", "snapshotter", "cgroup-parent"} {
		if c.String(name) == "" {
			return o, usageError(c, "--%s (%s) is empty", name, envVars(name)[0])
		}
	}
	for name, prefix := range map[string]*netip.Prefix{"pod-cidr": &o.PodCIDR, "service-cidr": &o.ServiceCIDR} {
		*prefix, err = netip.ParsePrefix(c.String(name))
		if err != nil {
			return o, usageError(c, "--%s must be a range such as 10.87.0.0/16, not %q", name, c.String(name))
		}
	}
	o.OCIRuntime, err = ociRuntime(c)
	if err != nil {
		return o, err
	}
	classes := strings.Join(c.StringSlice("runtime-class"), ",")
	for class := range strings.FieldsFuncSeq(classes, func(r rune) bool { return r == ',' }) {
		name, runtime, _ := strings.Cut(strings.TrimSpace(class), "=")
		o.RuntimeClasses[name] = runtime
		if name == "" || runtime == "" {
			return o, usageError(c, "--runtime-class must be NAME=RUNTIME, not %q", class)
		}
	}
	o.Source, err = sourceOptions(c)
	if err != nil {
		return o, err
	}
	o.Ingress, err = ingressOptions(c)
	return o, err
}

// ociRuntime returns an absolute path, because a shim has another working folder and may have another PATH.
func ociRuntime(c *cli.Context) (string, error) {
	program := c.String("oci-runtime")
	if program == containerd.AutoOCIRuntime {
		return program, nil
	}
	path, err := exec.LookPath(program)
	if err != nil {
		return "", usageError(c, "--oci-runtime must be auto, or a program such as runc or crun: %v", err)
	}
	return filepath.Abs(path)
}

func newLogger(level zapcore.Level) *zap.Logger {
	encoder := zapcore.NewConsoleEncoder(zap.NewDevelopmentEncoderConfig())
	if toJournal, _ := journal.StderrIsJournalStream(); toJournal {
		encoder = daemon.JournalEncoder()
	}
	return zap.New(zapcore.NewCore(encoder, zapcore.Lock(os.Stderr), level))
}
