package containerd

import (
	"crypto/tls"
	"errors"
	"net/http"
)

// Where a host may speak plain HTTP, as on loopback, containerd's client tries TLS first. It gives that up only for an
// answer that begins with "HTTP/", and some servers, Python's among them, refuse a handshake with a bare page.

// notTLSTransport has every answer that is not TLS count as HTTP. It does not change which hosts may speak that.
type notTLSTransport struct{ next http.RoundTripper }

func (t notTLSTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.next.RoundTrip(request)
	if notTLS, ok := errors.AsType[tls.RecordHeaderError](err); ok && notTLS.Conn != nil { // in the handshake
		copy(notTLS.RecordHeader[:], "HTTP/")
		return nil, notTLS
	}
	return response, err
}
