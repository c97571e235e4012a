package forward

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/miekg/dns"
)

var (
	first, second = netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8::2")
	client        = netip.MustParseAddr("10.87.0.2")
)

// server returns the reply to a request, or nil for none. A nil server cannot be reached.
type server func(request *dns.Msg, network string) *dns.Msg

// world is a forwarder whose servers are in memory.
type world struct {
	*testing.T
	*Forwarder
	mu      sync.Mutex
	listed  []netip.Addr
	servers map[netip.Addr]server
	asked   int
}

// inWorld runs a test on a fake clock, with servers at first and second.
func inWorld(t *testing.T, test func(*world), servers ...server) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, listed: []netip.Addr{first, second}[:len(servers)], servers: map[netip.Addr]server{}}
		for i, s := range servers {
			w.servers[w.listed[i]] = s
		}
		w.Forwarder = New(func() []netip.Addr { return w.listed }, w.dial)
		test(w)
		time.Sleep(2 * lookupTimeout)
		w.Forwarder.mu.Lock()
		defer w.Forwarder.mu.Unlock()
		if w.inFlight != 0 || len(w.byClient) != 0 {
			t.Errorf("%d queries are still counted, for %v", w.inFlight, w.byClient)
		}
	})
}

func (w *world) dial(_ context.Context, network, address string) (net.Conn, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	answer := w.servers[netip.MustParseAddrPort(address).Addr()]
	if answer == nil {
		return nil, errors.New("network is unreachable")
	}
	w.asked++
	near, far := net.Pipe()
	go func() {
		conn := &dns.Conn{Conn: far}
		if request, err := conn.ReadMsg(); err == nil {
			if reply := answer(request, network); reply != nil {
				_ = conn.WriteMsg(reply)
			}
		}
	}()
	return near, nil
}

func (w *world) set(address netip.Addr, s server) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.servers[address] = s
}

func (w *world) wantAsked(want int) {
	w.Helper()
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.asked != want {
		w.Errorf("the servers were asked %d times, want %d", w.asked, want)
	}
}

func request(name string) *dns.Msg { return new(dns.Msg).SetQuestion(name+".", dns.TypeTXT) }

// want checks an answer, as in "NOERROR 30 text after 0s".
func (w *world) want(name, want string) {
	w.Helper()
	began := time.Now()
	answer := w.Resolve(client, request(name))
	got := dns.RcodeToString[answer.Rcode]
	for _, record := range answer.Answer {
		got += fmt.Sprint(" ", record.Header().Ttl, " ", record.(*dns.TXT).Txt[0])
	}
	if got += " after " + time.Since(began).String(); got != want {
		w.Errorf("%s: got %q, want %q", name, got, want)
	}
}

func says(text string) server {
	return func(request *dns.Msg, _ string) *dns.Msg {
		reply := new(dns.Msg).SetReply(request)
		header := dns.RR_Header{Name: request.Question[0].Name, Rrtype: dns.TypeTXT, Class: dns.ClassINET, Ttl: 300}
		reply.Answer = []dns.RR{&dns.TXT{Hdr: header, Txt: []string{text}}}
		return reply
	}
}

func fails(code int, authority ...dns.RR) server {
	return func(request *dns.Msg, _ string) *dns.Msg {
		reply := new(dns.Msg).SetRcode(request, code)
		reply.Ns = authority
		return reply
	}
}

func silent(*dns.Msg, string) *dns.Msg { return nil }

func TestAnswersAreCachedBriefly(t *testing.T) {
	inWorld(t, func(w *world) {
		w.want("a", "NOERROR 300 one after 0s")
		time.Sleep(10 * time.Second)
		w.want("A", "NOERROR 20 one after 0s")
		w.wantAsked(1)
		time.Sleep(20 * time.Second)
		w.want("a", "NOERROR 300 one after 0s")

		w.set(second, says("two"))
		w.listed = []netip.Addr{second}
		w.want("a", "NOERROR 300 two after 0s")
	}, says("one"))
}

func TestAFailureIsCachedOnlyIfItSaysForHowLong(t *testing.T) {
	soa, err := dns.NewRR(". 60 SOA . . 1 1 1 1 3")
	if err != nil {
		t.Fatal(err)
	}
	for _, test := range []struct {
		server server
		asked  int
	}{{fails(dns.RcodeNameError, soa), 2}, {fails(dns.RcodeNameError), 4}, {fails(dns.RcodeServerFailure, soa), 4}} {
		inWorld(t, func(w *world) {
			for range 4 {
				w.Resolve(client, request("a"))
				time.Sleep(time.Second)
			}
			w.wantAsked(test.asked)
		}, test.server)
	}
}

