package nft

import (
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
)

// clause is a part of a rule.
type clause = []expr.Any

// field loads something about a packet into a register.
type field func(register uint32) clause

const (
	register       = unix.NFT_REG32_00
	directionReply = 1 // IP_CT_DIR_REPLY
)

var (
	sourceAddr = payload(expr.PayloadBaseNetworkHeader, 12, 4)
	destAddr   = payload(expr.PayloadBaseNetworkHeader, 16, 4)
	sourcePort = payload(expr.PayloadBaseTransportHeader, 0, 2)
	destPort   = payload(expr.PayloadBaseTransportHeader, 2, 2)
	protocol   = meta(expr.MetaKeyL4PROTO)
	inLink     = meta(expr.MetaKeyIIFNAME)
	outLink    = meta(expr.MetaKeyOIFNAME)

	accept        = clause{&expr.Verdict{Kind: expr.VerdictAccept}}
	drop          = clause{&expr.Verdict{Kind: expr.VerdictDrop}}
	returnVerdict = clause{&expr.Verdict{Kind: expr.VerdictReturn}}

	isReply = clause{
		&expr.Ct{Key: expr.CtKeyDIRECTION, Register: register},
		&expr.Cmp{Op: expr.CmpOpEq, Register: register, Data: []byte{directionReply}},
	}
	// isRelated matches the ICMP errors of a connection, without which path MTU discovery fails.
	isRelated     = inState(expr.CtStateBitRELATED)
	isEstablished = inState(expr.CtStateBitESTABLISHED)

	protocolNumbers = map[corev1.Protocol]byte{
		corev1.ProtocolTCP:  unix.IPPROTO_TCP,
		corev1.ProtocolUDP:  unix.IPPROTO_UDP,
		corev1.ProtocolSCTP: unix.IPPROTO_SCTP,
	}
)

func payload(base expr.PayloadBase, offset, size uint32) field {
	return func(r uint32) clause {
		return clause{&expr.Payload{DestRegister: r, Base: base, Offset: offset, Len: size}}
	}
}

func meta(key expr.MetaKey) field {
	return func(r uint32) clause { return clause{&expr.Meta{Key: key, Register: r}} }
}

// concat joins fields of at most 4 bytes into one key.
func concat(fields ...field) field {
	return func(r uint32) (c clause) {
		for i, f := range fields {
			c = append(c, f(r+uint32(i))...)
		}
		return c
	}
}

func (f field) compare(op expr.CmpOp, value []byte) clause {
	return append(f(register), &expr.Cmp{Op: op, Register: register, Data: value})
}

func (f field) isLink(op expr.CmpOp, name string) clause {
	padded := make([]byte, unix.IFNAMSIZ)
	copy(padded, name)
	return f.compare(op, padded)
}

func (f field) between(first, last uint16) clause {
	from, to := binaryutil.BigEndian.PutUint16(first), binaryutil.BigEndian.PutUint16(last)
	if first == last {
		return f.compare(expr.CmpOpEq, from)
	}
	return append(f(register), &expr.Range{Op: expr.CmpOpEq, Register: register, FromData: from, ToData: to})
}

func (f field) in(set string) clause {
	return append(f(register), &expr.Lookup{SourceRegister: register, SetName: set})
}

func (f field) notIn(set string) clause {
	return append(f(register), &expr.Lookup{SourceRegister: register, SetName: set, Invert: true})
}

func (f field) addTo(set string) clause {
	return append(f(register), &expr.Dynset{SrcRegKey: register, SetName: set, Operation: unix.NFT_DYNSET_OP_ADD})
}

func isProtocol(name corev1.Protocol) clause {
	return protocol.compare(expr.CmpOpEq, []byte{protocolNumbers[name]})
}

func inState(bit uint32) clause {
	mask, zero := binaryutil.NativeEndian.PutUint32(bit), make([]byte, 4)
	return clause{
		&expr.Ct{Key: expr.CtKeySTATE, Register: register},
		&expr.Bitwise{SourceRegister: register, DestRegister: register, Len: 4, Mask: mask, Xor: zero},
		&expr.Cmp{Op: expr.CmpOpNeq, Register: register, Data: zero},
	}
}

func jump(chain string) clause { return clause{&expr.Verdict{Kind: expr.VerdictJump, Chain: chain}} }
func goTo(chain string) clause { return clause{&expr.Verdict{Kind: expr.VerdictGoto, Chain: chain}} }
