package subprocess

import (
	"context"
	"errors"
	"io"
	"maps"
	"net"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// Socket is an address to listen on, as the net package takes it: "tcp4" and ":80", or "udp" and "10.87.0.1:53".
type Socket struct {
	Network string `json:"network"`
	Address string `json:"address"`
}

func (s Socket) String() string { return s.Network + " " + s.Address }

// open returns the descriptor of a new listening socket.
func (s Socket) open(ctx context.Context, config net.ListenConfig) (fd int, err error) {
	var socket io.Closer
	if strings.HasPrefix(s.Network, "udp") {
		socket, err = config.ListenPacket(ctx, s.Network, s.Address)
	} else {
		socket, err = config.Listen(ctx, s.Network, s.Address)
	}
	if err != nil {
		return 0, err
	}
	defer func() { _ = socket.Close() }()
	raw, err := socket.(syscall.Conn).SyscallConn()
	if err != nil {
		return 0, err
	}
	controlErr := raw.Control(func(original uintptr) { fd, err = duplicate(int(original)) })
	return fd, errors.Join(controlErr, err)
}

func duplicate(fd int) (int, error) { return unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0) }

// socketSet holds a descriptor of each socket. While any process has one, clients queue up and none is refused.
type socketSet map[Socket]int

// add takes over descriptors, and closes those of the sockets that it has already.
func (s socketSet) add(sockets []Socket, fds []int) {
	for i, fd := range fds {
		if i < len(sockets) && !s.has(sockets[i]) {
			s[sockets[i]] = fd
		} else {
			_ = unix.Close(fd)
		}
	}
}

func (s socketSet) has(socket Socket) bool {
	_, found := s[socket]
	return found
}

// keepOnly closes all other sockets.
func (s socketSet) keepOnly(sockets []Socket) {
	for socket, fd := range s {
		if !slices.Contains(sockets, socket) {
			_ = unix.Close(fd)
			delete(s, socket)
		}
	}
}

// list returns the sockets and their descriptors, in the same order.
func (s socketSet) list() (sockets []Socket, fds []int) {
	sockets = slices.Collect(maps.Keys(s))
	for _, socket := range sockets {
		fds = append(fds, s[socket])
	}
	return sockets, fds
}