func TestTheCacheIsBounded(t *testing.T) {
	inWorld(t, func(w *world) {
		for i := range maxCached + 10 {
			w.Resolve(client, request(fmt.Sprint(i)))
		}
		if got := w.upstream().cache.entries.Len(); got != maxCached {
			w.Errorf("it has %d entries", got)
		}
		w.set(first, func(request *dns.Msg, network string) *dns.Msg {
			reply := says("large")(request, network)
			reply.Answer = slices.Repeat(reply.Answer, 100)
			return reply
		})
		w.Resolve(client, request("large"))
		w.Resolve(client, request("large"))
		w.wantAsked(maxCached + 12)
	}, says("one"))
}

func TestWhichServerAnswers(t *testing.T) {
	mistaken := func(r *dns.Msg, network string) *dns.Msg {
		r.Question[0].Name = "other."
		return says("mistaken")(r, network)
	}
	large := func(r *dns.Msg, network string) *dns.Msg {
		reply := says(network)(r, network)
		reply.Truncated = network == "udp"
		return reply
	}
	for _, test := range []struct {
		want    string
		servers []server
	}{
		{"NOERROR 300 one after 0s", []server{says("one"), says("two")}},
		{"NXDOMAIN after 0s", []server{fails(dns.RcodeNameError), says("two")}},
		{"NOERROR 300 two after 0s", []server{fails(dns.RcodeRefused), says("two")}},
		{"NOERROR 300 two after 0s", []server{nil, says("two")}},
		{"NOERROR 300 two after 0s", []server{mistaken, says("two")}},
		{"NOERROR 300 tcp after 0s", []server{large}},
		{"REFUSED after 0s", []server{fails(dns.RcodeRefused), nil}},
		{"SERVFAIL after 0s", []server{nil, nil}},
	} {
		inWorld(t, func(w *world) { w.want("a", test.want) }, test.servers...)
	}
}

func TestASilentServerIsSkippedForAWhile(t *testing.T) {
	inWorld(t, func(w *world) {
		w.want("a", "NOERROR 300 two after 1s")
		w.want("b", "NOERROR 300 two after 0s")
		w.set(first, says("one"))
		time.Sleep(statusPeriod + time.Second)
		w.want("c", "NOERROR 300 one after 0s")
	}, silent, says("two"))
}

func TestASlowAnswerServesTheClientsNextTry(t *testing.T) {
	inWorld(t, func(w *world) {
		w.want("a", "SERVFAIL after 2s")
		w.want("a", "NOERROR 300 late after 1s")
	}, func(request *dns.Msg, network string) *dns.Msg {
		time.Sleep(3 * time.Second)
		return says("late")(request, network)
	})
}

func TestQueriesFailQuicklyWhileNoServerReplies(t *testing.T) {
	inWorld(t, func(w *world) {
		w.want("a", "SERVFAIL after 2s")
		time.Sleep(3 * time.Second)
		w.want("b", "SERVFAIL after 300ms")
		w.set(first, says("back"))
		w.want("c", "NOERROR 300 back after 0s")
		w.set(first, silent)
		w.want("d", "SERVFAIL after 2s")
	}, silent)
}

func TestAQueryThatComesBackGoesNoFurther(t *testing.T) {
	inWorld(t, func(w *world) {
		w.set(first, func(request *dns.Msg, _ string) *dns.Msg {
			return fails(w.Resolve(first, request).Rcode)(request, "")
		})
		w.want("a", "SERVFAIL after 2s")
		time.Sleep(time.Minute)
		w.mu.Lock()
		defer w.mu.Unlock()
		if most := 1 + int(lookupTimeout/tryDelay); w.asked > most {
			w.Errorf("the server was asked %d times, want at most %d", w.asked, most)
		}
	}, silent)
}

func TestQueriesInFlightAreBounded(t *testing.T) {
	inWorld(t, func(w *world) {
		fill := func(from netip.Addr) {
			for i := range maxInFlightPerClient {
				go w.Resolve(from, request(fmt.Sprint(i)))
			}
			synctest.Wait()
		}
		fill(client)
		w.want("more", "REFUSED after 0s")
		other := client
		for range maxInFlight/maxInFlightPerClient - 1 {
			other = other.Next()
			fill(other)
		}
		w.wantAsked(maxInFlightPerClient)
		if code := w.Resolve(other.Next(), request("more")).Rcode; code != dns.RcodeRefused {
			w.Errorf("one more client got %s", dns.RcodeToString[code])
		}
	}, silent)
}
