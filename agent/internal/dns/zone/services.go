package zone

import (
	"cmp"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/miekg/dns"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// lookupService finds a name by its labels before "svc". These exist:
//
//	NAMESPACE
//	SERVICE.NAMESPACE
//	HOST.SERVICE.NAMESPACE
//	_PROTOCOL.SERVICE.NAMESPACE
//	_PORT._PROTOCOL.SERVICE.NAMESPACE
func (f Folder) lookupService(labels []string, q dns.Question) (*node, error) {
	last := len(labels) - 1
	if last == 0 {
		_, err := os.Stat(f.path(servicesDir, labels[0]))
		return &node{}, err
	}
	name, prefix := types.NamespacedName{Namespace: labels[last], Name: labels[last-1]}, labels[:last-1]
	isHost := len(prefix) == 1 && !strings.HasPrefix(prefix[0], "_")
	s, err := f.read(name, isHost)
	if err != nil {
		return nil, err
	}
	if s.ExternalName != "" {
		return lookupAlias(s.ExternalName, prefix, q), nil
	}
	hosts := s.hosts(nameOf(name), isHost)
	if isHost {
		wanted := prefix[0] + "." + nameOf(name)
		hosts = slices.DeleteFunc(hosts, func(h host) bool { return h.name != wanted })
	}
	switch {
	case len(hosts) == 0:
		return nil, nil
	case len(prefix) == 0 || isHost:
		found := portRecords(hosts, q, func(Port) bool { return true })
		found.records = append(found.records, addresses(hosts, q.Name)...)
		return found, nil
	}
	return lookupPort(hosts, prefix, q), nil
}

func lookupAlias(target string, prefix []string, q dns.Question) *node {
	if len(prefix) > 0 {
		return nil
	}
	return &node{records: []dns.RR{&dns.CNAME{Hdr: header(q.Name, dns.TypeCNAME), Target: dns.Fqdn(target)}}}
}

func lookupPort(hosts []host, prefix []string, q dns.Question) *node {
	protocolOf := func(p Port) string { return "_" + strings.ToLower(p.Protocol) }
	matches := func(p Port) bool { return p.Name != "" && slices.Equal(prefix, []string{"_" + p.Name, protocolOf(p)}) }
	isParent := func(p Port) bool { return p.Name != "" && slices.Equal(prefix, []string{protocolOf(p)}) }
	exists := slices.ContainsFunc(hosts, func(h host) bool {
		return slices.ContainsFunc(h.Ports, matches) || slices.ContainsFunc(h.Ports, isParent)
	})
	if !exists {
		return nil
	}
	return portRecords(hosts, q, matches)
}

// host is what an SRV record can lead to: a Service's own address, or one of its endpoints.
type host struct {
	name string
	Endpoint
}

func (s Service) hosts(serviceName string, wantEndpoints bool) (all []host) {
	if s.ClusterIP.IsValid() && !wantEndpoints {
		return []host{{serviceName, Endpoint{IP: s.ClusterIP, Ports: s.Ports}}}
	}
	for _, endpoint := range s.Endpoints {
		all = append(all, host{endpoint.label() + "." + serviceName, endpoint})
	}
	return all
}

var dashes = strings.NewReplacer(".", "-", ":", "-")

// label is an endpoint's host name, or else its address with dashes.
func (e Endpoint) label() string { return cmp.Or(e.Hostname, dashes.Replace(e.IP.String())) }

// addresses has each address once. Pods on the host's network share one.
func addresses(hosts []host, name string) (records []dns.RR) {
	seen := sets.New[netip.Addr]()
	for _, h := range hosts {
		if !seen.Has(h.IP) {
			seen.Insert(h.IP)
			records = append(records, address(name, h.IP))
		}
	}
	return records
}

// portRecords returns SRV records of equal weight, if the question is for those.
func portRecords(hosts []host, q dns.Question, matches func(Port) bool) *node {
	found := &node{}
	if q.Qtype != dns.TypeSRV {
		return found
	}
	seen := sets.New[dns.SRV]()
	for _, h := range hosts {
		if slices.ContainsFunc(h.Ports, matches) {
			found.targets = append(found.targets, address(h.name, h.IP))
		}
		for _, port := range h.Ports {
			record := dns.SRV{Hdr: header(q.Name, dns.TypeSRV), Port: port.Number, Target: h.name}
			if matches(port) && !seen.Has(record) {
				seen.Insert(record)
				found.records = append(found.records, &record)
			}
		}
	}
	for _, record := range found.records {
		record.(*dns.SRV).Weight = uint16(max(100/len(found.records), 1))
	}
	found.targets = dns.Dedup(found.targets, nil)
	return found
}
