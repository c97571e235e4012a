// Package kustomize finds kustomizations, tells which files they read, and renders them with a program from PATH.
package kustomize

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	"berth/specs"
)

const (
	// timeout leaves room for a slow board to clone a remote base.
	timeout        = time.Minute
	maxStderrBytes = 16 << 10
)

// ErrNoTool is returned when there is nothing to render a kustomization with.
var ErrNoTool = errors.New("a kustomization needs kustomize or kubectl to render it, and neither is on PATH")

var (
	errTimeout  = fmt.Errorf("it took more than %v", timeout)
	errTooLarge = fmt.Errorf("its output is more than %d MiB", specs.MaxApplyBytes>>20)
)

// Tool is a program that renders kustomizations.
type Tool struct {
	Path       string
	subcommand string
}

// FindTool looks on PATH for kustomize, and then for kubectl.
func FindTool() (Tool, error) {
	for _, tool := range []Tool{{"kustomize", "build"}, {"kubectl", "kustomize"}} {
		if path, err := exec.LookPath(tool.Path); err == nil {
			return Tool{path, tool.subcommand}, nil
		}
	}
	return Tool{}, ErrNoTool
}

// Render returns the manifests of the kustomization in a folder.
func (t Tool) Render(ctx context.Context, dir string) ([]byte, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, errTimeout)
	defer cancel()
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	stdout := cappedBuffer{limit: specs.MaxApplyBytes, overflow: func() { abort(errTooLarge) }}
	stderr := cappedBuffer{limit: maxStderrBytes, overflow: func() {}}

	cmd := exec.CommandContext(ctx, t.Path, t.subcommand, ".") // so that no folder's name is taken for a flag or a URL
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, &stdout, &stderr
	// In a session of its own, the git that it starts for a remote base can be killed along with it.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = 5 * time.Second
	err := run(cmd)

	switch complaint := withoutWarnings(stderr.data.String()); {
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	case err == nil:
		return stdout.data.Bytes(), nil
	case complaint != "":
		err = errors.New(complaint)
	}
	return nil, fmt.Errorf("%s %s cannot render the kustomization: %w", filepath.Base(t.Path), t.subcommand, err)
}

func run(cmd *exec.Cmd) error {
	runtime.LockOSThread() // Pdeathsig is sent when the parent's thread ends
	defer runtime.UnlockOSThread()
	if err := cmd.Start(); err != nil {
		return err
	}
	// With the score that it inherits from the agent, a lack of memory would kill pods first.
	// The write fails if it has exited already.
	_ = os.WriteFile(fmt.Sprintf("/proc/%d/oom_score_adj", cmd.Process.Pid), []byte("1000"), 0)
	return cmd.Wait()
}

// withoutWarnings puts a tool's error on one line, without the notices of deprecated fields that precede it.
func withoutWarnings(stderr string) string {
	var words []string
	for line := range strings.Lines(stderr) {
		if !strings.HasPrefix(line, "# Warning:") {
			words = append(words, strings.Fields(line)...)
		}
	}
	return strings.TrimPrefix(strings.TrimPrefix(strings.Join(words, " "), "Error: "), "error: ")
}

// cappedBuffer drops what is written past its limit.
type cappedBuffer struct {
	data     bytes.Buffer
	limit    int
	overflow func()
}

func (b *cappedBuffer) Write(p []byte) (int, error) {
	room := b.limit - b.data.Len()
	if len(p) > room {
		b.overflow()
	}
	b.data.Write(p[:min(len(p), room)])
	return len(p), nil
}
