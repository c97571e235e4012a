package network

import (
	"net/netip"
	"slices"

	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// native is the byte order of the numbers that the kernel makes, such as numgen's.
var native = binaryutil.NativeEndian

// clause is a part of a rule.
type clause = []expr.Any

// field loads something about a packet into a register, or into several from there on.
type field func(register uint32) clause

const (
	firstRegister = unix.NFT_REG32_00
	valueRegister = unix.NFT_REG32_08 // past the longest key

	is    = expr.CmpOpEq
	isNot = expr.CmpOpNeq

	statusDNAT = 1 << 5 // IPS_DST_NAT
)

var (
	sourceAddr = payload(expr.PayloadBaseNetworkHeader, 12, 4)
	destAddr   = payload(expr.PayloadBaseNetworkHeader, 16, 4)
	destPort   = payload(expr.PayloadBaseTransportHeader, 2, 2)
	destMAC    = payload(expr.PayloadBaseLLHeader, 0, 6)
	protocol   = meta(expr.MetaKeyL4PROTO)
	inLink     = meta(expr.MetaKeyIIFNAME)
	outLink    = meta(expr.MetaKeyOIFNAME)
	slotField  = meta(expr.MetaKeyPRIORITY)
	inKind     = meta(26) // NFT_META_IIFKIND
	outKind    = meta(27) // NFT_META_OIFKIND

	accept        = verdict(expr.VerdictAccept, "")
	drop          = verdict(expr.VerdictDrop, "")
	returnVerdict = verdict(expr.VerdictReturn, "")
	masquerade    = clause{&expr.Masq{}}
	wasDNATed     = hasBits(expr.CtKeySTATUS, statusDNAT)
)

func payload(base expr.PayloadBase, offset, size uint32) field {
	return func(r uint32) clause {
		return clause{&expr.Payload{DestRegister: r, Base: base, Offset: offset, Len: size}}
	}
}

func meta(key expr.MetaKey) field {
	return func(r uint32) clause { return clause{&expr.Meta{Key: key, Register: r}} }
}

// tracked loads from the packet's connection. Addresses and ports are those of its first packet, before any NAT.
func tracked(key expr.CtKey) field {
	return func(r uint32) clause { return clause{&expr.Ct{Key: key, Register: r}} }
}

// drawSlot puts a random number below a limit in slotField.
//
// The number cannot go straight into a key. It has no type that a map could declare, so nft would list the rule but
// refuse to load it, and with it the whole of a saved ruleset. The packet's priority has a type, and can be spared:
// only a connection's first packet comes here, and forwarding sets the priority anew.
func drawSlot(limit uint32) clause {
	return clause{
		&expr.Numgen{Register: firstRegister, Type: unix.NFT_NG_RANDOM, Modulus: limit},
		&expr.Meta{Key: expr.MetaKeyPRIORITY, SourceRegister: true, Register: firstRegister},
	}
}

// constant is a number in a key. nft can list and load it in this form, and not as an immediate value.
func constant(n uint32) field {
	return meta(expr.MetaKeyMARK).masked(make([]byte, 4), native.PutUint32(n))
}

func (f field) masked(and, xor []byte) field {
	return func(r uint32) clause {
		return append(f(r), &expr.Bitwise{SourceRegister: r, DestRegister: r, Len: 4, Mask: and, Xor: xor})
	}
}

// first and last are the ends of the network of a size that an address is in.
func (f field) first(bits int) field { return f.masked(netMask(bits), make([]byte, 4)) }
func (f field) last(bits int) field {
	return f.masked(netMask(bits), binaryutil.BigEndian.PutUint32(^uint32(0)>>bits))
}

func netMask(bits int) []byte { return binaryutil.BigEndian.PutUint32(^(^uint32(0) >> bits)) }

func (f field) compare(op expr.CmpOp, value []byte) clause {
	return append(f(firstRegister), &expr.Cmp{Op: op, Register: firstRegister, Data: value})
}

func (f field) named(op expr.CmpOp, name string) clause { return f.compare(op, []byte(packName(name))) }

func (f field) startsWith(prefix string) clause { return f.compare(is, []byte(prefix)) }

func (f field) within(p netip.Prefix) clause {
	return f.first(p.Bits()).compare(is, p.Addr().AsSlice())
}

func hasBits(key expr.CtKey, bits uint32) clause {
	return tracked(key).masked(native.PutUint32(bits), make([]byte, 4)).compare(isNot, make([]byte, 4))
}

func toHost(op expr.CmpOp) clause {
	addressType := func(r uint32) clause {
		return clause{&expr.Fib{Register: r, FlagDADDR: true, ResultADDRTYPE: true}}
	}
	return field(addressType).compare(op, native.PutUint32(unix.RTN_LOCAL))
}

// key is a concatenation of fields.
type key []field

func (k key) and(more ...field) key { return slices.Concat(k, more) }

func (k key) load(register uint32) (c clause) {
	for i, f := range k {
		c = append(c, f(register+uint32(i))...)
	}
	return c
}

func (k key) in(set string) clause {
	return append(k.load(firstRegister), &expr.Lookup{SourceRegister: firstRegister, SetName: set})
}

func (k key) notIn(set string) clause {
	return append(k.load(firstRegister), &expr.Lookup{SourceRegister: firstRegister, SetName: set, Invert: true})
}

// dnatBy sends the connection to the endpoint that a map has for the key. If it has none, the next rule is tried.
func (k key) dnatBy(endpoints string) clause {
	return append(k.load(firstRegister),
		&expr.Lookup{SourceRegister: firstRegister, SetName: endpoints, DestRegister: firstRegister, IsDestRegSet: true},
		&expr.NAT{
			Type:        expr.NATTypeDestNAT,
			Family:      unix.NFPROTO_IPV4,
			RegAddrMin:  firstRegister,
			RegProtoMin: firstRegister + 1,
		})
}

func verdict(kind expr.VerdictKind, chain string) clause {
	return clause{&expr.Verdict{Kind: kind, Chain: chain}}
}

func jump(chain string) clause { return verdict(expr.VerdictJump, chain) }
