// Package resolvconf reads and writes the format of /etc/resolv.conf.
package resolvconf

import (
	"net/netip"
	"strings"
)

// HostPath is the host's file.
const HostPath = "/etc/resolv.conf"

// Config is the settings of one file.
type Config struct {
	Servers  []netip.Addr
	Searches []string
	Options  []string // such as "ndots:5"
}

// Parse skips what it does not understand, as a C library does. The last search list counts.
func Parse(text string) (c Config) {
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		if comment := strings.IndexAny(line, "#;"); comment >= 0 {
			line = line[:comment]
		}
		words := strings.Fields(line)
		if len(words) < 2 {
			continue
		}
		switch words[0] {
		case "nameserver":
			if server, err := netip.ParseAddr(words[1]); err == nil {
				c.Servers = append(c.Servers, server.Unmap())
			}
		case "search", "domain":
			c.Searches = words[1:]
		case "options":
			c.Options = append(c.Options, words[1:]...)
		}
	}
	return c
}

// String returns the text of the file.
func (c Config) String() string {
	var text strings.Builder
	line := func(keyword string, values ...string) {
		if len(values) > 0 {
			text.WriteString(keyword + " " + strings.Join(values, " ") + "\n")
		}
	}
	line("search", c.Searches...)
	for _, server := range c.Servers {
		line("nameserver", server.String())
	}
	line("options", c.Options...)
	return text.String()
}
