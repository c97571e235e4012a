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
)

var etcFiles = []string{"hostname", "hosts", "resolv.conf"}

func (s *Sandboxes) hostname(p *corev1.Pod) string {
	if p.Spec.HostNetwork {
		return s.nodeName
	}
	name := cmp.Or(p.Spec.Hostname, p.Name)
	return strings.TrimRight(name[:min(len(name), 63)], "-.")
}

func (s *Sandboxes) writeEtcFiles(p *corev1.Pod, ip netip.Addr) error {
	hosts := fmt.Sprintf("127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n%s\t%s\n", ip, s.hostname(p))
	resolver, err := readIfThere("/etc/resolv.conf")
	if err != nil {
		return err
	}
	if p.Spec.HostNetwork {
		hosts, err = readIfThere("/etc/hosts")
	} else if onlyLoopbackServers(resolver) { // the pod's loopback is not the host's
		var upstream string
		upstream, err = readIfThere("/run/systemd/resolve/resolv.conf")
		resolver = cmp.Or(upstream, resolver)
	}
	if err != nil {
		return err
	}
	for name, text := range map[string]string{"hostname": s.hostname(p) + "\n", "hosts": hosts, "resolv.conf": resolver} {
		// The mode is set apart, so that no umask hides these from a pod that is not root.
		if err := errors.Join(os.WriteFile(s.path(p.UID, name), []byte(text), 0o644), os.Chmod(s.path(p.UID, name), 0o644)); err != nil {
			return err
		}
	}
	return nil
}

func readIfThere(path string) (string, error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return string(text), err
}

func onlyLoopbackServers(resolvConf string) bool {
	for line := range strings.Lines(resolvConf) {
		if words := strings.Fields(line); len(words) > 1 && words[0] == "nameserver" {
			if server, err := netip.ParseAddr(words[1]); err == nil && !server.IsLoopback() {
				return false
			}
		}
	}
	return true
}
