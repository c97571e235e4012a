package forward

import (
	"slices"
	"time"

	"github.com/miekg/dns"
	"k8s.io/utils/lru"
)

const (
	// The cache takes about 2 MiB at most.
	maxCached     = 2048
	maxCachedSize = 1024
	maxCachedTTL  = 30
)

// cache keeps answers for their TTL, in wire format.
type cache struct{ entries *lru.Cache }

type cached struct {
	wire   []byte
	stored time.Time
	ttl    uint32
}

func newCache() cache { return cache{lru.New(maxCached)} }

func (c cache) put(q query, answer *dns.Msg) {
	ttl := lifetime(answer)
	wire, err := answer.Pack()
	if err == nil && ttl > 0 && len(wire) <= maxCachedSize {
		c.entries.Add(q, cached{slices.Clone(wire), time.Now(), ttl}) // Pack's buffer may be much larger
	}
}

// get returns an answer with the time that it has left, or nil.
func (c cache) get(q query) *dns.Msg {
	value, found := c.entries.Get(q)
	if !found {
		return nil
	}
	entry := value.(cached)
	age := uint32(time.Since(entry.stored) / time.Second)
	var answer dns.Msg
	if age >= entry.ttl || answer.Unpack(entry.wire) != nil {
		return nil
	}
	for _, record := range records(&answer) {
		record.Header().Ttl = entry.ttl - age
	}
	return &answer
}

// lifetime is how many seconds an answer may be kept. That a name has no records may be kept only with an SOA
// record, which says for how long (RFC 2308).
func lifetime(answer *dns.Msg) uint32 {
	if answer.Truncated || !isFinal(answer) {
		return 0
	}
	ttl := uint32(maxCachedTTL)
	usable := answer.Rcode == dns.RcodeSuccess && len(answer.Answer) > 0
	for _, record := range records(answer) {
		ttl = min(ttl, record.Header().Ttl)
		if soa, ok := record.(*dns.SOA); ok {
			ttl = min(ttl, soa.Minttl)
			usable = true
		}
	}
	if !usable {
		return 0
	}
	return ttl
}

func records(answer *dns.Msg) []dns.RR { return slices.Concat(answer.Answer, answer.Ns, answer.Extra) }
