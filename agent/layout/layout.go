// Package layout says where on a host the agent keeps what, for the agent and for the tools that work without it.
package layout

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"berth/agent/containerd"
	"berth/agent/internal/subprocess"
	"berth/agent/pod"
	"berth/agent/volume"
	"berth/store"
)

// The store's settings that say where the pods are.
const (
	// ContainerdSetting is an address, or Private.
	ContainerdSetting = "containerd"
	Private           = "private"
	RunDirSetting     = "run-dir"
)

// ErrLocked is returned by Lock while somebody else has the lock.
var ErrLocked = errors.New("another agent is already running on this host")

// Folders are the agent's two folders: one that lasts, and one that a reboot empties.
type Folders struct{ State, Run string }

// Store is the store's file. The names of its copies begin with the same.
func (f Folders) Store() string { return filepath.Join(f.State, "berth.db") }

// Logs has a folder for each pod.
func (f Folders) Logs() string { return filepath.Join(f.State, "logs") }

// ImageVolumes has a folder for each container whose image declares VOLUMEs.
func (f Folders) ImageVolumes() string { return filepath.Join(f.State, "image-volumes") }

// ManifestSource has the last good version of the manifests from a registry.
func (f Folders) ManifestSource() string { return filepath.Join(f.State, "manifest-source") }

// IngressClosed exists while an upgraded node waits for consent to open the ingress's ports.
func (f Folders) IngressClosed() string { return filepath.Join(f.State, "ingress-closed") }

// Sandboxes has a folder for each pod.
func (f Folders) Sandboxes() string { return filepath.Join(f.Run, "pods") }

// Pipes has the FIFOs of running commands.
func (f Folders) Pipes() string { return filepath.Join(f.Run, "pipes") }

// Frozen lists the containers that are frozen for a snapshot.
func (f Folders) Frozen() string { return filepath.Join(f.Run, "frozen") }

// Services is the file from which an agent with a new store brings the Services back.
func (f Folders) Services() string { return filepath.Join(f.Run, "services.json") }

// Policies is the same for the NetworkPolicies.
func (f Folders) Policies() string { return filepath.Join(f.Run, "policies.json") }

// Ingresses is the same for the Ingresses.
func (f Folders) Ingresses() string { return filepath.Join(f.Run, "ingresses.json") }

// HTTPRoutes is the same for the HTTPRoutes, with what decides where they are served.
func (f Folders) HTTPRoutes() string { return filepath.Join(f.Run, "httproutes.json") }

// Zone has the names that the DNS server answers for.
func (f Folders) Zone() string { return filepath.Join(f.Run, "dns") }

// Volumes are the pods' volumes and the claims.
func (f Folders) Volumes() volume.Volumes {
	return volume.Volumes{
		Disk:    filepath.Join(f.State, "volumes"),
		Memory:  filepath.Join(f.Run, "volumes"),
		Claims:  filepath.Join(f.State, "claims"),
		Mounter: volume.Kernel{},
	}
}

// Containerd is the private containerd, whether or not the agent has ever used it.
func (f Folders) Containerd() containerd.Private {
	return containerd.Private{
		StateDir: filepath.Join(f.State, "containerd"),
		RunDir:   filepath.Join(f.Run, "containerd"),
	}
}

// Subprocesses is how the relay and the ingress run. Like containers, they are systemd's units wherever that runs.
func (f Folders) Subprocesses() subprocess.Host {
	_, err := os.Stat("/run/systemd/system")
	return subprocess.Host{RunDir: f.Run, LogDir: f.State, Systemd: err == nil}
}

// HasPods reports whether any pod has its namespaces here.
func (f Folders) HasPods() bool {
	sandboxes, _ := pod.Folders(f.Sandboxes())
	return len(sandboxes) > 0
}

// Elsewhere returns the other run folder in which a store's pods still have their namespaces, or "".
func (f Folders) Elsewhere(objects *store.Store) string {
	before := objects.Setting(RunDirSetting)
	if before != "" && before != f.Run && (Folders{Run: before}).HasPods() {
		return before
	}
	return ""
}

// Lock keeps agents out until the file is closed: even one with another state folder, which would
// take the pods for leftovers.
func (f Folders) Lock() (*os.File, error) {
	lock, err := os.OpenFile(filepath.Join(f.Run, "lock"), os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		_ = lock.Close()
		return nil, fmt.Errorf("%w (it holds %s); stop it first", ErrLocked, lock.Name())
	}
	return lock, nil
}
