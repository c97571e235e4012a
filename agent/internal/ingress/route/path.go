package route

import (
	"net/url"
	"slices"
	"strings"
)

// path is a URL's path without empty and dot segments. A pod gets the path that was matched, never the one that was
// sent, so that the two cannot disagree about where ".." leads.
type path struct {
	// escaped has the client's own escapes.
	escaped string
	// decoded is what rules are compared with. Of the escapes only %2F and %25 are left, so it has the same segments.
	decoded string
}

// cleanPath cleans an escaped path. It fails for one that is not absolute, has a NUL, or has a segment such as "..;"
// or "..%2Fx", which some servers take for a step up and others for a name.
func cleanPath(escaped string) (cleaned path, ok bool) {
	if !strings.HasPrefix(escaped, "/") {
		return path{}, false
	}
	if !strings.ContainsAny(escaped, `%\`) && !strings.Contains(escaped, "/.") && !strings.Contains(escaped, "//") {
		return path{escaped, escaped}, true
	}
	var kept, decoded []string
	endsInSlash := false
	for segment := range strings.SplitSeq(escaped[1:], "/") {
		name, err := url.PathUnescape(segment)
		endsInSlash = name == "" || isDots(name)
		switch {
		case err != nil:
			return path{}, false
		case name == ".." && len(kept) > 0:
			kept = kept[:len(kept)-1]
			decoded = decoded[:len(decoded)-1]
		case endsInSlash:
		case strings.Contains(name, "\x00") || hidesDots(name):
			return path{}, false
		default:
			kept = append(kept, segment)
			decoded = append(decoded, strings.ReplaceAll(strings.ReplaceAll(name, "%", "%25"), "/", "%2F"))
		}
	}
	if endsInSlash {
		kept = append(kept, "")
		decoded = append(decoded, "")
	}
	return path{"/" + strings.Join(kept, "/"), "/" + strings.Join(decoded, "/")}, true
}

func isDots(name string) bool { return name == "." || name == ".." }

func hidesDots(name string) bool {
	for part := range strings.FieldsFuncSeq(name, func(r rune) bool { return r == '/' || r == '\\' }) {
		if part, _, _ = strings.Cut(part, ";"); isDots(part) {
			return true
		}
	}
	return false
}

// otherReadings lists what servers may take the path for. Some split it at an escaped slash or at a backslash, and
// some drop each segment's parameters, before or after they split it.
func (p path) otherReadings() (readings []string) {
	if !strings.ContainsAny(p.decoded, `%\;`) {
		return nil
	}
	for _, separators := range [][]string{nil, {"%2F"}, {`\`}, {"%2F", `\`}} {
		split := func(text string) string {
			for _, separator := range separators {
				text = strings.ReplaceAll(text, separator, "/")
			}
			return text
		}
		whole := split(p.decoded)
		for _, reading := range []string{whole, withoutParameters(whole), split(withoutParameters(p.decoded))} {
			for strings.Contains(reading, "//") {
				reading = strings.ReplaceAll(reading, "//", "/")
			}
			if reading != p.decoded && !slices.Contains(readings, reading) {
				readings = append(readings, reading)
			}
		}
	}
	return readings
}

func withoutParameters(text string) string {
	segments := strings.Split(text, "/")
	for i, segment := range segments {
		segments[i], _, _ = strings.Cut(segment, ";")
	}
	return strings.Join(segments, "/")
}

// after returns what follows a prefix that the path has, with its escapes. The prefix does not end in a slash.
func (p path) after(prefix string) string {
	rest := p.escaped
	for range strings.Count(prefix, "/") {
		next := strings.IndexByte(rest[1:], '/')
		if next < 0 {
			return ""
		}
		rest = rest[1+next:]
	}
	return rest
}

// hasPrefix compares whole segments. The prefix does not end in a slash.
func hasPrefix(decoded, prefix string) bool {
	rest, ok := strings.CutPrefix(decoded, prefix)
	return ok && (rest == "" || rest[0] == '/')
}

// foldCase goes by way of upper case, since a pattern takes "ſ" for "s".
func foldCase(text string) string { return strings.ToLower(strings.ToUpper(text)) }

// escapePath escapes what a path cannot have as it is, and keeps the escapes that it has.
func escapePath(text string) string {
	parts := strings.Split(text, "%")
	for i, part := range parts {
		parts[i] = (&url.URL{Path: part}).EscapedPath()
	}
	escaped := strings.Join(parts, "%")
	if _, err := url.PathUnescape(escaped); err != nil {
		return strings.Join(parts, "%25")
	}
	return escaped
}

// sentPath returns a request's path as the client escaped it. URL.EscapedPath would turn %2F into a slash if the path
// also had a character such as "|".
func sentPath(u *url.URL) string {
	switch escaped := u.EscapedPath(); {
	case u.RawPath != "" && u.RawPath != escaped:
		return escapePath(u.RawPath)
	case escaped == "" && u.Opaque == "":
		return "/"
	default:
		return escaped
	}
}
