package forward

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"
)

const (
	// UDPSize is the largest datagram that common links carry whole.
	UDPSize = 1232
	// tryDelay is how long a server has before the next is asked too, or it is asked again.
	tryDelay = time.Second
)

// Dial connects to a server over "udp" or "tcp".
type Dial func(ctx context.Context, network, address string) (net.Conn, error)

// query is all of a request that its answer depends on.
type query struct {
	dns.Question
	edns, dnssecOK, checkingDisabled bool
}

func queryOf(request *dns.Msg) query {
	q := query{Question: request.Question[0], checkingDisabled: request.CheckingDisabled}
	q.Name = strings.ToLower(q.Name)
	if options := request.IsEdns0(); options != nil {
		q.edns, q.dnssecOK = true, options.Do()
	}
	return q
}

// message has a new random ID each time.
func (q query) message() *dns.Msg {
	header := dns.MsgHdr{Id: dns.Id(), RecursionDesired: true, CheckingDisabled: q.checkingDisabled}
	request := &dns.Msg{MsgHdr: header, Question: []dns.Question{q.Question}}
	if q.edns {
		request.SetEdns0(UDPSize, q.dnssecOK)
	}
	return request
}

// isFinal reports whether an answer makes it needless to ask another server.
func isFinal(answer *dns.Msg) bool {
	return answer.Rcode == dns.RcodeSuccess || answer.Rcode == dns.RcodeNameError
}

// outcome is what came of asking. Its answer is nil if no server replied.
type outcome struct {
	server netip.Addr
	answer *dns.Msg
}

// askInTurn returns the first final answer, or else the last of any kind. It turns to the next server as soon as all
// that it has asked have failed, and otherwise after tryDelay. Only then does it ask one a second time.
func (dial Dial) askInTurn(ctx context.Context, servers []netip.Addr, q query) (last outcome) {
	outcomes := make(chan outcome)
	for asked, waiting := 0, 0; waiting > 0 || asked < len(servers); {
		server := servers[asked%len(servers)]
		asked++
		waiting++
		go func() {
			select {
			case outcomes <- outcome{server, dial.ask(ctx, server, q)}:
			case <-ctx.Done():
			}
		}()
		for next := time.After(tryDelay); waiting > 0 && next != nil; {
			select {
			case <-ctx.Done():
				return last
			case <-next:
				next = nil
			case got := <-outcomes:
				waiting--
				if got.answer == nil {
					continue
				}
				last = got
				if isFinal(got.answer) {
					return last
				}
			}
		}
	}
	return last
}

// ask returns one server's answer without its EDNS options, or nil.
func (dial Dial) ask(ctx context.Context, server netip.Addr, q query) *dns.Msg {
	answer, err := dial.exchange(ctx, "udp", server, q)
	if err != nil {
		return nil
	}
	if answer.Truncated {
		if whole, err := dial.exchange(ctx, "tcp", server, q); err == nil {
			answer = whole
		}
	}
	answer.Extra = slices.DeleteFunc(answer.Extra, func(r dns.RR) bool { return r.Header().Rrtype == dns.TypeOPT })
	answer.Compress = true
	return answer
}

// exchange has a socket of its own, so that each query leaves from another port.
func (dial Dial) exchange(ctx context.Context, network string, server netip.Addr, q query) (*dns.Msg, error) {
	conn, err := dial(ctx, network, netip.AddrPortFrom(server, 53).String())
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	defer stop()
	client := dns.Client{Timeout: lookupTimeout}
	answer, _, err := client.ExchangeWithConnContext(ctx, q.message(), &dns.Conn{Conn: conn, UDPSize: UDPSize})
	if answer != nil && answer.Truncated && errors.As(err, new(*dns.Error)) { // some servers cut a record in two
		answer.Answer, answer.Ns, answer.Extra, err = nil, nil, nil, nil
	}
	if err != nil {
		return nil, err
	}
	if !q.isAnsweredBy(answer) {
		return nil, errors.New("the answer is to another question")
	}
	return answer, nil
}

func (q query) isAnsweredBy(answer *dns.Msg) bool {
	if len(answer.Question) == 0 { // a refusal need not repeat it
		return answer.Response && !isFinal(answer)
	}
	repeated := answer.Question[0]
	repeated.Name = strings.ToLower(repeated.Name)
	return answer.Response && repeated == q.Question
}
