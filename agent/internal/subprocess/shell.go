package subprocess

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

// Without systemd, a shell does the two things that a service would get: it restarts the subprocess, and keeps its
// sockets open meanwhile. It takes a small part of the memory that another berth process would.

// restartLoop runs a command until it exits with 0 or 1, or until its binary has gone: see Server.Serve.
const restartLoop = `while :; do "$0" "$@"; case $? in 0 | 1 | 126 | 127) exit ;; esac; sleep 0.2; done`

// The shell holds both ends of a socket pair, and each process that it starts inherits them. The pair has one unread
// message, with the sockets that are served. The kernel keeps those open for as long as the message exists.
const (
	storeWriter, storeReader = 3, 4
	// storeVariable is set in a process that has these two descriptors.
	storeVariable = "BERTH_SOCKET_STORE"
)

// startShell runs a command under restartLoop. Its output is appended to a file.
func startShell(command []string, logPath string) error {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("socketpair", err)
	}
	writer, reader := os.NewFile(uintptr(pair[0]), "store"), os.NewFile(uintptr(pair[1]), "store")
	defer func() { _, _ = writer.Close(), reader.Close() }()

	cmd := exec.Command("/bin/sh", append([]string{"-c", restartLoop}, command...)...)
	cmd.Dir = "/"
	cmd.Env = []string{storeVariable + "=1"}
	cmd.ExtraFiles = []*os.File{writer, reader}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // out of reach of the terminal's Ctrl-C
	// A disk that is full or read-only must not keep it from starting.
	if log, err := os.OpenFile(logPath, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600); err == nil {
		defer func() { _ = log.Close() }()
		cmd.Stdout, cmd.Stderr = log, log
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() { _ = cmd.Wait() }() // only to reap it: it is meant to outlive this process
	return nil
}

func underShell() bool { return os.Getenv(storeVariable) != "" }

// storeInShell replaces the sockets that the shell keeps. Under systemd it does nothing.
func storeInShell(set socketSet) error {
	if !underShell() {
		return nil
	}
	// A read with no room for descriptors closes them.
	_, _, _ = unix.Recvfrom(storeReader, make([]byte, 1), unix.MSG_DONTWAIT)
	sockets, fds := set.list()
	if len(fds) == 0 {
		return nil
	}
	names, _ := json.Marshal(sockets) // strings cannot fail
	return os.NewSyscallError("sendmsg", unix.Sendmsg(storeWriter, names, unix.UnixRights(fds...), nil, 0))
}

// storedInShell returns copies of the sockets that the shell has kept from the process before.
func storedInShell() (sockets []Socket, fds []int, err error) {
	const maxName = 128
	names := make([]byte, maxName*maxDescriptors)
	rights := make([]byte, rightsSpace)
	const flags = unix.MSG_PEEK | unix.MSG_DONTWAIT | unix.MSG_CMSG_CLOEXEC
	n, rightsSize, _, _, err := unix.Recvmsg(storeReader, names, rights, flags)
	if err != nil {
		return nil, nil, os.NewSyscallError("recvmsg", ignore(err, unix.EAGAIN))
	}
	fds, err = parseRights(rights[:rightsSize])
	err = errors.Join(err, json.Unmarshal(names[:n], &sockets))
	return sockets, fds, err
}
