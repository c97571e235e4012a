package route

import (
	"cmp"
	"fmt"
	"math/bits"
	"net/http"
	"net/url"
	"strconv"
	"strings"
)

// Decision is what is done with one request: it gets the Answer if there is one, and else goes to the Backend.
type Decision struct {
	// Source is the object whose rule decided. It is zero if none did.
	Source   Source
	Answer   *Answer
	Backend  Backend
	Protocol Protocol
	Limits   Limits

	// filters are the rule's and the target's.
	filters      [2]*Filters
	path, query  string // escaped
	usedPassword bool
}

// Answer is a response that the ingress gives itself.
type Answer struct {
	Status int
	// Reason is the body. It has no text from a manifest or a request.
	Reason string
	Header http.Header
}

func refuse(status int, reason string) *Answer { return &Answer{Status: status, Reason: reason} }

func (r *Refusal) answer() *Answer { return refuse(r.Status, r.Reason) }

// ServeHTTP sends the answer.
func (a *Answer) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	for name, values := range a.Header {
		w.Header()[name] = values
	}
	http.Error(w, fmt.Sprintf("%d %s", a.Status, cmp.Or(a.Reason, http.StatusText(a.Status))), a.Status)
}

// decide is for a request that a rule has matched and admitted.
func (m *Matcher) decide(req *request, r *rule) Decision {
	d := Decision{Source: r.Source, Limits: r.Limits, usedPassword: r.passwords != nil}
	d.path, d.query = req.path.escaped, req.URL.RawQuery
	target := r.nextTarget()
	d.filters = [2]*Filters{&r.Filters, &target.Filters}
	redirect := cmp.Or(r.Filters.Redirect, target.Filters.Redirect)
	rewrite := cmp.Or(target.Filters.Path, r.Filters.Path)
	if redirect != nil {
		rewrite = redirect.Path
	}
	switch {
	case rewrite != nil && !d.rewritePath(req, r, rewrite):
		d.Answer = refuse(http.StatusBadRequest, "the path is not valid once it is rewritten")
	case redirect != nil:
		d.Answer = m.redirect(req, redirect, d.path, d.query)
		d.RewriteResponse(d.Answer.Header)
	case target.Refusal != nil:
		d.Answer = target.Refusal.answer()
	case r.Limits.BodyBytes > 0 && req.ContentLength > r.Limits.BodyBytes:
		d.Answer = refuse(http.StatusRequestEntityTooLarge, "the request's body is larger than this route allows")
	default:
		d.Backend, d.Protocol = target.Backend, target.Protocol
	}
	return d
}

var noTarget = Target{Refusal: &Refusal{http.StatusInternalServerError, "this route has no backend"}}

// nextTarget shares requests out by weight. It steps round the weights by the golden ratio, so that the shares are
// close to right over any run of requests, which random draws are not.
func (r *rule) nextTarget() *Target {
	const goldenRatio = 0x9E3779B97F4A7C15 // its fraction, in units of 2^-64
	var point uint64
	if len(r.Targets) > 1 {
		point, _ = bits.Mul64(r.turn.Add(goldenRatio), r.weights)
	}
	for i := range r.Targets {
		weight := uint64(r.Targets[i].Weight)
		if point < weight {
			return &r.Targets[i]
		}
		point -= weight
	}
	return &noTarget
}

