// Package proxy is the ingress process. It carries HTTP and HTTPS from the host's ports to pods, by the last [State]
// that the agent gave it. It decides nothing, and it never runs as root.
package proxy

import (
	"net/netip"
	"slices"
	"time"

	"berth/agent/internal/ingress/route"
)

// State is all that the ingress knows. It has private keys in it.
//
// A process of the release before or after may read it during an upgrade, so a field keeps its name and its meaning.
type State struct {
	Settings Settings    `json:"settings"`
	Table    route.Table `json:"table"`
	Backends []Backend   `json:"backends,omitempty"`
	// Certificates are in order of precedence: the first one for a host is shown.
	Certificates []Certificate `json:"certificates,omitempty"`
	// Fallback is shown to the clients for which there is no other certificate. Without it, their handshakes fail.
	Fallback *Certificate `json:"fallback,omitempty"`
	// Challenges has the answers to ACME's HTTP-01 challenges, by token. They go before every route.
	Challenges map[string]string `json:"challenges,omitempty"`
	// Unchanged is set only in a patch. See PatchFrom.
	Unchanged Unchanged `json:"unchanged,omitzero"`
}

// Settings are the operator's choices.
type Settings struct {
	// HTTPSPort tells the socket that speaks TLS from the one that does not.
	HTTPSPort uint16 `json:"httpsPort,omitempty"`
	// TrustedProxies are the clients whose X-Forwarded-* headers are believed.
	TrustedProxies []netip.Prefix `json:"trustedProxies,omitempty"`
	// Wait is the longest that a request waits for the successor of a Service's last pod.
	Wait time.Duration `json:"wait,omitempty"`
	// MaxConnections bounds the clients' connections, and also the requests under way.
	MaxConnections int `json:"maxConnections"`
	// MemoryLimit is the soft limit of the Go runtime, in bytes.
	MemoryLimit int64 `json:"memoryLimit,omitempty"`
	AccessLog   bool  `json:"accessLog,omitempty"`
}

func (s *Settings) trusts(address netip.Addr) bool {
	return slices.ContainsFunc(s.TrustedProxies, func(p netip.Prefix) bool { return p.Contains(address) })
}

// Backend is a Service's port, with the pods that serve it.
type Backend struct {
	route.Backend
	Endpoints []Endpoint `json:"endpoints,omitempty"`
	// Replacing says that there is no endpoint now, but that one is expected.
	Replacing bool `json:"replacing,omitempty"`
}

// Endpoint is an address that takes a backend's requests.
type Endpoint struct {
	// Pod is a UID. It is empty for an address that is not a pod's.
	Pod     string         `json:"pod,omitempty"`
	Address netip.AddrPort `json:"address"`
}

// Certificate is a certificate chain and its key, both in PEM.
type Certificate struct {
	// Hosts are in lower case, and may be wildcards such as "*.example.com".
	Hosts []string `json:"hosts,omitempty"`
	Chain string   `json:"chain"`
	Key   string   `json:"key"`
}
