package zone

import (
	"errors"
	"io/fs"
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"
	"k8s.io/apimachinery/pkg/types"

	"berth/specs"
)

const (
	origin = specs.ClusterDomain + "."

	// ttl is how many seconds a client may keep an answer, or the lack of one.
	ttl = 5
	// schemaVersion is that of the specification.
	schemaVersion = "1.1.0"
	nameServer    = "ns.dns." + origin
)

// node is a name that exists, with all its records. It may have none.
type node struct {
	records []dns.RR
	// targets has the addresses of the names in its SRV records.
	targets []dns.RR
}

// Answer returns the code and the records for a question, or nil if the name is for other servers to answer.
// It does not follow a CNAME.
func (f Folder) Answer(q dns.Question) (*dns.Msg, error) {
	name := strings.ToLower(q.Name)
	var found *node
	var err error
	apex := origin
	switch {
	case dns.IsSubDomain(origin, name):
		labels := dns.SplitDomainName(name)
		found, err = f.lookup(labels[:len(labels)-dns.CountLabel(origin)], q)
	case strings.Contains(name, ".svc."+origin) || strings.Contains(name, ".pod."+origin):
		// With ndots:5, a full name is first tried with each of the host's search domains. Forwarding that would
		// make it slow while there is no uplink, and musl gives up a search at the first failure.
	default:
		found, apex, err = f.lookupReverse(name, q)
	}
	if err != nil || apex == "" {
		return nil, err
	}
	answer := &dns.Msg{MsgHdr: dns.MsgHdr{Authoritative: true}}
	if found == nil {
		answer.Rcode = dns.RcodeNameError
	} else {
		answer.Answer = slices.DeleteFunc(found.records, func(record dns.RR) bool {
			return q.Qtype != dns.TypeANY && !slices.Contains([]uint16{q.Qtype, dns.TypeCNAME}, record.Header().Rrtype)
		})
		answer.Extra = found.targets
	}
	if len(answer.Answer) == 0 {
		answer.Ns = []dns.RR{soa(apex)}
	}
	return answer, nil
}

// lookup finds a name by its labels before the domain. It returns nil if there is none.
func (f Folder) lookup(labels []string, q dns.Question) (*node, error) {
	// Labels become paths, so only those that a Kubernetes name can have go further.
	if slices.ContainsFunc(labels, func(l string) bool { return strings.Trim(l, labelCharacters) != "" }) {
		return nil, nil
	}
	switch strings.Join(labels, ".") {
	case "":
		return &node{records: []dns.RR{soa(q.Name), &dns.NS{Hdr: header(q.Name, dns.TypeNS), Ns: nameServer}}}, nil
	case "dns", "svc", "pod":
		return &node{}, nil
	case "dns-version":
		return &node{records: []dns.RR{&dns.TXT{Hdr: header(q.Name, dns.TypeTXT), Txt: []string{schemaVersion}}}}, nil
	case "ns.dns":
		ranges, err := f.Ranges()
		return &node{records: []dns.RR{address(q.Name, ranges.Services.Addr())}}, err
	}
	last := len(labels) - 1
	switch labels[last] {
	case "pod":
		return lookupPod(labels[:last], q), nil
	case "svc":
		found, err := f.lookupService(labels[:last], q)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, nil
		}
		return found, err
	}
	return nil, nil
}

const labelCharacters = "abcdefghijklmnopqrstuvwxyz0123456789-_"

// lookupPod finds NAMESPACE and 10-87-0-2.NAMESPACE. As on most clusters, no such pod need exist.
func lookupPod(labels []string, q dns.Question) *node {
	if len(labels) == 1 {
		return &node{}
	}
	for _, separator := range []string{".", ":"} {
		if ip, err := netip.ParseAddr(strings.ReplaceAll(labels[0], "-", separator)); err == nil && len(labels) == 2 {
			return &node{records: []dns.RR{address(q.Name, ip)}}
		}
	}
	return nil
}

func nameOf(service types.NamespacedName) string {
	return service.Name + "." + service.Namespace + ".svc." + origin
}

func header(name string, recordType uint16) dns.RR_Header {
	return dns.RR_Header{Name: name, Rrtype: recordType, Class: dns.ClassINET, Ttl: ttl}
}

func address(name string, ip netip.Addr) dns.RR {
	if ip.Is4() {
		return &dns.A{Hdr: header(name, dns.TypeA), A: ip.AsSlice()}
	}
	return &dns.AAAA{Hdr: header(name, dns.TypeAAAA), AAAA: ip.AsSlice()}
}

// soa has numbers for secondary servers only because the format needs them: the zone cannot be transferred.
func soa(apex string) dns.RR {
	return &dns.SOA{
		Hdr: header(apex, dns.TypeSOA), Ns: nameServer, Mbox: "hostmaster." + origin,
		Serial: 1, Refresh: 3600, Retry: 600, Expire: 86400, Minttl: ttl,
	}
}
