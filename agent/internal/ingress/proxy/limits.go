package proxy

import "time"

// The limits on clients. docs/ingress-operations.md states them.
const (
	maxHeaderBytes  = 32 << 10
	maxHeaderFields = 200
	// headerTimeout bounds a TLS handshake, and then the reading of a request's header.
	headerTimeout = 10 * time.Second
	// bodyTimeout is the longest pause in a request's body.
	bodyTimeout = 30 * time.Second
	// minBodyRate is in bytes a second. A body of known length that is slower uses up its bodyTimeout little by little.
	minBodyRate = 500
	// writeTimeout is the longest that a client may take none of a response.
	writeTimeout = time.Minute
	idleTimeout  = 75 * time.Second
	// lingerTimeout is how long the rest of a body that nobody wants is read, so that its sender sees the response.
	lingerTimeout = 2 * time.Second

	maxStreams = 100
	// maxRefusing is how many requests past the limit may be in the middle of getting a 503.
	maxRefusing = 100
	// receiveWindow is how much of its requests' bodies one HTTP/2 connection may have in memory.
	receiveWindow = 256 << 10
	maxFrameBytes = 16 << 10
)

// The limits on pods.
const (
	connectTimeout         = 2 * time.Second
	handshakeTimeout       = 10 * time.Second
	maxResponseHeaderBytes = 256 << 10
	maxInterimResponses    = 10
	// maxIdleUpstream is how many connections to one endpoint are kept between requests.
	maxIdleUpstream = 128
	// upstreamIdleTimeout is below the keep-alive timeouts of servers, which start at 1 s. A request that meets a pod's
	// own close cannot always be sent again, while a new connection on the host costs little.
	upstreamIdleTimeout = 750 * time.Millisecond
	// http2IdleTimeout can be longer, since an HTTP/2 server announces its close.
	http2IdleTimeout = 30 * time.Second
)
