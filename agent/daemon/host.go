package daemon

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/user"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"berth/agent/containerd"
	"berth/store"
)

// socketGroup may use the socket, if the host has such a group.
const socketGroup = "berth"

func currentBoot() (store.Boot, error) {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	var uptime unix.Timespec
	err = errors.Join(err, unix.ClockGettime(unix.CLOCK_MONOTONIC, &uptime))
	return store.Boot{ID: strings.TrimSpace(string(id)), Uptime: time.Duration(uptime.Nano())}, err
}

func capacityOf(stateDir string) (corev1.ResourceList, error) {
	var host unix.Sysinfo_t
	var disk unix.Statfs_t
	err := errors.Join(unix.Sysinfo(&host), unix.Statfs(stateDir, &disk))
	amount := func(count, unit uint64) resource.Quantity {
		return *resource.NewQuantity(int64(count*unit), resource.BinarySI)
	}
	memory := uint64(host.Totalram) //nolint:unconvert // it has 32 bits on armv7
	return corev1.ResourceList{
		corev1.ResourceCPU:              *resource.NewQuantity(int64(runtime.NumCPU()), resource.DecimalSI),
		corev1.ResourceMemory:           amount(memory, uint64(host.Unit)),
		corev1.ResourceEphemeralStorage: amount(disk.Blocks, uint64(disk.Bsize)),
	}, err
}

// listen opens the API's socket with mode 0660, in place of one that a killed agent left.
func listen(path string) (net.Listener, error) {
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
		if containerd.Reachable(path) {
			return nil, fmt.Errorf("another program is already listening on %s; "+
				"stop it, or pass another --socket", path)
		}
		if err := os.Remove(path); err != nil {
			return nil, err
		}
	}
	// The mode is narrowed before the socket has a name, so that no umask leaves it open for a moment.
	config := net.ListenConfig{Control: func(_, _ string, conn syscall.RawConn) (err error) {
		controlErr := conn.Control(func(fd uintptr) { err = unix.Fchmod(int(fd), 0o600) })
		return errors.Join(controlErr, err)
	}}
	listener, err := config.Listen(context.Background(), "unix", path)
	if err != nil {
		return nil, err
	}
	if group, lookupErr := user.LookupGroup(socketGroup); lookupErr == nil {
		gid, _ := strconv.Atoi(group.Gid)
		err = os.Chown(path, -1, gid)
	}
	err = errors.Join(err, os.Chmod(path, 0o660))
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}
