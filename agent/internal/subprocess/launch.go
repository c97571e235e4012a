package subprocess

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
)

// self is the running binary, even after an upgrade has replaced its file.
const self = "/proc/self/exe"

// Host is how subprocesses run on a node.
type Host struct {
	// RunDir gets a folder for each subprocess. A reboot must clear it.
	RunDir string
	// Systemd runs each as a transient service that logs to the journal. Otherwise a shell runs it.
	Systemd bool
	// LogDir gets the output of one that a shell runs, as NAME.log.
	LogDir string
}

func (h Host) parent() string { return filepath.Join(h.RunDir, "subprocesses") }

func (h Host) folder(name string) folder { return folder(filepath.Join(h.parent(), name)) }

// LogPath is the file that a subprocess logs to where there is no systemd.
func (h Host) LogPath(name string) string { return filepath.Join(h.LogDir, name+".log") }

// whereLogged says where to find the output of a subprocess.
func (h Host) whereLogged(name string) string {
	if h.Systemd {
		return "'journalctl -t berth-" + name + "'"
	}
	return h.LogPath(name)
}

// currentBuild identifies the running binary.
func currentBuild() (string, error) {
	info, err := os.Stat(self)
	if err != nil {
		return "", err
	}
	return fmt.Sprint(info.Sys().(*syscall.Stat_t).Ino, info.Size(), info.ModTime().UnixNano()), nil
}

// launch starts "berth NAME FOLDER". It is harmless to start one too many: that finds the lock taken, and exits.
func (h Host) launch(ctx context.Context, name string) error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	args := []string{program, name, string(h.folder(name))}
	if h.Systemd {
		return startService(ctx, name, args)
	}
	return startShell(args, h.LogPath(name))
}
