package sandbox

import (
	"errors"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"berth/agent/pod"
)

// podSysctls let a process without privileges bind low ports and ping, within its pod.
var podSysctls = map[string]string{
	"/proc/sys/net/ipv4/ip_unprivileged_port_start": "0",
	"/proc/sys/net/ipv4/ping_group_range":           "0 2147483647",
}

// makeNamespaces makes a new namespace for each path that is given, and binds it there.
func makeNamespaces(paths pod.Namespaces, hostname string) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		var t thread
		err := t.furnish(paths, hostname)
		if backErr := t.goBack(); backErr != nil {
			err = errors.Join(err, backErr) // the thread stays locked, and so ends with this goroutine
		} else {
			runtime.UnlockOSThread()
		}
		done <- err
	}()
	return <-done
}

// thread is a locked thread, with the namespaces that it has left.
type thread struct{ homes []*os.File }

func (t *thread) furnish(paths pod.Namespaces, hostname string) error {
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

func (t *thread) enterNew(name string, flag int, bindTo string) error {
	own := "/proc/thread-self/ns/" + name
	home, err := os.Open(own)
	if err != nil {
		return err
	}
	t.homes = append(t.homes, home)
	if err := unix.Unshare(flag); err != nil {
		return os.NewSyscallError("unshare", err)
	}
	if err := os.WriteFile(bindTo, nil, 0o600); err != nil {
		return err
	}
	return os.NewSyscallError("mount", unix.Mount(own, bindTo, "", unix.MS_BIND, ""))
}

func (t *thread) goBack() (err error) {
	for _, home := range t.homes {
		err = errors.Join(err, os.NewSyscallError("setns", unix.Setns(int(home.Fd()), 0)), home.Close())
	}
	return err
}

func isNamespace(path string) bool {
	var fs unix.Statfs_t
	return unix.Statfs(path, &fs) == nil && fs.Type == unix.NSFS_MAGIC
}
