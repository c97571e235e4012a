package route

import (
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
)

// Client is who sent a request, and how. Behind a trusted proxy, it is what that proxy says.
type Client struct {
	Addr netip.Addr
	// Scheme is "http" or "https".
	Scheme string
}

// Matcher applies a table to requests. It is safe for concurrent use.
type Matcher struct {
	rules, fallbacks    hostIndex
	hasGuards           bool
	httpPort, httpsPort int
}

// hostIndex has rules in their order, by host. A wildcard's key begins with its dot, and "" is for any host.
type hostIndex map[string][]*rule

// rule is a Rule that is ready for use.
type rule struct {
	Rule
	patterns  map[string]*regexp.Regexp
	passwords *passwords
	weights   uint64
	turn      atomic.Uint64
}

// NewMatcher prepares a table. It keeps parts of it, so the table must not change afterwards.
func NewMatcher(table Table) *Matcher {
	m := &Matcher{rules: hostIndex{}, fallbacks: hostIndex{}, httpPort: table.HTTPPort, httpsPort: table.HTTPSPort}
	patterns := map[string]*regexp.Regexp{}
	checker := newPasswordChecker()
	for _, given := range table.Rules {
		r := &rule{Rule: given, patterns: patterns}
		for _, pattern := range r.Match.patterns() {
			if _, ok := patterns[pattern]; !ok {
				patterns[pattern], _ = regexp.Compile(pattern) // Compile has checked it, and nil matches nothing
			}
		}
		if r.Access.BasicAuth != nil {
			r.passwords = &passwords{r.Access.BasicAuth.Users, checker}
		}
		for _, target := range r.Targets {
			r.weights += uint64(target.Weight)
		}
		index := m.rules
		if r.Match.Fallback {
			index = m.fallbacks
		}
		host := strings.TrimPrefix(r.Match.Host, "*")
		index[host] = append(index[host], r)
		m.hasGuards = m.hasGuards || r.isGuarded()
	}
	return m
}

func (m Match) patterns() (patterns []string) {
	if m.PathType == Regexp {
		patterns = append(patterns, m.Path)
	}
	for _, value := range slices.Concat(m.Headers, m.Query) {
		if value.IsRegexp {
			patterns = append(patterns, value.Value)
		}
	}
	return patterns
}

// request is a request as rules see it.
type request struct {
	*http.Request
	client Client
	// host is in lower case, without a port or a final dot. port is empty for the scheme's default.
	host, port string
	path       path
	query      url.Values // parsed when a rule first asks
	// ignoresCase is for plain paths. It is set only in the search for other guards.
	ignoresCase bool
}

// maxHostBytes is the length of the longest name in DNS.
const maxHostBytes = 253

// Match decides what is done with a request. It reads no body, and leaves the request unchanged.
func (m *Matcher) Match(r *http.Request, client Client) Decision {
	client.Addr = client.Addr.Unmap().WithZone("")
	req := request{Request: r, client: client}
	req.host, req.port = splitHost(r.Host)
	if len(req.host) > maxHostBytes || strings.HasPrefix(req.host, ".") {
		return Decision{Answer: refuse(http.StatusBadRequest, "the host is not valid")}
	}
	var ok bool
	req.path, ok = cleanPath(sentPath(r.URL))
	if !ok {
		return Decision{Answer: refuse(http.StatusBadRequest, "the path is not valid, or is ambiguous")}
	}
	found := m.find(&req, req.path.decoded)
	if found == nil {
		return Decision{Answer: refuse(http.StatusNotFound, "no route matches this request")}
	}
	for _, guard := range append([]*rule{found}, m.otherGuards(&req, found)...) {
		if answer := m.admit(&req, guard); answer != nil {
			return Decision{Source: guard.Source, Answer: answer}
		}
	}
	return m.decide(&req, found)
}

func splitHost(authority string) (host, port string) {
	host = authority
	if strings.Contains(authority, ":") {
		var err error
		host, port, err = net.SplitHostPort(authority)
		if err != nil {
			host = strings.Trim(authority, "[]")
		}
	}
	return strings.ToLower(strings.TrimRight(host, ".")), port
}

// otherGuards lists the rules with access checks that would match if the path were read as some servers read it.
// A request must pass those too: "/admin;x" is "/admin" to Tomcat, whichever rule has sent it there.
func (m *Matcher) otherGuards(req *request, found *rule) (guards []*rule) {
	if !m.hasGuards {
		return nil
	}
	add := func(other *rule) {
		if other != nil && other != found && other.isGuarded() && !slices.Contains(guards, other) {
			guards = append(guards, other)
		}
	}
	readings := req.path.otherReadings()
	for _, reading := range readings {
		add(m.find(req, reading))
	}
	// A pattern that ignores case may rewrite "/API/admin" to what "/api/admin" leads to.
	if found.Match.PathType == Regexp && found.Filters.Path != nil {
		req.ignoresCase = true
		for _, reading := range append(readings, req.path.decoded) {
			add(m.find(req, reading))
		}
	}
	return guards
}

func (m *Matcher) find(req *request, decodedPath string) *rule {
	if found := m.rules.find(req, decodedPath); found != nil {
		return found
	}
	return m.fallbacks.find(req, decodedPath)
}

// find tries the host's own rules, then those of its wildcards from the longest, and then those for any host.
func (index hostIndex) find(req *request, decodedPath string) *rule {
	key := req.host
	for labels := 0; ; labels++ {
		for _, r := range index[key] {
			if (labels <= 1 || key == "" || r.Match.AnyDepth) && r.matches(req, decodedPath) {
				return r
			}
		}
		if key == "" {
			return nil
		}
		if dot := strings.IndexByte(key[1:], '.'); dot >= 0 {
			key = key[1+dot:]
		} else {
			key = ""
		}
	}
}

func (r *rule) matches(req *request, decodedPath string) bool {
	match := &r.Match
	if match.Scheme != "" && match.Scheme != req.client.Scheme || match.Method != "" && match.Method != req.Method {
		return false
	}
	if !r.matchesPath(decodedPath, req.ignoresCase) {
		return false
	}
	for _, header := range match.Headers {
		values := req.Header[header.Name]
		if header.Name == "Host" {
			values = []string{req.Host}
		}
		if len(values) == 0 || !r.matchesValue(header, strings.Join(values, ",")) {
			return false
		}
	}
	for _, parameter := range match.Query {
		if req.query == nil {
			req.query = req.URL.Query()
		}
		values := req.query[parameter.Name]
		if len(values) == 0 || !r.matchesValue(parameter, values[0]) {
			return false
		}
	}
	return true
}

func (r *rule) matchesPath(decoded string, ignoreCase bool) bool {
	own := r.Match.Path
	if r.Match.PathType == Regexp {
		return r.matchesPattern(own, decoded)
	}
	if ignoreCase {
		decoded, own = foldCase(decoded), foldCase(own)
	}
	if r.Match.PathType == Exact {
		return decoded == own
	}
	return hasPrefix(decoded, own)
}

func (r *rule) matchesValue(match ValueMatch, value string) bool {
	if match.IsRegexp {
		return r.matchesPattern(match.Value, value)
	}
	return value == match.Value
}

func (r *rule) matchesPattern(pattern, text string) bool {
	compiled := r.patterns[pattern]
	return compiled != nil && compiled.MatchString(text)
}
