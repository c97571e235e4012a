package subprocess

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

var serviceProperties = []string{
	// Units stop in the opposite order, so it is still there while the agent stops its pods at shutdown.
	"Before=berth.service",
	"After=network.target remote-fs.target",
	"Restart=on-failure",
	"RestartSec=200ms",
	"StartLimitIntervalSec=0",
	"RestartPreventExitStatus=1 203", // it cannot start, or the package has been removed
	"NotifyAccess=main",
	"FileDescriptorStoreMax=" + strconv.Itoa(maxDescriptors),
	"OOMScoreAdjust=-900",
	"SyslogLevel=err",
	"NoNewPrivileges=yes",
	"LockPersonality=yes",
	"RestrictRealtime=yes",
	"RestrictNamespaces=yes",
	"RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6 AF_NETLINK",
	"SystemCallArchitectures=native",
	"SystemCallFilter=@system-service",
	"SystemCallErrorNumber=EPERM",
}

// startService runs a command as a transient service. Its name is unique, because a predecessor may still be draining.
func startService(ctx context.Context, name string, command []string) error {
	args := []string{
		"--quiet", "--collect",
		"--unit=berth-" + name + "-" + strings.ToLower(rand.Text()[:8]),
		"--description=berth's " + name,
		"--property=SyslogIdentifier=berth-" + name,
	}
	for _, property := range serviceProperties {
		args = append(args, "--property="+property)
	}
	run := exec.CommandContext(ctx, "systemd-run", append(args, command...)...)
	run.Env = []string{} // with NOTIFY_SOCKET it would speak for the agent's unit
	if output, err := run.CombinedOutput(); err != nil {
		return fmt.Errorf("systemd-run: %w: %s", err, bytes.TrimSpace(output))
	}
	return nil
}

// storeSocket gives systemd a socket to keep open, and to pass to the next process if this one dies.
func storeSocket(socket Socket, fd int) error {
	return notify("FDSTORE=1\nFDPOLL=0\nFDNAME="+url.QueryEscape(socket.String()), unix.UnixRights(fd))
}

func unstoreSocket(socket Socket) error {
	return notify("FDSTOREREMOVE=1\nFDNAME="+url.QueryEscape(socket.String()), nil)
}

// notify is sd_notify with descriptors. Without systemd it does nothing.
func notify(state string, rights []byte) error {
	address := os.Getenv("NOTIFY_SOCKET")
	if address == "" {
		return nil
	}
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }()
	err = unix.Sendmsg(fd, []byte(state), rights, &unix.SockaddrUnix{Name: address}, 0)
	return os.NewSyscallError("sd_notify", err)
}

// storedInSystemd returns the sockets that systemd has kept from the process before.
func storedInSystemd() (sockets []Socket, fds []int) {
	const firstDescriptor = 3
	for escaped := range strings.FieldsFuncSeq(os.Getenv("LISTEN_FDNAMES"), func(r rune) bool { return r == ':' }) {
		name, _ := url.QueryUnescape(escaped) // storeSocket has escaped it
		network, address, _ := strings.Cut(name, " ")
		sockets = append(sockets, Socket{network, address})
		fds = append(fds, firstDescriptor+len(fds))
	}
	return sockets, fds
}
