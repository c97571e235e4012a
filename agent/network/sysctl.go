package network

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
)

// setting is a file under /proc/sys/net, and the value that it must have.
type setting struct{ name, value string }

var (
	forwarding = setting{"ipv4/ip_forward", "1"}
	onBridge   = slices.Concat(withoutIPv6(bridgeName), []setting{
		{"ipv4/conf/" + bridgeName + "/forwarding", "1"},
		// For the host's connections to 127.0.0.1. It is set only once the rules that keep pods from using it stand.
		{"ipv4/conf/" + bridgeName + "/route_localnet", "1"},
		// A pod that has given itself a link route to the pod range asks for others' MACs, and gets the bridge's.
		{"ipv4/conf/" + bridgeName + "/proxy_arp_pvlan", "1"},
		{"ipv4/neigh/" + bridgeName + "/proxy_delay", "0"},
		// A source route would hide a packet's real destination from the forward hook.
		{"ipv4/conf/" + bridgeName + "/accept_source_route", "0"},
		// A pod's packet to another goes back out by the bridge. The resulting ICMP redirect uses up the pod's rate
		// limit for ICMP errors, and UDP is then not refused. A link sends redirects if its own setting or "all" says
		// so, so other links are unaffected.
		{"ipv4/conf/" + bridgeName + "/send_redirects", "0"},
		{"ipv4/conf/all/send_redirects", "0"},
	})
)

// withoutIPv6 makes the host ignore a pod's router advertisements, even if IPv6 is turned on for all links later.
func withoutIPv6(link string) []setting {
	return []setting{{"ipv6/conf/" + link + "/accept_ra", "0"}, {"ipv6/conf/" + link + "/disable_ipv6", "1"}}
}

func (s setting) path() string { return "/proc/sys/net/" + s.name }

// holds is also true of a setting that is not there: the kernel has no IPv6, or the link has gone.
func (s setting) holds() bool {
	value, err := os.ReadFile(s.path())
	return errors.Is(err, fs.ErrNotExist) || strings.TrimSpace(string(value)) == s.value
}

// enforce writes the settings that do not hold, and names them.
func enforce(settings []setting) (repaired []string, err error) {
	for _, s := range settings {
		if s.holds() {
			continue
		}
		name := "net." + strings.ReplaceAll(s.name, "/", ".")
		err := os.WriteFile(s.path(), []byte(s.value), 0)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return repaired, fmt.Errorf("setting %s to %s: %w", name, s.value, err)
		}
		repaired = append(repaired, "the setting "+name)
	}
	return repaired, nil
}
