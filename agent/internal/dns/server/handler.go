package server

import (
	"math/rand/v2"
	"net"
	"net/netip"
	"strings"

	"github.com/miekg/dns"
	"go.uber.org/zap"

	"berth/agent/internal/dns/forward"
	"berth/agent/internal/dns/zone"
	"berth/agent/internal/panics"
)

// maxAliases bounds a chain of ExternalNames, which may be a circle.
const maxAliases = 8

// handler answers from the zone, and forwards what is not in it.
type handler struct {
	zone      zone.Folder
	forwarder *forward.Forwarder
	// forwardsOnly is for pods that are not to see the zone.
	forwardsOnly bool
	log          *zap.Logger
}

// ServeDNS implements dns.Handler. A panic costs one answer, and not the process.
func (h handler) ServeDNS(w dns.ResponseWriter, request *dns.Msg) {
	p := panics.Catch(func() {
		_, overTCP := w.RemoteAddr().(*net.TCPAddr)
		_ = w.WriteMsg(reply(request, h.answer(ipOf(w.RemoteAddr()), request), overTCP)) // the client will ask again
	})
	if p != nil {
		p.Log(h.log, zap.String("while", "answering a DNS query"))
	}
}

func failure(code int) *dns.Msg { return &dns.Msg{MsgHdr: dns.MsgHdr{Rcode: code}} }

func (h handler) answer(client netip.Addr, request *dns.Msg) *dns.Msg {
	if len(request.Question) != 1 {
		return failure(dns.RcodeFormatError)
	}
	q, options := request.Question[0], request.IsEdns0()
	switch {
	case request.Opcode != dns.OpcodeQuery:
		return failure(dns.RcodeNotImplemented)
	case options != nil && options.Version() != 0:
		return failure(dns.RcodeBadVers)
	case q.Qclass != dns.ClassINET || q.Qtype == dns.TypeAXFR || q.Qtype == dns.TypeIXFR:
		return failure(dns.RcodeRefused)
	case h.forwardsOnly:
		return h.forwarder.Resolve(client, request)
	}
	return h.resolve(client, request, maxAliases)
}

// resolve follows an ExternalName, because stub resolvers do not. As with CoreDNS, the alias is a success whatever
// becomes of its target.
func (h handler) resolve(client netip.Addr, request *dns.Msg, aliasesLeft int) *dns.Msg {
	q := request.Question[0]
	answer, err := h.zone.Answer(q)
	switch {
	case err != nil:
		h.log.Error("cannot read the DNS zone", zap.Error(err))
		return failure(dns.RcodeServerFailure)
	case answer == nil:
		return h.forwarder.Resolve(client, request)
	case len(answer.Answer) == 0:
		return answer
	}
	alias, isAlias := answer.Answer[0].(*dns.CNAME)
	if !isAlias || q.Qtype == dns.TypeCNAME || q.Qtype == dns.TypeANY {
		shuffleAddresses(answer.Answer, q)
		return answer
	}
	if aliasesLeft > 0 {
		next := request.Copy()
		next.Question[0].Name = alias.Target
		target := h.resolve(client, next, aliasesLeft-1)
		answer.Answer = dns.Dedup(append(answer.Answer, target.Answer...), nil)
		answer.Ns, answer.Extra, answer.Truncated = target.Ns, target.Extra, target.Truncated
	}
	return answer
}

// shuffleAddresses spreads the clients of a headless Service, most of which take the first address.
func shuffleAddresses(records []dns.RR, q dns.Question) {
	if q.Qtype == dns.TypeA || q.Qtype == dns.TypeAAAA {
		rand.Shuffle(len(records), func(i, j int) { records[i], records[j] = records[j], records[i] })
	}
}

// reply addresses an answer to a request, and cuts it to the size that the client takes.
func reply(request, answer *dns.Msg, overTCP bool) *dns.Msg {
	answer.SetRcode(request, answer.Rcode)
	answer.RecursionAvailable = true
	answer.AuthenticatedData = false // nothing is validated here, and the path to the host's servers may be open
	for _, record := range answer.Answer {
		if name := request.Question[0].Name; strings.EqualFold(record.Header().Name, name) {
			record.Header().Name = name
		}
	}
	size := dns.MinMsgSize
	if options := request.IsEdns0(); options != nil {
		size = min(int(options.UDPSize()), forward.UDPSize)
		answer.SetEdns0(forward.UDPSize, options.Do())
	}
	if overTCP {
		size = dns.MaxMsgSize
	}
	// Records that nobody asked for may go without sending the client to TCP (RFC 2181, section 9).
	wasTruncated, needed := answer.Truncated, len(answer.Answer)+len(answer.Ns)
	answer.Truncate(size)
	answer.Truncated = wasTruncated || len(answer.Answer)+len(answer.Ns) < needed
	return answer
}
