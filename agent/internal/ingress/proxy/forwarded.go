package proxy

import (
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"berth/agent/internal/ingress/route"
)

// client is who has sent a request.
type client struct {
	route.Client
	// peer is the other end of the connection. It is the client, unless it is a trusted proxy.
	peer    netip.Addr
	trusted bool
}

// identify believes a trusted proxy's word about its client: the last address in X-Forwarded-For that is not a trusted
// proxy's. Whatever comes before that is the client's own claim.
func identify(r *http.Request, settings *Settings) client {
	c := client{peer: parseAddress(r.RemoteAddr)}
	c.Addr, c.Scheme, c.trusted = c.peer, "http", settings.trusts(c.peer)
	if r.TLS != nil {
		c.Scheme = "https"
	}
	if !c.trusted {
		return c
	}
	if scheme := strings.ToLower(r.Header.Get("X-Forwarded-Proto")); scheme == "http" || scheme == "https" {
		c.Scheme = scheme
	}
	hops := strings.FieldsFunc(strings.Join(r.Header["X-Forwarded-For"], ","), func(r rune) bool { return r == ',' })
	for _, hop := range slices.Backward(hops) {
		c.Addr = parseAddress(strings.TrimSpace(hop)) // one that is no address is in no range
		if !settings.trusts(c.Addr) {
			break
		}
	}
	return c
}

// parseAddress takes an address with or without a port.
func parseAddress(text string) netip.Addr {
	withPort, err := netip.ParseAddrPort(text)
	address := withPort.Addr()
	if err != nil {
		address, _ = netip.ParseAddr(text)
	}
	return address.Unmap().WithZone("")
}

// setForwarded tells a pod about the client. in is the request as it came.
func (c client) setForwarded(out http.Header, in *http.Request) {
	for name := range out {
		if describesClient(name) && (!c.trusted || strings.Contains(name, "_")) {
			delete(out, name)
		}
	}
	peer := c.peer.String()
	// One array holds all the values.
	values := []string{peer, in.Host, c.Scheme, c.port(in), peer}
	for i, name := range [...]string{
		"X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "X-Forwarded-Port", "X-Real-Ip",
	} {
		out[name] = values[i : i+1 : i+1]
	}
	if !c.trusted {
		return
	}
	for _, name := range []string{"Forwarded", "X-Forwarded-Host", "X-Forwarded-Port"} {
		if given, ok := in.Header[name]; ok {
			out[name] = given
		}
	}
	out.Set("X-Forwarded-For", strings.Join(append(slices.Clip(in.Header["X-Forwarded-For"]), peer), ", "))
	if c.Addr.IsValid() {
		out.Set("X-Real-Ip", c.Addr.String())
	}
}

// port is the one that the client has dialled, which need not be the ingress's own.
func (c client) port(r *http.Request) string {
	if strings.Contains(r.Host, ":") {
		if _, port, _ := net.SplitHostPort(r.Host); port != "" && strings.Trim(port, "0123456789") == "" {
			return port
		}
	}
	if c.Scheme == "https" {
		return "443"
	}
	return "80"
}

// describesClient also knows the spellings with underscores, which CGI and WSGI do not tell from the real ones.
func describesClient(name string) bool {
	if name[0] != 'X' {
		return false
	}
	name = strings.ToLower(strings.ReplaceAll(name, "_", "-"))
	return strings.HasPrefix(name, "x-forwarded-") || name == "x-real-ip"
}
