package nft

import (
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"

	"berth/internal/netpolicy"
)

// maxComment is the longest comment that nft reads back from a saved ruleset.
const maxComment = 127

// chain is a chain and its rules.
type chain struct {
	nftables.Chain
	rules []*nftables.Rule
}

func newChain(name string) *chain { return &chain{Chain: nftables.Chain{Table: ownTable, Name: name}} }

// baseChain sees packets after a Service's address has been translated, and before any is masqueraded. Its accept
// only means that this table does not drop a packet.
func baseChain(name string, hook *nftables.ChainHook) *chain {
	c := newChain(name)
	c.Type = nftables.ChainTypeFilter
	c.Hooknum = hook
	c.Priority = nftables.ChainPriorityFilter
	c.Policy = new(nftables.ChainPolicyAccept)
	return c
}

func (c *chain) add(parts ...clause) *nftables.Rule {
	rule := &nftables.Rule{Table: ownTable, Chain: &c.Chain, Exprs: slices.Concat(parts...)}
	c.rules = append(c.rules, rule)
	return rule
}

// direction says where a packet has the two ends of its connection.
type direction struct {
	name                       string
	client, server, serverPort field
}

var (
	requests = direction{"requests", sourceAddr, destAddr, destPort}
	replies  = direction{"replies", destAddr, sourceAddr, sourcePort}
)

// chains returns the whole table's chains, which are the same for every ruleset. What the host itself sends passes
// neither hook, and the replies to it are accepted.
func chains(rules *netpolicy.Ruleset) []*chain {
	input := baseChain("input", nftables.ChainHookInput)
	input.add(inLink.isLink(expr.CmpOpNeq, bridgeName), accept)
	input.add(isRelated, accept)
	input.add(isReply, accept)
	input.add(sourceAddr.notIn(netpolicy.KnownPods), drop)
	input.add(goTo(requests.name))

	forward := baseChain("forward", nftables.ChainHookForward)
	forward.add(inLink.isLink(expr.CmpOpNeq, bridgeName), outLink.isLink(expr.CmpOpNeq, bridgeName), accept)
	forward.add(isRelated, accept)
	forward.add(inLink.isLink(expr.CmpOpEq, bridgeName), sourceAddr.notIn(netpolicy.KnownPods), drop)
	forward.add(outLink.isLink(expr.CmpOpEq, bridgeName), destAddr.notIn(netpolicy.KnownPods), drop)
	forward.add(concat(sourceAddr, destAddr).in(netpolicy.Self), accept)
	forward.add(isReply, goTo(replies.name))
	forward.add(goTo(requests.name))
	return slices.Concat([]*chain{input, forward}, requests.chains(rules), replies.chains(rules))
}

// chains judge a packet as its connection would be judged if it began now, so a change also ends the connections that
// it forbids. An established connection skips the rules until its entry in allowedSet expires.
func (d direction) chains(rules *netpolicy.Ruleset) []*chain {
	egress, ingress := d.egress().chain(rules.Egress), d.ingress().chain(rules.Ingress)
	connection := concat(d.client, d.server, protocol, d.serverPort)
	c := newChain(d.name)
	c.add(isEstablished, connection.in(allowedSet), accept)
	c.add(d.client.in(netpolicy.EgressIsolated), jump(egress.Name))
	c.add(d.server.in(netpolicy.IngressIsolated), jump(ingress.Name))
	c.add(isEstablished, connection.addTo(allowedSet))
	return []*chain{c, egress, ingress}
}

// allowList is a chain that drops what no rule allows. So the order of its rules does not matter.
type allowList struct {
	direction
	chainName string
	pod, peer field
}

func (d direction) egress() allowList  { return allowList{d, "egress-" + d.name, d.client, d.server} }
func (d direction) ingress() allowList { return allowList{d, "ingress-" + d.name, d.server, d.client} }

func (l allowList) chain(rules []netpolicy.Rule) *chain {
	c := l.allowing(rules)
	c.add(drop)
	return c
}

// allowing returns the chain without its last rule.
func (l allowList) allowing(rules []netpolicy.Rule) *chain {
	c := newChain(l.chainName)
	for _, rule := range rules {
		matches := l.pod.in(rule.Pods)
		if rule.Peers != "" {
			matches = append(matches, l.peer.in(rule.Peers)...)
		}
		comment := rule.Policy[:min(len(rule.Policy), maxComment)]
		added := c.add(matches, l.ports(rule.Ports), returnVerdict)
		added.UserData = userdata.AppendString(nil, userdata.TypeComment, comment)
	}
	return c
}

func (d direction) ports(ports netpolicy.Ports) clause {
	switch {
	case ports.Protocol == "":
		return nil
	case ports.Named != "":
		return append(isProtocol(ports.Protocol), concat(d.server, d.serverPort).in(ports.Named)...)
	case ports.First != 0:
		return append(isProtocol(ports.Protocol), d.serverPort.between(ports.First, ports.Last)...)
	}
	return isProtocol(ports.Protocol)
}
