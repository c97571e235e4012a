package certs

import (
	"fmt"
	"slices"
	"strings"

	"berth/agent/internal/ingress/route"
	"berth/specs"
)

// maxHosts is the most that Let's Encrypt puts in one certificate.
const maxHosts = 100

// privateSuffixes end the names that no public authority certifies.
var privateSuffixes = []string{
	".local", ".localhost", ".localdomain", ".internal", ".lan", ".home", ".corp", ".arpa",
	".test", ".example", ".invalid", ".example.com", ".example.net", ".example.org",
}

// request is a Secret, with the hosts that all routes want in it.
type request struct {
	secret specs.Key
	// source is the first of those routes.
	source route.Source
	// hosts are sorted. wildcards cannot be had by HTTP-01.
	hosts, wildcards []string
}

// requestsOf leaves out the private names if the authority is a public one.
func requestsOf(certificates []route.Certificate, public bool) (requests []*request) {
	bySecret := map[specs.Key]*request{}
	for _, wanted := range certificates {
		if wanted.Secret == "" {
			continue
		}
		key := specs.Secrets.Key(wanted.Namespace, wanted.Secret)
		if bySecret[key] == nil {
			bySecret[key] = &request{secret: key, source: wanted.Source}
			requests = append(requests, bySecret[key])
		}
		r := bySecret[key]
		for _, host := range wanted.Hosts {
			switch {
			case public && isPrivate(host):
			case strings.HasPrefix(host, "*"):
				r.wildcards = append(r.wildcards, host)
			default:
				r.hosts = append(r.hosts, host)
			}
		}
	}
	for _, r := range requests {
		slices.Sort(r.hosts)
		r.hosts = slices.Compact(r.hosts)
	}
	return requests
}

func isPrivate(host string) bool {
	ends := func(suffix string) bool { return strings.HasSuffix("."+host, suffix) }
	return !strings.Contains(host, ".") || slices.ContainsFunc(privateSuffixes, ends)
}

// problem is a line for the node's conditions, which describe shows with the route.
func (r *request) problem(hosts []string, why string) string {
	return specs.Printable(fmt.Sprintf("%s %s/%s: no new certificate for %s: %s",
		r.source.Kind, r.source.Namespace, r.source.Name, summarize(hosts), why))
}

func summarize(hosts []string) string {
	const shown = 3
	if len(hosts) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(hosts[:shown], ", "), len(hosts)-shown)
	}
	return strings.Join(hosts, ", ")
}
