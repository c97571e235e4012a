package freezer

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"
)

// TestMain also plays the watchdog, and an agent that is killed while it has a cgroup frozen.
func TestMain(m *testing.M) {
	switch {
	case len(os.Args) == 4 && os.Args[1] == Command:
		limit, _ := time.ParseDuration(os.Args[3])
		_ = Freezer(os.Args[2]).Watch(os.Stdin, limit)
	case len(os.Args) == 4 && os.Args[1] == "die":
		_ = Freezer(os.Args[2]).While(context.Background(), os.Args[3:], time.Hour, func(context.Context) error {
			return syscall.Kill(os.Getpid(), syscall.SIGKILL)
		})
	default:
		m.Run()
	}
}

// newCgroup returns a folder that looks like a cgroup of v1's freezer.
func newCgroup(t *testing.T) (Freezer, []string) {
	cgroup := t.TempDir()
	if err := os.WriteFile(filepath.Join(cgroup, "freezer.state"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	return Freezer(filepath.Join(t.TempDir(), "frozen")), []string{cgroup}
}

func awaitThaw(t *testing.T, f Freezer, cgroups []string) {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		if _, err := os.Stat(string(f)); err != nil && !areFrozen(cgroups) {
			return
		}
	}
	t.Fatal("it is still frozen")
}

func TestWorkIsDoneWhileFrozen(t *testing.T) {
	f, cgroups := newCgroup(t)
	during := false
	err := f.While(t.Context(), cgroups, time.Hour, func(context.Context) error {
		during = areFrozen(cgroups)
		return nil
	})
	if err != nil || !during || areFrozen(cgroups) {
		t.Errorf("error %v, frozen during the work: %t, and after it: %t", err, during, areFrozen(cgroups))
	}
}

func TestWorkThatHangsDoesNotProlongTheFreeze(t *testing.T) {
	f, cgroups := newCgroup(t)
	err := f.While(t.Context(), cgroups, 100*time.Millisecond, func(context.Context) error {
		awaitThaw(t, f, cgroups)
		return nil
	})
	if !errors.Is(err, ErrTimeout) {
		t.Errorf("got %v", err)
	}
}

func TestTheAgentsDeathEndsTheFreeze(t *testing.T) {
	f, cgroups := newCgroup(t)
	if err := exec.Command(os.Args[0], "die", string(f), cgroups[0]).Run(); err == nil {
		t.Fatal("it was not killed")
	}
	awaitThaw(t, f, cgroups)
}
