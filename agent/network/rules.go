package network

import (
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"berth/specs"
)

const (
	tableName = "berth"
	// maxEndpoints is a power of two. A bridge has no room for more pods.
	maxEndpoints = 1024

	servicesChain = "services"
	refuseChain   = "refuse"
	transitChain  = "transit"
	affinityChain = "remember"
)

var (
	ownTable = &nftables.Table{Family: nftables.TableFamilyIPv4, Name: tableName}
	loopback = netip.MustParsePrefix("127.0.0.0/8")
)

// chain is a chain and its rules.
type chain struct {
	nftables.Chain
	rules []clause
}

func newChain(name string) *chain { return &chain{Chain: nftables.Chain{Table: ownTable, Name: name}} }

func baseChain(
	name string, kind nftables.ChainType, hook *nftables.ChainHook, priority nftables.ChainPriority,
) *chain {
	c := newChain(name)
	c.Type = kind
	c.Hooknum = hook
	c.Priority = &priority
	c.Policy = new(nftables.ChainPolicyAccept)
	return c
}

func (c *chain) add(parts ...clause) *chain {
	c.rules = append(c.rules, slices.Concat(parts...))
	return c
}

// matchMode is one of the two ways in which a packet can match a frontend: by its address, or
// as any packet for the host.
type matchMode struct {
	name string
	bits int // of the address that count
}

var byAddress, byHost = matchMode{"address", 32}, matchMode{"host", 0}

func (v matchMode) frontendKey() key { return key{destAddr.first(v.bits), protocol, destPort} }

// chains are the whole table but for affinityChain.
func chains(o Options, guarded bool) []*chain {
	all := []*chain{guard(o)}
	all = append(all, destinationNAT(o)...)
	all = append(all, sourceNAT(o)...)
	return append(all, forward(o, guarded)...)
}

// guard sees packets as they arrive, before any NAT is done or undone.
func guard(o Options) *chain {
	c := baseChain("guard", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, *nftables.ChainPriorityRaw)
	fromPod := inLink.named(is, bridgeName)
	c.add(fromPod, destAddr.within(loopback), drop)
	c.add(fromPod, sourceAddr.within(loopback), drop)
	c.add(fromPod, accept)
	c.add(inLink.named(is, "lo"), accept)
	c.add(destAddr.compare(is, o.Pods.Addr().Next().AsSlice()), drop)
	for _, private := range []netip.Prefix{o.Pods, o.Services} {
		if private.IsValid() { // a host that later joins a LAN in this range must stay within reach
			c.add(destAddr.within(private), toHost(isNot), drop)
		}
	}
	return c
}

func destinationNAT(o Options) []*chain {
	priority := *nftables.ChainPriorityNATDest
	prerouting := baseChain("prerouting", nftables.ChainTypeNAT, nftables.ChainHookPrerouting, priority)
	prerouting.add(destAddr.within(loopback), accept) // a frontend on 127.0.0.1 is for the host alone
	prerouting.add(jump(servicesChain))
	output := baseChain("output", nftables.ChainTypeNAT, nftables.ChainHookOutput, priority)
	output.add(jump(servicesChain))

	services := newChain(servicesChain)
	if o.Services.IsValid() { // the DNS server has these addresses itself
		cluster, forwarder := specs.DNSAddresses(o.Services)
		services.add(destAddr.compare(is, cluster.AsSlice()), accept)
		services.add(destAddr.compare(is, forwarder.AsSlice()), accept)
	}
	services.add(byAddress.frontendKey().in(frontendsSet), jump(byAddress.name))
	notExcepted := byHost.frontendKey().and(destAddr).notIn(exceptedSet)
	services.add(byHost.frontendKey().in(frontendsSet), toHost(is), notExcepted, jump(byHost.name))
	if o.Services.IsValid() {
		services.add(destAddr.within(o.Services), toHost(isNot), jump(refuseChain))
	}

	const portUnreachable = 3
	refuse := newChain(refuseChain)
	refuse.add(protocol.compare(is, []byte{unix.IPPROTO_TCP}), clause{&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}})
	refuse.add(clause{&expr.Reject{Type: unix.NFT_REJECT_ICMP_UNREACH, Code: portUnreachable}})
	return slices.Concat([]*chain{prerouting, output, services, refuse}, byAddress.pick(), byHost.pick())
}

