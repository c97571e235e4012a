package network

import (
	"net"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

const tableName = "berth"

// setupRules replaces berth's table in one batch, so that no packet sees it half made:
//
//	postrouting: ip saddr PODS oifname != berth0 masquerade
//	forward:     iifname != berth0 oifname berth0 ct state != established,related drop
func (n *Network) setupRules() error {
	conn, err := nftables.New()
	if err != nil {
		return err
	}
	table := &nftables.Table{Family: nftables.TableFamilyIPv4, Name: tableName}
	conn.AddTable(table) // so that there is one to delete
	conn.DelTable(table)
	conn.AddTable(table)
	add := func(chain *nftables.Chain, parts ...[]expr.Any) {
		chain.Table = table
		conn.AddRule(&nftables.Rule{Table: table, Chain: conn.AddChain(chain), Exprs: slices.Concat(parts...)})
	}
	add(&nftables.Chain{Name: "postrouting", Type: nftables.ChainTypeNAT, Hooknum: nftables.ChainHookPostrouting, Priority: nftables.ChainPriorityNATSource},
		n.fromPods(), viaBridge(expr.MetaKeyOIFNAME, expr.CmpOpNeq), []expr.Any{&expr.Masq{}})
	add(&nftables.Chain{Name: "forward", Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookForward, Priority: nftables.ChainPriorityFilter},
		viaBridge(expr.MetaKeyIIFNAME, expr.CmpOpNeq), viaBridge(expr.MetaKeyOIFNAME, expr.CmpOpEq), unsolicited(),
		[]expr.Any{&expr.Verdict{Kind: expr.VerdictDrop}})
	return conn.Flush()
}

func (n *Network) fromPods() []expr.Any {
	const sourceOffset = 12
	return []expr.Any{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: sourceOffset, Len: 4},
		mask(net.CIDRMask(n.pods.Bits(), 32)),
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: n.pods.Addr().AsSlice()},
	}
}

func viaBridge(direction expr.MetaKey, op expr.CmpOp) []expr.Any {
	name := make([]byte, unix.IFNAMSIZ)
	copy(name, bridgeName)
	return []expr.Any{&expr.Meta{Key: direction, Register: 1}, &expr.Cmp{Op: op, Register: 1, Data: name}}
}

func unsolicited() []expr.Any {
	return []expr.Any{
		&expr.Ct{Key: expr.CtKeySTATE, Register: 1},
		mask(binaryutil.NativeEndian.PutUint32(expr.CtStateBitESTABLISHED | expr.CtStateBitRELATED)),
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: make([]byte, 4)},
	}
}

func mask(bits []byte) expr.Any {
	return &expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 4, Mask: bits, Xor: make([]byte, 4)}
}
