package containerd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"go.uber.org/zap"

	"berth/internal/sleep"
)

// DefaultAddress is where the system's containerd listens.
const DefaultAddress = "/run/containerd/containerd.sock"

// Reachable reports whether something listens at an address.
func Reachable(address string) bool {
	conn, err := net.DialTimeout("unix", address, time.Second)
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

// Private is a containerd of the agent's own, for hosts where none runs. It
// outlives the agent, as the system's would, and the next agent finds it again.
type Private struct {
	// StateDir holds its images and containers, and RunDir what a reboot clears.
	StateDir, RunDir string
}

// Address is its socket.
func (p Private) Address() string { return filepath.Join(p.RunDir, "containerd.sock") }

// LogPath is the file that it logs to.
func (p Private) LogPath() string { return filepath.Join(p.StateDir, "containerd.log") }

// Installed fails if the host lacks a program that a private containerd needs.
func Installed() error {
	for _, program := range []string{"containerd", "containerd-shim-runc-v2", "runc"} {
		if _, err := exec.LookPath(program); err != nil {
			return fmt.Errorf("%s is not installed; on Debian and Ubuntu, run 'apt-get install containerd runc'", program)
		}
	}
	return nil
}

// Supervise starts it whenever it is not running, until ctx ends.
func (p Private) Supervise(ctx context.Context, log *zap.Logger) {
	for {
		if started, err := p.start(); err != nil {
			log.Error("cannot start a private containerd", zap.Error(err))
		} else if started {
			log.Info("started a private containerd", zap.String("address", p.Address()), zap.String("log", p.LogPath()))
		}
		if !sleep.For(ctx, 2*time.Second) {
			return
		}
	}
}

// start starts containerd unless it is running. The process inherits a lock on its log, which shows that it runs even
// while it is too busy starting to answer.
func (p Private) start() (started bool, err error) {
	if Reachable(p.Address()) {
		return false, nil
	}
	if err := errors.Join(os.MkdirAll(p.StateDir, 0o700), os.MkdirAll(p.RunDir, 0o700)); err != nil {
		return false, err
	}
	log, err := os.OpenFile(p.LogPath(), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return false, err
	}
	defer func() { _ = log.Close() }()
	if err := syscall.Flock(int(log.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		return false, nil // a containerd that is starting holds the lock
	}
	configPath := filepath.Join(p.RunDir, "config.toml")
	if err := os.WriteFile(configPath, p.config(), 0o600); err != nil {
		return false, err
	}
	cmd := exec.Command("containerd", "--config", configPath, "--log-level", "warn")
	cmd.Dir = "/"
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // out of reach of the terminal's Ctrl-C
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "NOTIFY_SOCKET=") })
	if err := cmd.Start(); err != nil {
		return false, err
	}
	go func() { _ = cmd.Wait() }() // only to reap it: it is meant to outlive this process
	return true, nil
}

func (p Private) config() []byte {
	quote := func(path string) []byte {
		quoted, _ := json.Marshal(path) // a JSON string is a TOML string
		return quoted
	}
	return fmt.Appendf(nil, `version = 2
root = %s
state = %s
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
[grpc]
address = %s
`, quote(filepath.Join(p.StateDir, "root")), quote(filepath.Join(p.RunDir, "state")), quote(p.Address()))
}