// pick chooses the endpoint of a new connection.
func (v matchMode) pick() []*chain {
	sources := newChain(v.name + "-sources")
	for bits := 32; bits > 0; bits-- {
		sources.add(v.frontendKey().and(sourceAddr.first(bits), sourceAddr.last(bits)).in(sourcesSet), returnVerdict)
	}
	sources.add(drop)

	c := newChain(v.name)
	c.add(v.frontendKey().in(restrictedSet), jump(sources.Name))
	c.add(v.frontendKey().and(sourceAddr).dnatBy(clientsMap))
	// N endpoints fill the slots 0 to N-1, and a rule cannot look N up. So it draws until it hits a filled slot: four
	// times below 1024, four times below 512, and so on down to slot 0. Each draw is fair while the limit is at least
	// N. With 5 endpoints, 1 connection in 1,000 misses all those draws, and goes to one of the first 4.
	for limit := uint32(maxEndpoints); limit > 0; limit /= 2 {
		for range 4 {
			c.add(drawSlot(limit), v.frontendKey().and(slotField).dnatBy(endpointsMap))
		}
	}
	return []*chain{sources, c.add(jump(refuseChain))}
}

func sourceNAT(o Options) []*chain {
	// A connection to a hostNetwork pod never passes postrouting.
	input := baseChain("input", nftables.ChainTypeNAT, nftables.ChainHookInput, *nftables.ChainPriorityNATSource)
	input.add(wasDNATed, jump(affinityChain))

	c := baseChain("postrouting", nftables.ChainTypeNAT, nftables.ChainHookPostrouting, *nftables.ChainPriorityNATSource)
	c.add(wasDNATed, jump(affinityChain))
	c.add(outLink.named(is, "lo"), accept)
	toPod := outLink.named(is, bridgeName)
	c.add(sourceAddr.within(o.Pods), outLink.named(isNot, bridgeName), masquerade)
	// The answer must come back through the host. It would not from a pod to itself or to 127.0.0.1, nor from an
	// endpoint on another machine.
	c.add(wasDNATed, toPod, key{sourceAddr, destAddr}.in(hairpinsSet), masquerade)
	c.add(wasDNATed, toPod, sourceAddr.within(loopback), masquerade)
	c.add(wasDNATed, outLink.named(isNot, bridgeName), key{destAddr, destAddr}.in(hairpinsSet), masquerade)
	return []*chain{input, c}
}

// forward's accept only means that this table does not drop the packet. Another table still can.
func forward(o Options, guarded bool) []*chain {
	c := baseChain("forward", nftables.ChainTypeFilter, nftables.ChainHookForward, *nftables.ChainPriorityFilter)
	inbound := slices.Concat(inLink.named(isNot, bridgeName), outLink.named(is, bridgeName))
	outbound := slices.Concat(inLink.named(is, bridgeName), outLink.named(isNot, bridgeName))
	c.add(inbound, sourceAddr.within(o.Pods), drop) // it would pass for a pod
	c.add(inbound, clampMSS())
	c.add(outbound, clampMSS())
	c.add(hasBits(expr.CtKeySTATE, expr.CtStateBitESTABLISHED|expr.CtStateBitRELATED), accept)
	c.add(wasDNATed, accept)
	c.add(inbound, drop)
	// NAT skips a packet that fits no connection. It would leave with the pod's address, and might cause a reset.
	invalid := hasBits(expr.CtKeySTATE, expr.CtStateBitINVALID)
	c.add(outbound, invalid, drop)
	if guarded {
		c.add(jump(transitChain))
	}

	// Docker sets its forward policy to drop only if it turns forwarding on itself, and before version 28 nothing else
	// closes its containers' unpublished ports. Published ones are DNATed, and so have been accepted.
	toDocker := newChain("docker")
	toDocker.add(inKind.named(is, "bridge"), key{inLink}.notIn(uplinksSet), returnVerdict)
	toDocker.add(drop)

	others := newChain(transitChain)
	toGuest := slices.Concat(outKind.named(is, "bridge"), key{outLink}.notIn(uplinksSet))
	for _, prefix := range []string{"docker", "br-"} {
		others.add(outLink.startsWith(prefix), toGuest, jump(toDocker.Name))
	}
	others.add(key{inLink}.in(routedSet), accept)
	others.add(toGuest, accept)
	// With bridge-nf-call-iptables, frames that merely cross a bridge come by here. They are not addressed to its MAC.
	ethernet := meta(expr.MetaKeyIIFTYPE).compare(is, native.PutUint16(unix.ARPHRD_ETHER))
	others.add(inKind.named(is, "bridge"), ethernet, key{destMAC}.notIn(uplinkMACsSet), accept)
	return []*chain{c, toDocker, others.add(drop)}
}
