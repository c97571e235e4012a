package server

import (
	"context"
	"flag"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/miekg/dns"
	"go.uber.org/zap/zaptest"
	"k8s.io/apimachinery/pkg/types"

	"berth/agent/internal/dns/zone"
)

var update = flag.Bool("update", false, "rewrite the answers in testdata")

// suffix is written as Z in questions and answers.
const suffix = "shop.svc.cluster.local."

// node is a server on loopback. Whatever the host's file names, it dials one other server on loopback.
type node struct {
	testing.TB
	*Server
	udp, tcp string
	closers  []io.Closer

	mu     sync.Mutex
	dialed []string
	// asked, if set, is called before the other server answers.
	asked func()
}

func check[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (n *node) must(err error) {
	n.Helper()
	if err != nil {
		n.Fatal(err)
	}
}

func (n *node) equal(what, got, want string) {
	n.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		n.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func newNode(t testing.TB) *node {
	n := &node{TB: t}
	upstream := check(net.ListenPacket("udp4", "127.0.0.1:0"))
	t.Cleanup(func() { _ = upstream.Close() })
	go func() { _ = dns.ActivateAndServe(nil, upstream, dns.HandlerFunc(n.answerUpstream)) }()
	dial := func(_ context.Context, network, address string) (net.Conn, error) {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.dialed = append(n.dialed, address)
		return net.Dial(network, upstream.LocalAddr().String())
	}
	n.Server = New(zone.Folder(t.TempDir()), filepath.Join(t.TempDir(), "resolv.conf"), dial, zaptest.NewLogger(t))
	n.must(n.zone.SetRanges(zone.Ranges{
		Pods: netip.MustParsePrefix("10.87.0.0/16"), Services: netip.MustParsePrefix("10.86.0.0/16"),
	}))
	conn, listener := check(net.ListenPacket("udp4", "127.0.0.1:0")), check(net.Listen("tcp4", "127.0.0.1:0"))
	n.udp, n.tcp = conn.LocalAddr().String(), listener.Addr().String()
	n.closers = []io.Closer{check(n.ServeUDP(conn)), check(n.ServeTCP(listener))}
	t.Cleanup(func() {
		n.close()
		n.Drain()
	})
	return n
}

func (n *node) close() {
	for _, c := range n.closers {
		_ = c.Close()
	}
}

// answerUpstream knows the names that begin with "example".
func (n *node) answerUpstream(w dns.ResponseWriter, request *dns.Msg) {
	n.mu.Lock()
	asked := n.asked
	n.mu.Unlock()
	if asked != nil {
		asked()
	}
	reply := new(dns.Msg).SetRcode(request, dns.RcodeNameError)
	if q := request.Question[0]; strings.HasPrefix(q.Name, "example") {
		reply.Rcode = dns.RcodeSuccess
		reply.Answer = []dns.RR{check(dns.NewRR(q.Name + " 0 A 198.51.100.1"))}
	}
	_ = w.WriteMsg(reply)
}

func (n *node) set(name string, s zone.Service) {
	n.Helper()
	n.must(n.zone.Set(types.NamespacedName{Namespace: "shop", Name: name}, s))
}

// question reads "TYPE NAME", or "PTR ADDRESS".
func question(text string) *dns.Msg {
	recordType, name, _ := strings.Cut(text, " ")
	if reversed, err := dns.ReverseAddr(name); err == nil {
		name = reversed
	}
	return new(dns.Msg).SetQuestion(dns.Fqdn(strings.ReplaceAll(name, "Z", suffix)), dns.StringToType[recordType])
}

func (n *node) exchange(network string, request *dns.Msg) *dns.Msg {
	n.Helper()
	client := dns.Client{Net: network, Timeout: time.Minute}
	answer, _, err := client.Exchange(request, map[string]string{"udp": n.udp, "tcp": n.tcp}[network])
	n.must(err)
	return answer
}

// show gives an answer's code, whether it is the zone's, and its records. Only aliases keep their order.
func show(answer *dns.Msg) string {
	text := "\t" + dns.RcodeToString[answer.Rcode]
	if !answer.Authoritative {
		text += ", not from the zone"
	}
	for _, record := range answer.Ns {
		text += ", with the SOA of " + record.Header().Name
	}
	var aliases, others []string
	for prefix, records := range map[string][]dns.RR{"": answer.Answer, "~ ": answer.Extra} {
		for _, record := range records {
			line := "\n\t" + prefix + strings.NewReplacer("\tIN\t", " ", "\t", " ", suffix, "Z").Replace(record.String())
			if record.Header().Rrtype == dns.TypeCNAME {
				aliases = append(aliases, line)
			} else {
				others = append(others, line)
			}
		}
	}
	slices.Sort(others)
	return text + strings.Join(append(aliases, others...), "") + "\n"
}

func endpoint(ip, hostname string, ports ...zone.Port) zone.Endpoint {
	return zone.Endpoint{IP: netip.MustParseAddr(ip), Hostname: hostname, Ports: ports}
}

func TestAnswers(t *testing.T) {
	n := newNode(t)
	http, target := zone.Port{Name: "http", Protocol: "TCP", Number: 80}, zone.Port{Name: "http", Protocol: "TCP", Number: 8080}
	for name, s := range map[string]zone.Service{
		"web": {
			ClusterIP: netip.MustParseAddr("10.86.0.50"), Ports: []zone.Port{http, {Name: "d", Protocol: "UDP", Number: 53}},
			Endpoints: []zone.Endpoint{endpoint("10.87.0.2", "", target), endpoint("10.87.0.3", "", target)},
		},
		"each":     {Endpoints: []zone.Endpoint{endpoint("10.87.0.2", "h", target), endpoint("10.87.0.3", "", target)}},
		"noports":  {Endpoints: []zone.Endpoint{endpoint("10.87.0.4", "a"), endpoint("10.87.0.4", "b")}},
		"manual":   {Endpoints: []zone.Endpoint{endpoint("192.0.2.1", "a", target), endpoint("2001:db8::1", "", target)}},
		"empty":    {Ports: []zone.Port{http}},
		"alias":    {ExternalName: "web." + suffix},
		"dangling": {ExternalName: "gone." + suffix},
		"loop":     {ExternalName: "loop." + suffix},
		"out":      {ExternalName: "example.test"},
	} {
		n.set(name, s)
	}
	const path = "testdata/answers.txt"
	want := string(check(os.ReadFile(path)))
	for _, network := range []string{"udp", "tcp"} {
		var got string
		for line := range strings.Lines(want) {
			if strings.HasPrefix(line, "\t") {
				continue
			}
			got += line
			if line != "\n" && !strings.HasPrefix(line, "#") {
				got += show(n.exchange(network, question(strings.TrimSpace(line))))
			}
		}
		if *update {
			n.must(os.WriteFile(path, []byte(got), 0o644))
			return
		}
		n.equal("over "+network, got, want)
	}
}

func TestAnAddressLosesItsNameWithItsEndpoint(t *testing.T) {
	n := newNode(t)
	n.set("db", zone.Service{Endpoints: []zone.Endpoint{endpoint("10.87.0.2", "a")}})
	n.set("db", zone.Service{Endpoints: []zone.Endpoint{endpoint("10.87.0.3", "a")}})
	n.equal("the old", show(n.exchange("udp", question("PTR 10.87.0.2"))), "\tNXDOMAIN, with the SOA of in-addr.arpa.\n")
	n.equal("the new", dns.Field(n.exchange("udp", question("PTR 10.87.0.3")).Answer[0], 1), "a.db."+suffix)
	n.must(n.zone.Remove(types.NamespacedName{Namespace: "shop", Name: "db"}))
	n.equal("what is left", fmt.Sprint(check(filepath.Glob(string(n.zone)+"/*/*"))), "[]")
}

func TestALargeAnswerIsTruncated(t *testing.T) {
	n := newNode(t)
	for _, test := range []struct {
		endpoints         int
		question, network string
		size              uint16
		want              string
	}{
		{1000, "A each.Z", "udp", 0, "29 true"},
		{1000, "A each.Z", "udp", 4096, "73 true"},
		{1000, "A each.Z", "tcp", 0, "1000 false"},
		{1000, "SRV each.Z", "tcp", 0, "1000 false"},
		{50, "A each.Z", "udp", 1232, "50 false"},
		{7, "SRV each.Z", "udp", 0, "7 false"}, // only additional records are cut
	} {
		var s zone.Service
		for i := range test.endpoints {
			s.Endpoints = append(s.Endpoints, endpoint(fmt.Sprint("10.87.", i/256, ".", i%256), "", zone.Port{Number: 80}))
		}
		n.set("each", s)
		request := question(test.question)
		if test.size > 0 {
			request.SetEdns0(test.size, false)
		}
		answer := n.exchange(test.network, request)
		n.equal(fmt.Sprint(test), fmt.Sprint(len(answer.Answer), answer.Truncated), test.want)
	}
}

func TestRequestsThatAreNoPlainQuery(t *testing.T) {
	n := newNode(t)
	for code, change := range map[int]func(*dns.Msg){
		dns.RcodeFormatError:    func(m *dns.Msg) { m.Question = nil },
		dns.RcodeNotImplemented: func(m *dns.Msg) { m.Opcode = dns.OpcodeNotify },
		dns.RcodeRefused:        func(m *dns.Msg) { m.Question[0].Qclass = dns.ClassCHAOS },
		dns.RcodeBadVers:        func(m *dns.Msg) { m.SetEdns0(512, false).IsEdns0().SetVersion(1) },
	} {
		request := question("A example.test")
		change(request)
		n.equal("the code", fmt.Sprint(n.exchange("udp", request).Rcode), fmt.Sprint(code))
	}
}

func TestItFollowsTheHostsServersButNeverAsksItself(t *testing.T) {
	n := newNode(t)
	for _, text := range []string{
		"nameserver 192.0.2.1\n", "nameserver 10.86.0.0\r\nnameserver 10.86.255.255\r\nnameserver fe80::1%eth0\r\n", "",
	} {
		n.must(os.WriteFile(n.resolvConf, []byte(text), 0o600))
		n.exchange("udp", question("A example.test"))
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.equal("the servers", fmt.Sprint(slices.Compact(n.dialed)), "[192.0.2.1:53 [fe80::1%eth0]:53 127.0.0.1:53]")
}

func TestAQueryOutlivesTheClosingOfItsSocket(t *testing.T) {
	for _, network := range []string{"udp", "tcp"} {
		n := newNode(t)
		n.mu.Lock()
		n.asked = n.close
		n.mu.Unlock()
		n.equal("the records over "+network, fmt.Sprint(len(n.exchange(network, question("A example.test")).Answer)), "1")
	}
}

// BenchmarkZone shows that neither a query nor a pod's change costs more on a large node.
func BenchmarkZone(b *testing.B) {
	for _, services := range []int{10, 1000} {
		n := newNode(b)
		for i := range services {
			ip := netip.AddrFrom4([4]byte{10, 86, byte(1 + i/256), byte(i)})
			n.set(fmt.Sprint("s", i), zone.Service{ClusterIP: ip, Endpoints: []zone.Endpoint{endpoint("10.87.0.2", "")}})
		}
		b.Run(fmt.Sprint("query/", services), func(b *testing.B) {
			for q := question("A s1.Z").Question[0]; b.Loop(); {
				check(n.zone.Answer(q))
			}
		})
		b.Run(fmt.Sprint("change/", services), func(b *testing.B) {
			for i := 0; b.Loop(); i++ {
				n.set("each", zone.Service{Endpoints: []zone.Endpoint{endpoint(fmt.Sprint("10.87.1.", i%2), "")}})
			}
		})
	}
}
