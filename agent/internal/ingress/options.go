package ingress

import (
	"errors"
	"net"
	"net/netip"
	"strconv"
	"time"

	"berth/agent/internal/ingress/certs"
	"berth/agent/internal/subprocess"
)

// DefaultWait is how long a request waits for a pod's successor, unless the operator says otherwise.
const DefaultWait = 30 * time.Second

// Options are the operator's choices.
type Options struct {
	HTTP, HTTPS Address
	// Asked says that the operator has named an address, and so wants its port opened even after an upgrade.
	Asked bool
	// Classes are those of the Ingresses to serve. With none, all are served.
	Classes []string
	ACME    certs.ACME
	// The rest are as in proxy.Settings.
	TrustedProxies []netip.Prefix
	Wait           time.Duration
	MaxConnections int
	AccessLog      bool
}

// Address is where the ingress listens. With the port 0 it does not, and with no IP it listens on every address.
type Address struct {
	IP   netip.Addr
	Port uint16
}

// ParseAddress reads "off", ":PORT" or "IP:PORT".
func ParseAddress(text string) (a Address, err error) {
	if text == "off" {
		return a, nil
	}
	host, portText, err := net.SplitHostPort(text)
	if err == nil && host != "" {
		a.IP, err = netip.ParseAddr(host)
	}
	port, portErr := strconv.ParseUint(portText, 10, 16)
	if err != nil || portErr != nil || port == 0 {
		return a, errors.New("must be :PORT, IP:PORT or off")
	}
	return Address{a.IP.Unmap(), uint16(port)}, nil
}

func (a Address) isOn() bool { return a.Port != 0 }

// socket keeps an address to its own family, so that 0.0.0.0 turns IPv6 off, and [::] IPv4.
func (a Address) socket() subprocess.Socket {
	switch {
	case a.IP.Is4():
		return subprocess.Socket{Network: "tcp4", Address: netip.AddrPortFrom(a.IP, a.Port).String()}
	case a.IP.Is6():
		return subprocess.Socket{Network: "tcp6", Address: netip.AddrPortFrom(a.IP, a.Port).String()}
	}
	return subprocess.Socket{Network: "tcp", Address: ":" + strconv.Itoa(int(a.Port))}
}
