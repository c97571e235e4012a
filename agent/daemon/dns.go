package daemon

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"berth/agent/internal/dns/zone"
	"berth/agent/internal/relay"
	"berth/agent/internal/subprocess"
	"berth/agent/network"
	"berth/agent/sandbox"
	"berth/specs"
)

// openInServerNamespaces makes the relay open its sockets, which are all for DNS, on the pods' bridge.
func openInServerNamespaces(process *relay.Process, podNetwork *network.Network) *sandbox.ServerNamespaces {
	namespaces := sandbox.NewServerNamespaces(podNetwork.AttachServer)
	process.Within = func(socket subprocess.Socket, open func() error) error {
		return namespaces.Within(netip.MustParseAddrPort(socket.Address).Addr(), open)
	}
	return namespaces
}

// openDNS gives the relay the zone and the sockets. From then on a query waits for the relay, and is not refused.
func (m maintenance) openDNS(ctx context.Context) error {
	folder := zone.Folder(m.folders().Zone())
	if err := folder.SetRanges(zone.Ranges{Pods: m.PodCIDR, Services: m.ServiceCIDR}); err != nil {
		return err
	}
	if err := m.relay.Set(ctx, relay.State{Zone: folder}); err != nil {
		return err
	}
	var sockets []subprocess.Socket
	cluster, forwarder := specs.DNSAddresses(m.ServiceCIDR)
	for _, ip := range []netip.Addr{cluster, forwarder} {
		address := netip.AddrPortFrom(ip, 53).String()
		sockets = append(sockets, subprocess.Socket{Network: "udp4", Address: address})
		sockets = append(sockets, subprocess.Socket{Network: "tcp4", Address: address})
	}
	failed, err := m.relay.Listen(ctx, sockets...)
	for _, socket := range sockets {
		if failed[socket] != nil {
			return errors.Join(err, fmt.Errorf("%s: %w", socket, failed[socket]))
		}
	}
	return err
}

// hasDNSLinks reports whether both of the server's namespaces are still connected.
func (m maintenance) hasDNSLinks() bool {
	cluster, forwarder := specs.DNSAddresses(m.ServiceCIDR)
	return m.network.HasServer(cluster) && m.network.HasServer(forwarder)
}

// reopenDNS gives up the sockets and their namespaces first, so that openDNS makes new ones.
func (m maintenance) reopenDNS(ctx context.Context) error {
	if _, err := m.relay.Listen(ctx); err != nil {
		return err
	}
	return errors.Join(m.dnsNamespaces.Close(), m.openDNS(ctx))
}

// serveDNS retries openDNS until it works, and starts again if a link of the server's is deleted.
// It also keeps each pod's resolv.conf in step with the host's.
func (m maintenance) serveDNS(ctx context.Context) {
	isOpen, followed := false, "not read yet"
	linksChanged := m.network.WatchLinks()
	every(ctx, followPeriod, func() {
		var err error
		if !isOpen {
			err = m.openDNS(ctx)
		}
		if err == nil && linksChanged() && !m.hasDNSLinks() {
			m.warn("NetworkMended", "Something else had deleted a link of the DNS server")
			err = m.reopenDNS(ctx)
		}
		m.report("DNSDown", "Pods have no DNS: ", err)
		isOpen = err == nil
		if now := sandbox.HostResolvers(); isOpen && now != followed && m.refreshResolvers(ctx) {
			followed = now
		}
	})
}

// refreshResolvers leaves the pods of a release without DNS their servers, which may work, until the relay runs and
// they can reach it.
func (m maintenance) refreshResolvers(ctx context.Context) (done bool) {
	pods, _ := m.api.Store.List(specs.Pods, "")
	if len(pods) > 0 && m.relay.Start(ctx) != nil { // superviseRelay reports it
		return false
	}
	isCutOff := sync.OnceValue(m.network.FirewallDropsDNS)
	done = true
	for _, record := range pods {
		pod := record.Object.(*corev1.Pod)
		if m.sandboxes.PredatesDNS(pod.UID) && isCutOff() {
			done = false
		} else if err := m.sandboxes.RefreshResolver(pod); err != nil {
			m.node.Warn(pod, "FailedResolverUpdate", err.Error())
		}
	}
	return done
}
