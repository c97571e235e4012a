package zone

import (
	"errors"
	"io/fs"
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"
)

const reverseOrigin = "in-addr.arpa."

// lookupReverse finds a name such as 2.0.87.10.in-addr.arpa. apex is empty if other servers are to be asked: the name
// is of another kind, or its address is outside the node's ranges and no endpoint.
func (f Folder) lookupReverse(name string, q dns.Question) (found *node, apex string, err error) {
	reversed, isReverse := strings.CutSuffix(name, "."+reverseOrigin)
	labels := strings.Split(reversed, ".")
	slices.Reverse(labels)
	ip, _ := netip.ParseAddr(strings.Join(labels, "."))
	if !isReverse || !ip.Is4() {
		return nil, "", nil
	}
	ranges, err := f.Ranges()
	if err != nil {
		return nil, "", err
	}
	targets, err := f.namesOf(ip)
	switch {
	case err != nil:
		return nil, "", err
	case len(targets) > 0:
		found = &node{}
	case !ranges.Pods.Contains(ip) && !ranges.Services.Contains(ip):
		return nil, "", nil
	}
	for _, target := range targets {
		found.records = append(found.records, &dns.PTR{Hdr: header(q.Name, dns.TypePTR), Ptr: target})
	}
	return found, reverseOrigin, nil
}

// namesOf returns the names that lead to an address. Those that are made of the address itself count only if it has no
// other, since most programs take just one.
func (f Folder) namesOf(ip netip.Addr) ([]string, error) {
	services, err := f.indexed(ip)
	if err != nil {
		return nil, err
	}
	var given, dashed []string
	for _, name := range services {
		s, err := f.read(name, true)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		if s.ClusterIP == ip {
			given = append(given, nameOf(name))
		}
		for _, h := range s.hosts(nameOf(name), true) {
			if h.IP == ip && h.Hostname != "" {
				given = append(given, h.name)
			} else if h.IP == ip {
				dashed = append(dashed, h.name)
			}
		}
	}
	if len(given) == 0 {
		given = dashed
	}
	slices.Sort(given)
	return slices.Compact(given), nil
}