// rewritePath reports whether the result is safe. With "/static(.*)" and "/files/$1", "/static../x" would leave /files.
func (d *Decision) rewritePath(req *request, r *rule, rewrite *PathRewrite) (ok bool) {
	var rewritten string
	switch rewrite.Type {
	case Exact:
		rewritten = escapePath(rewrite.Value)
	case Prefix:
		rewritten = escapePath(strings.TrimSuffix(rewrite.Value, "/")) + req.path.after(r.Match.Path)
	case Regexp:
		var groups []string
		if r.Match.PathType == Regexp {
			groups = r.patterns[r.Match.Path].FindStringSubmatch(req.path.decoded)
		}
		template, query, _ := strings.Cut(rewrite.Value, "?")
		rewritten = escapePath(expand(template, groups, func(group string) string { return group }))
		if query != "" {
			d.query = strings.TrimSuffix(expand(query, groups, escapeForQuery)+"&"+d.query, "&")
		}
	}
	for segment := range strings.SplitSeq(rewritten, "/") {
		if name, _ := url.PathUnescape(segment); isDots(name) {
			return false
		}
	}
	cleaned, ok := cleanPath("/" + strings.TrimPrefix(rewritten, "/"))
	d.path = cleaned.escaped
	return ok
}

// expand replaces $1 to $9. Regexp.Expand would read "$1x" as one name.
func expand(template string, groups []string, escape func(string) string) string {
	var result strings.Builder
	for i := 0; i < len(template); i++ {
		if template[i] != '$' || i+1 == len(template) || template[i+1] < '1' || template[i+1] > '9' {
			result.WriteByte(template[i])
			continue
		}
		i++
		if group := int(template[i] - '0'); group < len(groups) {
			result.WriteString(escape(groups[group]))
		}
	}
	return result.String()
}

func escapeForQuery(decoded string) string {
	text, _ := url.PathUnescape(escapePath(decoded)) // escapePath leaves only valid escapes
	return url.QueryEscape(text)
}

func (m *Matcher) redirect(req *request, to *Redirect, escapedPath, query string) *Answer {
	scheme := cmp.Or(to.Scheme, req.client.Scheme)
	port := req.port
	switch {
	case to.Port != 0:
		port = strconv.Itoa(to.Port)
	case to.Scheme == "":
	case to.Host == "" && cmp.Or(req.port, defaultPort(req.client.Scheme)) == m.portOf(req.client.Scheme):
		port = m.portOf(scheme)
	default: // the client has come through a proxy or a forwarded port, or is sent to another host
		port = ""
	}
	host := cmp.Or(to.Host, req.host)
	if host == "" {
		return &Answer{http.StatusBadRequest, "the request names no host", http.Header{}}
	}
	if strings.Contains(host, ":") {
		host = "[" + host + "]"
	}
	if port != "" && port != defaultPort(scheme) {
		host += ":" + port
	}
	location := url.URL{Scheme: scheme, Host: host, RawQuery: query}
	setPath(&location, escapedPath)
	return &Answer{Status: to.Status, Header: http.Header{"Location": {location.String()}}}
}

func defaultPort(scheme string) string {
	if scheme == "https" {
		return "443"
	}
	return "80"
}

func (m *Matcher) portOf(scheme string) string {
	port := m.httpPort
	if scheme == "https" {
		port = m.httpsPort
	}
	if port == 0 {
		return defaultPort(scheme)
	}
	return strconv.Itoa(port)
}

func setPath(u *url.URL, escaped string) {
	u.Path, _ = url.PathUnescape(escaped) // cleanPath has checked it
	u.RawPath = escaped
}

// RewriteRequest gives the request for the backend its path, query, host and headers. It changes out.URL in place.
func (d *Decision) RewriteRequest(out *http.Request) {
	setPath(out.URL, d.path)
	out.URL.RawQuery = d.query
	if d.usedPassword {
		out.Header.Del("Authorization")
	}
	for _, filters := range d.filters {
		out.Host = cmp.Or(filters.Host, out.Host)
		filters.Request.apply(out.Header)
	}
}

// RewriteResponse changes the headers of the backend's response.
func (d *Decision) RewriteResponse(header http.Header) {
	for _, filters := range d.filters {
		filters.Response.apply(header)
	}
}

func (c *HeaderChanges) apply(header http.Header) {
	for _, line := range c.Set {
		header.Set(line.Name, line.Value)
	}
	for _, line := range c.Add {
		header.Add(line.Name, line.Value)
	}
	for _, name := range c.Remove {
		header.Del(name)
	}
}
