package specs

import (
	"encoding/binary"
	"net/netip"
)

// ClusterDomain ends the names of Services and pods.
const ClusterDomain = "cluster.local"

// DNSAddresses returns the addresses of the node's DNS server: the first and the last of the range for Services,
// which no other Service is ever given. The first answers for all names, and the last only forwards.
func DNSAddresses(serviceRange netip.Prefix) (cluster, forwarder netip.Addr) {
	cluster = serviceRange.Masked().Addr()
	last := cluster.As4()
	binary.BigEndian.PutUint32(last[:], binary.BigEndian.Uint32(last[:])|^uint32(0)>>serviceRange.Bits())
	return cluster, netip.AddrFrom4(last)
}
