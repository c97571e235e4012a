package ingress

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"berth/agent/internal/ingress/certs"
	"berth/agent/internal/ingress/proxy"
)

// ownCertificates are those from the node's own authority.
type ownCertificates struct {
	period time.Time
	// byHost has one for each host that no Secret has one for, sorted.
	byHost []proxy.Certificate
	// fallback is for the node's own names.
	fallback *proxy.Certificate
}

// issueOwn gives every host a certificate. It keeps those that it has, until their period ends.
func (c *Controller) issueOwn(p *plan) error {
	if !p.HasRoutes || !c.HTTPS.isOn() {
		c.own.Store(&ownCertificates{})
		return nil
	}
	authority, err := certs.OpenAuthority(c.store)
	if err != nil {
		return err
	}
	now := time.Now()
	old, next := c.own.Load(), &ownCertificates{period: certs.Period(now)}
	issue := func(hosts ...string) (proxy.Certificate, error) {
		pair, err := authority.Issue(now, hosts...)
		if err != nil {
			return proxy.Certificate{}, err
		}
		return proxy.Certificate{Hosts: hosts, Chain: string(pair.Certificate), Key: string(pair.Key)}, nil
	}
	for _, host := range p.hostsWithoutCertificate() {
		i, had := slices.BinarySearchFunc(old.byHost, host, func(c proxy.Certificate, host string) int {
			return strings.Compare(c.Hosts[0], host)
		})
		if had && old.period.Equal(next.period) {
			next.byHost = append(next.byHost, old.byHost[i])
			continue
		}
		certificate, err := issue(host)
		if err != nil {
			return err
		}
		next.byHost = append(next.byHost, certificate)
	}
	fallback, err := issue(c.nodeNames()...)
	if err != nil {
		return err
	}
	next.fallback = &fallback
	c.own.Store(next)
	return nil
}

// isOutdated reports whether their period has ended, or the clock has jumped out of it.
func (o *ownCertificates) isOutdated() bool {
	return o.fallback != nil && !o.period.Equal(certs.Period(time.Now()))
}

// hostsWithoutCertificate leaves out a host that a Secret's wildcard covers, since its own would be preferred.
func (p *plan) hostsWithoutCertificate() (hosts []string) {
	covered := map[string]bool{"": true}
	for _, certificate := range p.certificates {
		for _, host := range certificate.Hosts {
			covered[host] = true
		}
	}
	for _, wanted := range p.Table.Certificates {
		hosts = append(hosts, wanted.Hosts...)
	}
	for _, rule := range p.Table.Rules {
		hosts = append(hosts, rule.Match.Host)
	}
	slices.Sort(hosts)
	return slices.DeleteFunc(slices.Compact(hosts), func(host string) bool {
		_, parent, _ := strings.Cut(host, ".")
		return covered[host] || covered["*."+parent]
	})
}

// nodeNames are what a client may call the node when it asks for no route's host.
func (c *Controller) nodeNames() []string {
	names := []string{"localhost", "127.0.0.1", "::1"}
	if name := strings.ToLower(c.NodeName); len(validation.IsDNS1123Subdomain(name)) == 0 {
		names = append(names, name, name+".local")
	}
	for _, ip := range []netip.Addr{c.router.Kernel.HostIP(), c.HTTPS.IP} {
		if ip.IsValid() && !ip.IsUnspecified() {
			names = append(names, ip.WithZone("").String())
		}
	}
	return names
}
