// Package route decides where a request goes. In the agent, a [Compiler] turns Ingresses and HTTPRoutes into a
// [Table]. In the ingress process, a [Matcher] applies that table to requests. Neither does any I/O.
package route

import (
	"net/netip"
	"time"
)

// Table is all that the ingress process knows of the routes. It is passed as JSON. It has password hashes in it.
type Table struct {
	// Rules are in order of precedence among those of the same host.
	Rules []Rule `json:"rules,omitempty"`
	// Certificates are in order of precedence: the first one for a host is the one to show.
	Certificates []Certificate `json:"certificates,omitempty"`
	// HTTPPort and HTTPSPort are where the ingress listens, for redirects from one to the other. Zero is the default.
	HTTPPort  int `json:"httpPort,omitempty"`
	HTTPSPort int `json:"httpsPort,omitempty"`
}

// Source is the object that a rule or a certificate comes from.
type Source struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

// Certificate names the Secret that has the certificate for some hosts. The Secret may be missing.
type Certificate struct {
	Source Source `json:"source"`
	// Hosts may be wildcards. If there are none, the certificate is for the names that are in it.
	Hosts     []string `json:"hosts,omitempty"`
	Namespace string   `json:"namespace"`
	// Secret is empty if the object asks for HTTPS and names no Secret.
	Secret string `json:"secret,omitempty"`
}

// Rule is one condition on a request, and what is done with the requests that meet it.
type Rule struct {
	Source Source `json:"source"`
	Match  Match  `json:"match"`
	// Refusal, if set, is the answer to every request. A rule that cannot be served stays in the table in this form,
	// so that its requests do not fall to a rule that protects them less.
	Refusal *Refusal `json:"refusal,omitempty"`
	Access  Access   `json:"access,omitzero"`
	Filters Filters  `json:"filters,omitzero"`
	Targets []Target `json:"targets,omitempty"`
	Limits  Limits   `json:"limits,omitzero"`
}

// Match is a condition on a request. An empty field matches everything.
type Match struct {
	// Scheme is "http" or "https".
	Scheme string `json:"scheme,omitempty"`
	// Host is a name, or a wildcard such as "*.example.com".
	Host string `json:"host,omitempty"`
	// AnyDepth lets the wildcard stand for several labels, as in an HTTPRoute.
	AnyDepth bool         `json:"anyDepth,omitempty"`
	PathType PathType     `json:"pathType,omitempty"`
	Path     string       `json:"path,omitempty"`
	Method   string       `json:"method,omitempty"`
	Headers  []ValueMatch `json:"headers,omitempty"`
	Query    []ValueMatch `json:"query,omitempty"`
	// Fallback marks a default backend, which gets the requests that no other rule matches.
	Fallback bool `json:"fallback,omitempty"`
}

// PathType says how a path is compared.
type PathType string

// The path types. A Prefix matches whole segments, and a Regexp has its own anchors.
const (
	Exact  PathType = "Exact"
	Prefix PathType = "Prefix"
	Regexp PathType = "Regexp"
)

// ValueMatch is a condition on a header or a query parameter.
type ValueMatch struct {
	Name     string `json:"name"`
	Value    string `json:"value"`
	IsRegexp bool   `json:"isRegexp,omitempty"`
}

// Refusal is an error that the ingress answers with. Its reason has no text from a manifest or a request.
type Refusal struct {
	Status int    `json:"status"`
	Reason string `json:"reason"`
}

// Access says who may use a rule.
type Access struct {
	// Allow, unless it is empty, has the only clients that are admitted. Deny overrides it.
	Allow     []netip.Prefix `json:"allow,omitempty"`
	Deny      []netip.Prefix `json:"deny,omitempty"`
	BasicAuth *BasicAuth     `json:"basicAuth,omitempty"`
	// HTTPSOnly redirects plain requests to HTTPS.
	HTTPSOnly bool `json:"httpsOnly,omitempty"`
}

// BasicAuth asks for a password.
type BasicAuth struct {
	Realm string `json:"realm"`
	// Users has each user's hash, as htpasswd writes it.
	Users map[string]string `json:"users"`
}

// Filters change a request or its response.
type Filters struct {
	Redirect *Redirect `json:"redirect,omitempty"`
	// Host replaces the Host header.
	Host     string        `json:"host,omitempty"`
	Path     *PathRewrite  `json:"path,omitempty"`
	Request  HeaderChanges `json:"request,omitzero"`
	Response HeaderChanges `json:"response,omitzero"`
}

// Redirect answers with the request's URL, in which the fields that are set are replaced.
type Redirect struct {
	Status int          `json:"status"`
	Scheme string       `json:"scheme,omitempty"`
	Host   string       `json:"host,omitempty"`
	Port   int          `json:"port,omitempty"`
	Path   *PathRewrite `json:"path,omitempty"`
}

// PathRewrite replaces what its Type says: the whole path (Exact), the matched prefix (Prefix), or the whole path
// with $1 to $9 standing for the groups of the rule's pattern (Regexp).
type PathRewrite struct {
	Type  PathType `json:"type"`
	Value string   `json:"value"`
}

// HeaderChanges are made in the order of the fields.
type HeaderChanges struct {
	Set    []Header `json:"set,omitempty"`
	Add    []Header `json:"add,omitempty"`
	Remove []string `json:"remove,omitempty"`
}

// Header is one line of a message's header.
type Header struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// Target is a backend with its share of a rule's requests.
type Target struct {
	Weight   int      `json:"weight"`
	Backend  Backend  `json:"backend,omitzero"`
	Protocol Protocol `json:"protocol,omitempty"`
	// Refusal, if set, is the answer to this share, and there is no backend.
	Refusal *Refusal `json:"refusal,omitempty"`
	// Filters apply after the rule's.
	Filters Filters `json:"filters,omitzero"`
}

// Backend is a TCP port of a Service. Both existed when the table was compiled.
type Backend struct {
	Namespace string `json:"namespace"`
	Service   string `json:"service"`
	// Port is from the Service's spec.ports.
	Port int32 `json:"port"`
}

// Protocol is what a backend speaks.
type Protocol string

// The protocols. A backend's certificate is not verified.
const (
	HTTP  Protocol = ""      // HTTP/1.1
	H2C   Protocol = "h2c"   // HTTP/2 without TLS, as for gRPC
	HTTPS Protocol = "https" // TLS, with HTTP/2 if the backend offers it
)

// Limits bound one request. Zero leaves the ingress's own default.
type Limits struct {
	// BodyBytes is the size of the largest request body.
	BodyBytes int64 `json:"bodyBytes,omitempty"`
	// Connect is the time to connect to a pod.
	Connect time.Duration `json:"connect,omitempty"`
	// Read and Send are the longest waits for a pod to give or to take more bytes.
	Read time.Duration `json:"read,omitempty"`
	Send time.Duration `json:"send,omitempty"`
	// Request is the time for the whole exchange, and BackendRequest for the part of it that is with one pod.
	Request        time.Duration `json:"request,omitempty"`
	BackendRequest time.Duration `json:"backendRequest,omitempty"`
}

// Backends lists the Service ports that the table sends requests to, each once.
func (t Table) Backends() (backends []Backend) {
	seen := map[Backend]bool{}
	for _, rule := range t.Rules {
		for _, target := range rule.Targets {
			if target.Refusal == nil && !seen[target.Backend] {
				seen[target.Backend] = true
				backends = append(backends, target.Backend)
			}
		}
	}
	return backends
}
