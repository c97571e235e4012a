package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"runtime"
	"strconv"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/types"

	"berth/agent/pod"
)

const maxHostname = 64

// podSysctls let a process without privileges bind low ports and ping, within its pod.
var podSysctls = map[string]string{
	"/proc/sys/net/ipv4/ip_unprivileged_port_start": "0",
	"/proc/sys/net/ipv4/ping_group_range":           "0 2147483647",
}

// makeNamespaces makes a new namespace for each path that is given, and binds it there.
func makeNamespaces(paths pod.Namespaces, hostname string) error {
	if len(hostname) > maxHostname {
		return fmt.Errorf("the host name %s is longer than the kernel's limit of %d; turn off setHostnameAsFQDN",
			hostname, maxHostname)
	}
	return onOwnThread(func(t *thread) error { return t.setUp(paths, hostname) })
}

// Dial connects to a port on a pod's own loopback. A pod on the host's network has the host's.
func (s *Sandboxes) Dial(ctx context.Context, uid types.UID, port uint16) (conn net.Conn, err error) {
	err = onOwnThread(func(t *thread) error {
		if !isNamespace(s.path(uid, ipcFile)) {
			return errors.New("the pod is not running")
		}
		if err := t.join("net", s.path(uid, netFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		conn, err = (&net.Dialer{}).DialContext(ctx, "tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(int(port))))
		return err
	})
	return conn, err
}

func onOwnThread(work func(*thread) error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		var t thread
		err := work(&t)
		if restoreErr := t.restore(); restoreErr != nil {
			err = errors.Join(err, restoreErr) // the thread stays locked, and so ends with this goroutine
		} else {
			runtime.UnlockOSThread()
		}
		done <- err
	}()
	return <-done
}

// thread is a locked OS thread, with the original namespaces to which it must return.
type thread struct{ originals []*os.File }

func (t *thread) setUp(paths pod.Namespaces, hostname string) error {
	if err := t.enterNew("ipc", unix.CLONE_NEWIPC, paths.IPC); err != nil {
		return err
	}
	if paths.UTS != "" {
		if err := t.enterNew("uts", unix.CLONE_NEWUTS, paths.UTS); err != nil {
			return err
		}
		if err := unix.Sethostname([]byte(hostname)); err != nil {
			return os.NewSyscallError("sethostname", err)
		}
	}
	if paths.Network == "" {
		return nil
	}
	if err := t.enterNew("net", unix.CLONE_NEWNET, paths.Network); err != nil {
		return err
	}
	for path, value := range podSysctls {
		if err := os.WriteFile(path, []byte(value), 0); err != nil {
			return err
		}
	}
	return nil
}

const ownNamespaces = "/proc/thread-self/ns/"

func (t *thread) saveOriginal(name string) error {
	original, err := os.Open(ownNamespaces + name)
	if err == nil {
		t.originals = append(t.originals, original)
	}
	return err
}

func (t *thread) join(name, path string) error {
	target, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = target.Close() }()
	if err := t.saveOriginal(name); err != nil {
		return err
	}
	return os.NewSyscallError("setns", unix.Setns(int(target.Fd()), 0))
}

func (t *thread) unshare(name string, flag int) error {
	if err := t.saveOriginal(name); err != nil {
		return err
	}
	return os.NewSyscallError("unshare", unix.Unshare(flag))
}

func (t *thread) enterNew(name string, flag int, bindTo string) error {
	if err := t.unshare(name, flag); err != nil {
		return err
	}
	if err := os.WriteFile(bindTo, nil, 0o600); err != nil {
		return err
	}
	return os.NewSyscallError("mount", unix.Mount(ownNamespaces+name, bindTo, "", unix.MS_BIND, ""))
}

func (t *thread) restore() (err error) {
	for _, original := range t.originals {
		err = errors.Join(err, os.NewSyscallError("setns", unix.Setns(int(original.Fd()), 0)), original.Close())
	}
	return err
}

func isNamespace(path string) bool {
	var fs unix.Statfs_t
	return unix.Statfs(path, &fs) == nil && fs.Type == unix.NSFS_MAGIC
}
