package sandbox

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// hostResolver returns the resolv.conf that a pod starts from. There is no
// cluster DNS, so that is the host's under every policy but None: Services are in the hosts file.
func hostResolver(p *corev1.Pod) (string, error) {
	if p.Spec.DNSPolicy == corev1.DNSNone {
		return "", nil
	}
	own, err := readIfThere("/etc/resolv.conf")
	if err != nil || p.Spec.HostNetwork || slices.ContainsFunc(settings(own, "nameserver"), isReachableFromPods) {
		return own, err
	}
	upstream, err := readIfThere("/run/systemd/resolve/resolv.conf")
	return cmp.Or(upstream, own), err
}

// isReachableFromPods is false for a stub such as systemd-resolved's: a pod's loopback is not the host's.
func isReachableFromPods(server string) bool {
	address, err := netip.ParseAddr(server)
	return err == nil && !address.IsLoopback()
}

// settings returns the words on all lines of a resolv.conf that begin with a keyword.
func settings(resolvConf, keyword string) (values []string) {
	for line := range strings.Lines(resolvConf) {
		line, _, _ = strings.Cut(line, "#")
		if words := strings.Fields(line); len(words) > 1 && words[0] == keyword {
			values = append(values, words[1:]...)
		}
	}
	return values
}

// withDNSConfig adds a pod's servers and search domains after the host's, and lets its options replace those of the same name.
func withDNSConfig(resolvConf string, config *corev1.PodDNSConfig) string {
	if config == nil {
		return resolvConf
	}
	merged := func(keyword string, more []string) []string {
		values := settings(resolvConf, keyword)
		for _, value := range more {
			if !slices.Contains(values, value) {
				values = append(values, value)
			}
		}
		return values
	}
	options := settings(resolvConf, "options")
	for _, option := range config.Options {
		options = slices.DeleteFunc(options, func(given string) bool { return strings.HasPrefix(given+":", option.Name+":") })
		if options = append(options, option.Name); option.Value != nil && *option.Value != "" {
			options[len(options)-1] += ":" + *option.Value
		}
	}
	var text strings.Builder
	line := func(keyword string, values ...string) {
		if len(values) > 0 {
			text.WriteString(keyword + " " + strings.Join(values, " ") + "\n")
		}
	}
	for _, server := range merged("nameserver", config.Nameservers) {
		line("nameserver", server)
	}
	line("search", merged("search", config.Searches)...)
	line("options", options...)
	return text.String()
}
