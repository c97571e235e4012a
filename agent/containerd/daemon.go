package containerd

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/containerd/containerd/v2/pkg/cap"
	"github.com/moby/sys/userns"
	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// daemon is containerd's process. Containers descend from it and not from the agent, so it bounds what they can have.
type daemon struct{ pid atomic.Int32 }

// dial connects to containerd and learns its process. containerd's own dialer waits for a missing socket. This one
// fails at once, and so do calls.
func (d *daemon) dial(ctx context.Context, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{}).DialContext(ctx, "unix", address)
	if err != nil {
		return nil, err
	}
	pid, err := peerOf(conn.(*net.UnixConn))
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	d.pid.Store(pid)
	return conn, nil
}

// peerOf returns the process at a connection's other end, or 0 for one outside the agent's PID namespace.
func peerOf(conn *net.UnixConn) (int32, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	var peer *unix.Ucred
	controlErr := raw.Control(func(fd uintptr) {
		peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
	})
	if err := errors.Join(controlErr, err); err != nil {
		return 0, err
	}
	return peer.Pid, nil
}

// privileges is the most that runc can give a container.
type privileges struct {
	capabilities []string
	minOOMScore  int
}

// privileges returns containerd's. Where the agent cannot see that process, its own stand in.
func (d *daemon) privileges() (privileges, error) {
	pid := int(d.pid.Load())
	if pid == 0 {
		pid = os.Getpid()
	}
	return privilegesOf(procfs.DefaultMountPoint, pid, userns.RunningInUserNS())
}

func privilegesOf(proc string, pid int, inUserNamespace bool) (privileges, error) {
	fs, err := procfs.NewFS(proc)
	if err != nil {
		return privileges{}, err
	}
	process, err := fs.Proc(pid)
	if err != nil {
		return privileges{}, err
	}
	status, err := process.NewStatus()
	if err != nil {
		return privileges{}, err
	}
	p := privileges{minOOMScore: -1000}
	p.capabilities, _ = cap.FromBitmap(status.CapBnd) // runc would skip those that have no name yet
	if status.CapBnd&(1<<unix.CAP_SYS_RESOURCE) != 0 && !inUserNamespace {
		return p, nil
	}
	// Without that capability on the host, a process can only be sure to keep the score that it inherits.
	score, err := os.ReadFile(fmt.Sprintf("%s/%d/oom_score_adj", proc, pid))
	if err != nil {
		return privileges{}, err
	}
	p.minOOMScore, err = strconv.Atoi(strings.TrimSpace(string(score)))
	return p, err
}
