package sandbox

import (
	"errors"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"berth/agent/internal/dns/resolvconf"
	"berth/specs"
)

// HostResolvers returns the host's file that a pod's resolv.conf is made from, so that a caller can detect a change.
func HostResolvers() string {
	text, _ := readIfExists(resolvconf.HostPath)
	return text
}

// StartedWithDNS reports whether a pod's sandbox has named the node's DNS server ever since it was made.
func (s *Sandboxes) StartedWithDNS(uid types.UID) bool {
	_, err := os.Stat(s.path(uid, dnsFile))
	return err == nil
}

// PredatesDNS reports whether a pod has a sandbox that a release without DNS has made.
func (s *Sandboxes) PredatesDNS(uid types.UID) bool {
	_, err := os.Stat(s.path(uid, "resolv.conf"))
	return err == nil && !s.StartedWithDNS(uid)
}

// RefreshResolver updates a pod's resolv.conf from the host's, which may get its servers long after a boot. A pod
// without a sandbox needs none.
func (s *Sandboxes) RefreshResolver(p *corev1.Pod) error {
	host, err := readIfExists(resolvconf.HostPath)
	if err != nil {
		return err
	}
	return s.replaceResolver(p.UID, s.resolver(p, host))
}

// replaceResolver leaves a file that a container has changed, as a VPN's client does.
func (s *Sandboxes) replaceResolver(uid types.UID, resolver string) error {
	given, err := readIfExists(s.path(uid, writtenResolver))
	if err != nil || resolver == given {
		return err
	}
	file, err := os.OpenFile(s.path(uid, "resolv.conf"), os.O_RDWR, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	current, err := io.ReadAll(io.LimitReader(file, int64(len(given)+len(resolver))))
	interrupted := strings.HasPrefix(string(current), resolver) // by the end of an earlier agent
	if err != nil || string(current) != given && !interrupted {
		return errors.Join(err, file.Close())
	}
	_, err = file.WriteAt([]byte(resolver), 0) // in place, since it is mounted, and never empty in between
	return errors.Join(
		err,
		file.Truncate(int64(len(resolver))),
		file.Close(),
		os.WriteFile(s.path(uid, writtenResolver), []byte(resolver), 0o600),
	)
}

// resolver returns a pod's resolv.conf, given the host's.
func (s *Sandboxes) resolver(p *corev1.Pod, host string) string {
	config := resolvconf.Parse(host)
	config.Searches = slices.DeleteFunc(config.Searches, func(domain string) bool { return domain == "." })
	switch {
	case p.Spec.DNSPolicy == corev1.DNSNone:
		config = resolvconf.Config{}
	case !s.ServiceRange.IsValid():
	case specs.UsesClusterDNS(&p.Spec):
		server, _ := specs.DNSAddresses(s.ServiceRange)
		config = resolvconf.Config{
			Servers:  []netip.Addr{server},
			Searches: append(specs.ClusterSearches(p.Namespace), config.Searches...),
			Options:  []string{"ndots:5"},
		}
	case !p.Spec.HostNetwork && !areReachableFromPods(config.Servers):
		_, forwarder := specs.DNSAddresses(s.ServiceRange)
		config.Servers = []netip.Addr{forwarder}
	}
	if p.Spec.DNSConfig != nil {
		addDNSConfig(&config, p.Spec.DNSConfig)
	}
	return withinLimits(config).String()
}

// areReachableFromPods is false of a stub such as systemd-resolved's: a pod has its own loopback, and no IPv6.
func areReachableFromPods(servers []netip.Addr) bool {
	isHostOnly := func(ip netip.Addr) bool { return ip.Is6() || ip.IsLoopback() || ip.IsUnspecified() }
	return len(servers) > 0 && !slices.ContainsFunc(servers, isHostOnly)
}

// addDNSConfig adds a pod's servers and search domains at the end, and lets its options replace those of the same name.
func addDNSConfig(config *resolvconf.Config, own *corev1.PodDNSConfig) {
	for _, text := range own.Nameservers {
		if server, err := netip.ParseAddr(text); err == nil { // any other has been refused
			config.Servers = append(config.Servers, server)
		}
	}
	config.Searches = append(config.Searches, own.Searches...)
	for _, option := range own.Options {
		config.Options = slices.DeleteFunc(config.Options, func(given string) bool {
			return strings.HasPrefix(given+":", option.Name+":")
		})
		config.Options = append(config.Options, strings.TrimSuffix(option.Name+":"+ptr.Deref(option.Value, ""), ":"))
	}
}

// withinLimits drops what is repeated, and then what a C library would ignore or refuse.
func withinLimits(config resolvconf.Config) resolvconf.Config {
	config.Servers = firstDistinct(config.Servers, specs.MaxNameservers)
	config.Searches = firstDistinct(config.Searches, specs.MaxDNSSearches)
	for len(strings.Join(config.Searches, " ")) > specs.MaxDNSSearchesLength {
		config.Searches = config.Searches[:len(config.Searches)-1]
	}
	return config
}

func firstDistinct[T comparable](values []T, most int) (kept []T) {
	for _, value := range values {
		if len(kept) < most && !slices.Contains(kept, value) {
			kept = append(kept, value)
		}
	}
	return kept
}
