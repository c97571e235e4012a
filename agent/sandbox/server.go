package sandbox

import (
	"errors"
	"fmt"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"
)

// ServerNamespaces gives each address of a server a network namespace of its own on the pods' bridge. So the server
// takes no port of the host, and pods reach it whatever the host's firewall does to its own input.
//
// A namespace, and with it the address, lasts until Close is called and no process has a socket in it.
type ServerNamespaces struct {
	attach    func(namespace string, ip netip.Addr) error
	byAddress map[netip.Addr]*os.File
}

// NewServerNamespaces takes the function that gives a namespace its address. The result is not safe for concurrent use.
func NewServerNamespaces(attach func(namespace string, ip netip.Addr) error) *ServerNamespaces {
	return &ServerNamespaces{attach: attach, byAddress: map[netip.Addr]*os.File{}}
}

// Within calls open in the namespace of an address, which it makes first if necessary.
func (s *ServerNamespaces) Within(ip netip.Addr, open func() error) error {
	if s.byAddress[ip] == nil {
		if err := s.add(ip); err != nil {
			return fmt.Errorf("making its network namespace: %w", err)
		}
	}
	return onOwnThread(func(t *thread) error {
		if err := t.join("net", pathOf(s.byAddress[ip])); err != nil {
			return err
		}
		return open()
	})
}

func (s *ServerNamespaces) add(ip netip.Addr) error {
	var namespace *os.File
	err := onOwnThread(func(t *thread) (err error) {
		if err := t.unshare("net", unix.CLONE_NEWNET); err != nil {
			return err
		}
		namespace, err = os.Open(ownNamespaces + "net")
		return err
	})
	if err != nil {
		return err
	}
	if err := s.attach(pathOf(namespace), ip); err != nil {
		return errors.Join(err, namespace.Close())
	}
	s.byAddress[ip] = namespace
	return nil
}

func pathOf(file *os.File) string { return fmt.Sprint("/proc/self/fd/", file.Fd()) }

// Close leaves the namespaces to their sockets.
func (s *ServerNamespaces) Close() (err error) {
	for _, namespace := range s.byAddress {
		err = errors.Join(err, namespace.Close())
	}
	clear(s.byAddress)
	return err
}
