package netpolicy

import (
	"cmp"
	"encoding/binary"
	"net/netip"
	"slices"

	networkingv1 "k8s.io/api/networking/v1"
	netutils "k8s.io/utils/net"
)

// AddressRange is the IPv4 addresses from First to Last, inclusive.
type AddressRange struct{ First, Last netip.Addr }

// interval is addresses as numbers, without its end. That of 0.0.0.0/0 needs 33 bits.
type interval struct{ start, end uint64 }

// rangesOf returns the addresses that are in any of some blocks, as sorted ranges that neither overlap nor touch.
// An exception applies to its own block alone.
func rangesOf(blocks []*networkingv1.IPBlock) (ranges []AddressRange) {
	var allowed []interval
	for _, block := range blocks {
		for _, rest := range parseCIDRs(block.CIDR) {
			for _, hole := range merge(parseCIDRs(block.Except...)) {
				allowed = append(allowed, interval{rest.start, hole.start})
				rest.start = hole.end
			}
			allowed = append(allowed, rest)
		}
	}
	for _, i := range merge(allowed) {
		ranges = append(ranges, AddressRange{addressOf(i.start), addressOf(i.end - 1)})
	}
	return ranges
}

// parseCIDRs leaves out IPv6 networks: pods have no such addresses.
func parseCIDRs(cidrs ...string) (intervals []interval) {
	for _, cidr := range cidrs {
		_, network, err := netutils.ParseCIDRSloppy(cidr)
		if err != nil || network.IP.To4() == nil {
			continue
		}
		ones, bits := network.Mask.Size()
		start := uint64(binary.BigEndian.Uint32(network.IP.To4()))
		intervals = append(intervals, interval{start, start + 1<<(bits-ones)})
	}
	return intervals
}

// merge sorts intervals, joins those that overlap or touch, and drops the empty ones.
func merge(intervals []interval) (merged []interval) {
	slices.SortFunc(intervals, func(a, b interval) int { return cmp.Compare(a.start, b.start) })
	for _, next := range intervals {
		last := len(merged) - 1
		switch {
		case next.start >= next.end:
		case last >= 0 && next.start <= merged[last].end:
			merged[last].end = max(merged[last].end, next.end)
		default:
			merged = append(merged, next)
		}
	}
	return merged
}

func addressOf(number uint64) netip.Addr {
	var bytes [4]byte
	binary.BigEndian.PutUint32(bytes[:], uint32(number))
	return netip.AddrFrom4(bytes)
}
