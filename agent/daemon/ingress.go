package daemon

import (
	"cmp"

	"berth/agent/internal/ingress"
	"berth/agent/internal/ingress/certs"
)

// IngressOptions are the settings of the ingress. With the zero value it opens no port.
type IngressOptions = ingress.Options

// DefaultIngressWait is how long a request waits for the successor of a Service's last pod.
const DefaultIngressWait = ingress.DefaultWait

// DefaultACMEDirectory is Let's Encrypt's.
const DefaultACMEDirectory = certs.LetsEncrypt

const (
	// memoryPerConnection is about what the worst of headers takes once it is parsed.
	memoryPerConnection = 512 << 10
	mostConnections     = 16384
)

// ParseIngressAddress reads "off", ":PORT" or "IP:PORT".
func ParseIngressAddress(text string) (ingress.Address, error) { return ingress.ParseAddress(text) }

func (o *Options) ingressProcess() ingress.Subprocess {
	return ingress.NewSubprocess(o.folders().Subprocesses())
}

// forIngress lets the ingress have about half of the memory, when it is at its limits.
func (o *Options) forIngress() ingress.Parts {
	parts := ingress.Parts{Options: o.Ingress, Process: o.ingressProcess(), FollowsFolder: o.followsManifests()}
	parts.ClosedMarker = o.folders().IngressClosed()
	affordable := int(min(availableMemory()/2/memoryPerConnection, mostConnections))
	parts.MaxConnections = cmp.Or(parts.MaxConnections, affordable)
	parts.MemoryLimit = availableMemory() / 2
	return parts
}
