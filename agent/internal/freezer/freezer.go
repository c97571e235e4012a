// Package freezer stops the processes of some cgroups for a bounded time.
//
// A watchdog process is started before anything is frozen. It thaws the cgroups when the time is up or the agent dies.
// Should both die, the next agent thaws what a file lists.
package freezer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"berth/internal/sleep"
)

// Command is the hidden command that calls Watch.
const Command = "thaw"

// ErrTimeout means that the cgroups were thawed because their time was up.
var ErrTimeout = errors.New("the pods may not be frozen any longer")

// Freezer freezes one set of cgroups at a time. Its value is the file that lists them, which a reboot must clear.
type Freezer string

// While calls work while some cgroups are frozen. They are folders of cgroup v2, or of v1's freezer.
// It returns nil only if they were frozen all the time.
func (f Freezer) While(
	ctx context.Context, cgroups []string, limit time.Duration, work func(context.Context) error,
) (err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, limit, ErrTimeout)
	defer cancel()
	if err := os.WriteFile(string(f), []byte(strings.Join(cgroups, "\n")), 0o600); err != nil {
		return err
	}
	watchdog := exec.Command("/proc/self/exe", Command, string(f), limit.String())
	watchdog.Args[0] = "berth"
	watchdog.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	// The pipe closes when this process dies.
	if _, err := watchdog.StdinPipe(); err != nil {
		return err
	}
	if err := watchdog.Start(); err != nil {
		return fmt.Errorf("starting the process that thaws the pods: %w", err)
	}
	defer func() {
		err = errors.Join(err, f.Thaw())
		_ = watchdog.Process.Kill()
		_ = watchdog.Wait() // it says that it was killed
	}()
	if err := freeze(ctx, cgroups); err != nil {
		return err
	}
	if err := work(ctx); err != nil {
		return err
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if !areFrozen(cgroups) {
		return errors.New("something else thawed the pods")
	}
	return nil
}

// Thaw lets run whatever is frozen.
func (f Freezer) Thaw() error {
	list, err := os.ReadFile(string(f))
	if err != nil {
		return ignoreGone(err)
	}
	for cgroup := range strings.FieldsFuncSeq(string(list), func(r rune) bool { return r == '\n' }) {
		err = errors.Join(err, ignoreGone(controlOf(cgroup).set(false)))
	}
	if err != nil {
		return fmt.Errorf("thawing: %w", err)
	}
	return ignoreGone(os.Remove(string(f)))
}

// Watch is the watchdog's main function. It thaws once its input ends or the time is up.
func (f Freezer) Watch(input io.Reader, limit time.Duration) error {
	signal.Ignore(syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	ended := make(chan struct{})
	go func() {
		_, _ = io.Copy(io.Discard, input) // an error is an end too
		close(ended)
	}()
	select {
	case <-ended:
	case <-time.After(limit):
	}
	return f.Thaw()
}

// freeze asks again and again, since under cgroup v1 a process that forks can escape one request.
func freeze(ctx context.Context, cgroups []string) error {
	for {
		for _, cgroup := range cgroups {
			if err := controlOf(cgroup).set(true); err != nil {
				return fmt.Errorf("freezing: %w", err)
			}
		}
		if areFrozen(cgroups) {
			return nil
		}
		if !sleep.For(ctx, time.Millisecond) {
			return context.Cause(ctx)
		}
	}
}

func areFrozen(cgroups []string) bool {
	for _, cgroup := range cgroups {
		c := controlOf(cgroup)
		state, err := os.ReadFile(c.stateFile)
		if err != nil || !strings.Contains(string(state), c.frozenState) {
			return false
		}
	}
	return true
}

// control is a cgroup's files, and the words in them.
type control struct{ file, freeze, thaw, stateFile, frozenState string }

func controlOf(cgroup string) control {
	v1 := filepath.Join(cgroup, "freezer.state")
	if _, err := os.Stat(v1); err == nil {
		return control{v1, "FROZEN", "THAWED", v1, "FROZEN"}
	}
	return control{filepath.Join(cgroup, "cgroup.freeze"), "1", "0", filepath.Join(cgroup, "cgroup.events"), "frozen 1"}
}

func (c control) set(frozen bool) error {
	file, err := os.OpenFile(c.file, os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	word := c.thaw
	if frozen {
		word = c.freeze
	}
	_, err = file.WriteString(word)
	return errors.Join(err, file.Close())
}

func ignoreGone(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENODEV) {
		return nil
	}
	return err
}
