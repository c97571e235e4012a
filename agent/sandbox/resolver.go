package sandbox

import (
	"cmp"
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

const ownResolver, upstreamResolver = "/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"

// HostResolvers returns the host's files that a pod's resolv.conf is made from, so that a caller can detect a change.
func HostResolvers() string {
	own, _ := readIfExists(ownResolver)
	upstream, _ := readIfExists(upstreamResolver)
	return own + upstream
}

// RefreshResolver updates a pod's resolv.conf from the host's, which may get its servers long after a boot. A pod
// without a sandbox needs none.
func (s *Sandboxes) RefreshResolver(p *corev1.Pod) error {
	given, givenErr := readIfExists(s.path(p.UID, writtenResolver))
	resolver, err := hostResolver(p)
	resolver = withDNSConfig(resolver, p.Spec.DNSConfig)
	if err != nil || givenErr != nil || resolver == given {
		return errors.Join(err, givenErr)
	}
	file, err := os.OpenFile(s.path(p.UID, "resolv.conf"), os.O_WRONLY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	_, err = file.WriteString(resolver) // in place, since it is mounted, and never empty in between
	return errors.Join(
		err,
		file.Truncate(int64(len(resolver))),
		file.Close(),
		os.WriteFile(s.path(p.UID, writtenResolver), []byte(resolver), 0o600),
	)
}

// hostResolver returns the resolv.conf that a pod starts from. There is no
// cluster DNS, so that is the host's under every policy but None: Services are in the hosts file.
func hostResolver(p *corev1.Pod) (string, error) {
	if p.Spec.DNSPolicy == corev1.DNSNone {
		return "", nil
	}
	own, err := readIfExists(ownResolver)
	if err != nil || p.Spec.HostNetwork || slices.ContainsFunc(settings(own, "nameserver"), isReachableFromPods) {
		return own, err
	}
	upstream, err := readIfExists(upstreamResolver)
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

// withDNSConfig adds a pod's servers and search domains after the host's, and lets its options
// replace those of the same name.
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
		options = slices.DeleteFunc(options, func(given string) bool {
			return strings.HasPrefix(given+":", option.Name+":")
		})
		options = append(options, option.Name)
		if option.Value != nil && *option.Value != "" {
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
