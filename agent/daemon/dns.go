package daemon

import (
	"context"
	"errors"
	"fmt"
	"net/netip"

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

// serveDNS retries openDNS until it works. It then keeps each pod's resolv.conf in step with the host's.
func (m maintenance) serveDNS(ctx context.Context) {
	isOpen, followed := false, "not read yet"
	every(ctx, followPeriod, func() {
		if !isOpen {
			err := m.openDNS(ctx)
			m.report("DNSDown", "Pods have no DNS: ", err)
			isOpen = err == nil
		}
		if now := sandbox.HostResolvers(); isOpen && now != followed && m.refreshResolvers(ctx) {
			followed = now
		}
	})
}

// refreshResolvers does nothing until the relay runs: the pods of a release without DNS may have working servers.
func (m maintenance) refreshResolvers(ctx context.Context) (done bool) {
	pods, _ := m.api.Store.List(specs.Pods, "")
	if len(pods) > 0 && m.relay.Start(ctx) != nil { // superviseRelay reports it
		return false
	}
	for _, record := range pods {
		if err := m.sandboxes.RefreshResolver(record.Object.(*corev1.Pod)); err != nil {
			m.node.Warn(record.Object, "FailedResolverUpdate", err.Error())
		}
	}
	return true
}
