package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"berth/agent/internal/dns/resolvconf"
	"berth/specs"
)

var etcFiles = []string{"hostname", "hosts", "resolv.conf"}

const standardHosts = "127.0.0.1\tlocalhost\n" +
	"::1\tlocalhost ip6-localhost ip6-loopback\n" +
	"fe00::0\tip6-localnet\n" +
	"fe00::0\tip6-mcastprefix\n" +
	"fe00::1\tip6-allnodes\n" +
	"fe00::2\tip6-allrouters\n"

// names returns a pod's host name and, if it has a subdomain, its full name.
func names(p *corev1.Pod) (short, full string) {
	short = cmp.Or(p.Spec.Hostname, p.Name)
	short = strings.TrimRight(short[:min(len(short), 63)], "-.")
	if p.Spec.Subdomain != "" {
		full = short + "." + p.Spec.Subdomain + "." + p.Namespace + ".svc." + specs.ClusterDomain
	}
	return short, full
}

func (s *Sandboxes) hostname(p *corev1.Pod) string {
	short, full := names(p)
	switch {
	case p.Spec.HostNetwork:
		return s.nodeName
	case ptr.Deref(p.Spec.SetHostnameAsFQDN, false):
		return cmp.Or(full, short)
	}
	return short
}

func hostsFile(p *corev1.Pod, ip netip.Addr) (hosts string, err error) {
	short, full := names(p)
	hosts = standardHosts + fmt.Sprintf("%s\t%s\n", ip, strings.TrimSpace(full+"\t"+short))
	if p.Spec.HostNetwork {
		hosts, err = readIfExists("/etc/hosts")
		hosts = strings.TrimRight(hosts, "\n") + "\n"
	}
	for _, alias := range p.Spec.HostAliases {
		hosts += alias.IP + "\t" + strings.Join(alias.Hostnames, "\t") + "\n"
	}
	return hosts, err
}

func (s *Sandboxes) writeEtcFiles(p *corev1.Pod, ip netip.Addr) error {
	hosts, hostsErr := hostsFile(p, ip)
	hostResolver, err := readIfExists(resolvconf.HostPath)
	if err := errors.Join(hostsErr, err); err != nil {
		return err
	}
	resolver := s.resolver(p, hostResolver)
	files := map[string]string{
		"hostname": s.hostname(p) + "\n", "hosts": hosts, "resolv.conf": resolver, writtenResolver: resolver,
	}
	if s.ServiceRange.IsValid() {
		files[dnsFile] = ""
	}
	for name, text := range files {
		path := s.path(p.UID, name)
		// The mode is set separately, so that no umask hides the file from a pod that is not root.
		if err := errors.Join(os.WriteFile(path, []byte(text), 0o644), os.Chmod(path, 0o644)); err != nil {
			return err
		}
	}
	return nil
}

func readIfExists(path string) (string, error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return string(text), err
}
