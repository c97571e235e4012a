// Package sandbox makes what the containers of a pod share: network, IPC and
// UTS namespaces, /dev/shm, and the files hosts, hostname and resolv.conf.
//
// Namespaces are held by bind mounts, so they need no pause container. It all
// lives in one folder for each pod, on a file system that a reboot empties.
package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"berth/agent/pod"
)

// The entries of a sandbox's folder.
const (
	netFile     = "net"
	ipcFile     = "ipc"
	utsFile     = "uts"
	shmDir      = "shm"
	servingFile = "serving"
	// writtenResolver is resolv.conf as berth last wrote it. Containers may change their own.
	writtenResolver = "resolv.given"
	// dnsFile marks a sandbox that was made with the node's DNS server in its resolv.conf.
	dnsFile = "dns"
	// addressFile is written last. A sandbox without it is half made, and no container has used it.
	addressFile = "address"
)

type network interface {
	Attach(namespace string) (netip.Addr, error)
	HostIP() netip.Addr
}

// Sandboxes keeps pods' sandboxes under one folder.
type Sandboxes struct {
	// ServiceRange has the addresses of the node's DNS server. Without it, pods get the host's servers.
	ServiceRange netip.Prefix

	folder   string
	nodeName string
	network  network
}

// New returns the sandboxes under a folder.
func New(folder, nodeName string, podNetwork network) *Sandboxes {
	return &Sandboxes{folder: folder, nodeName: nodeName, network: podNetwork}
}

func (s *Sandboxes) path(uid types.UID, name string) string {
	return filepath.Join(s.folder, string(uid), name)
}

// Lookup returns a pod's sandbox if it is complete.
func (s *Sandboxes) Lookup(p *corev1.Pod) (pod.Sandbox, bool) {
	text, _ := os.ReadFile(s.path(p.UID, addressFile))
	words := append(strings.Fields(string(text)), "") // one from an earlier release has no ID
	if len(words) < 3 || !isNamespace(s.path(p.UID, ipcFile)) {
		return pod.Sandbox{}, false
	}
	_, err := os.Stat(s.path(p.UID, servingFile))
	sandbox := pod.Sandbox{
		IP:         words[0],
		HostIP:     words[1],
		ID:         words[2],
		Hostname:   s.hostname(p),
		Namespaces: s.namespaces(p),
		Mounts:     []pod.Mount{{Source: s.path(p.UID, shmDir), Target: "/dev/shm"}},
		Serving:    err == nil,
	}
	if p.Spec.HostNetwork { // the host's address may have changed since
		sandbox.IP = s.network.HostIP().String()
		sandbox.HostIP = sandbox.IP
	}
	if p.Spec.HostIPC {
		sandbox.Namespaces.IPC = ""
		sandbox.Mounts[0].Source = "/dev/shm"
	}
	for _, name := range etcFiles {
		sandbox.Mounts = append(sandbox.Mounts, pod.Mount{Source: s.path(p.UID, name), Target: "/etc/" + name})
	}
	return sandbox, true
}

// MarkServing implements pod.Sandboxes.
func (s *Sandboxes) MarkServing(uid types.UID, serving bool) error {
	if serving {
		return os.WriteFile(s.path(uid, servingFile), nil, 0o600)
	}
	return os.RemoveAll(s.path(uid, servingFile))
}

// namespaces has an IPC namespace even for a pod that will not join it: that is the sign of a
// sandbox which is still mounted.
func (s *Sandboxes) namespaces(p *corev1.Pod) pod.Namespaces {
	if p.Spec.HostNetwork {
		return pod.Namespaces{IPC: s.path(p.UID, ipcFile)}
	}
	paths := pod.Namespaces{Network: s.path(p.UID, netFile), IPC: s.path(p.UID, ipcFile)}
	// runc reads the host's whole mount table five times for each container. So a pod with only one container gets no
	// bind mount for its UTS namespace.
	if len(p.Spec.InitContainers)+len(p.Spec.Containers) == 1 {
		paths.Hostname = s.hostname(p)
	} else {
		paths.UTS = s.path(p.UID, utsFile)
	}
	return paths
}

// Ensure returns a pod's sandbox, creating it if it is missing or incomplete.
func (s *Sandboxes) Ensure(p *corev1.Pod) (pod.Sandbox, error) {
	if sandbox, ok := s.Lookup(p); ok {
		return sandbox, nil
	}
	if err := s.Remove(p.UID); err != nil {
		return pod.Sandbox{}, err
	}
	if err := s.create(p); err != nil {
		return pod.Sandbox{}, errors.Join(err, s.Remove(p.UID))
	}
	sandbox, ok := s.Lookup(p)
	if !ok {
		return pod.Sandbox{}, fmt.Errorf("the sandbox in %s vanished as it was made", s.path(p.UID, ""))
	}
	return sandbox, nil
}

func (s *Sandboxes) create(p *corev1.Pod) error {
	// Containers can write to their files in /etc, and must not fill /run that way.
	if err := mountTmpfs("tmpfs", s.path(p.UID, ""), fmt.Sprint("mode=700,size=", maxHosts)); err != nil {
		return err
	}
	if err := mountTmpfs("shm", s.path(p.UID, shmDir), "mode=1777,size=64m"); err != nil {
		return err
	}
	namespaces := s.namespaces(p)
	if err := makeNamespaces(namespaces, s.hostname(p)); err != nil {
		return fmt.Errorf("making the pod's namespaces: %w", err)
	}
	hostIP := s.network.HostIP()
	ip := hostIP
	if !p.Spec.HostNetwork {
		var err error
		ip, err = s.network.Attach(namespaces.Network)
		if err != nil {
			return err
		}
	}
	if err := s.writeEtcFiles(p, ip); err != nil {
		return err
	}
	return os.WriteFile(s.path(p.UID, addressFile), fmt.Appendf(nil, "%s %s %s\n", ip, hostIP, pod.RandomID()), 0o600)
}

func mountTmpfs(name, folder, options string) error {
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return err
	}
	const flags = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
	if err := unix.Mount(name, folder, "tmpfs", flags, options); err != nil {
		return fmt.Errorf("mounting %s: %w", folder, err)
	}
	return nil
}

// Remove unmounts a pod's namespaces and deletes its files. The kernel then frees its address.
func (s *Sandboxes) Remove(uid types.UID) error {
	if err := os.Remove(s.path(uid, addressFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// The folder takes the mounts in it along, except in a sandbox from an earlier release, where it is not a mount.
	for _, name := range []string{"", netFile, ipcFile, utsFile, shmDir} {
		err := unix.Unmount(s.path(uid, name), unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
		if err != nil && !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOENT) { // not mounted, not there
			return fmt.Errorf("unmounting %s: %w", s.path(uid, name), err)
		}
	}
	return os.RemoveAll(s.path(uid, ""))
}

// List returns the pods that have a sandbox, complete or not.
func (s *Sandboxes) List() ([]types.UID, error) { return pod.Folders(s.folder) }
