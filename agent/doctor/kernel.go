package doctor

import (
	"errors"
	"fmt"
	"runtime"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// checkKernelNetwork tries each kind of link and rule that berth uses, in a network namespace that ends with the check.
func checkKernelNetwork() Finding {
	scratch, err := newNamespace()
	if err != nil {
		return fault("no network namespace can be made: "+err.Error(),
			"boot a kernel with CONFIG_NET_NS; in a container, run it privileged")
	}
	defer func() { _ = scratch.Close() }()
	lacks := func(what, module string, err error) Finding {
		return fault(fmt.Sprintf("the kernel refuses %s: %v", what, err),
			"run 'modprobe "+module+"'; if the kernel was upgraded since the boot, reboot; "+
				"or install one that has that module")
	}
	links, err := netlink.NewHandleAt(scratch, unix.NETLINK_ROUTE)
	if err != nil {
		return fault("netlink cannot be used: "+err.Error(), "in a container, run it privileged")
	}
	defer links.Close()
	veth := netlink.NewVeth(netlink.LinkAttrs{Name: "veth"})
	veth.PeerName = "peer"
	for _, link := range []netlink.Link{&netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "bridge"}}, veth} {
		if err := links.LinkAdd(link); err != nil {
			return lacks("a "+link.Type()+" link", link.Type(), err)
		}
	}
	parent := netlink.QdiscAttrs{LinkIndex: veth.Index, Parent: netlink.HANDLE_INGRESS}
	if err := links.QdiscAdd(&netlink.Ingress{QdiscAttrs: parent}); err != nil {
		return lacks("an ingress qdisc", "sch_ingress", err)
	}
	// With no program this is invalid, but only a kernel that lacks the classifier says that there is no such thing.
	classifier := &netlink.BpfFilter{Fd: -1, FilterAttrs: netlink.FilterAttrs{
		LinkIndex: veth.Index,
		Parent:    netlink.HANDLE_MIN_INGRESS,
		Protocol:  unix.ETH_P_ALL,
	}}
	if err := links.FilterAdd(classifier); err != nil && !errors.Is(err, unix.EINVAL) {
		return lacks("a BPF classifier", "cls_bpf", err)
	}
	const filter, nat = nftables.ChainTypeFilter, nftables.ChainTypeNAT
	input, prerouting := nftables.ChainHookInput, nftables.ChainHookPrerouting
	loadAddress := &expr.Immediate{Register: 1, Data: []byte{192, 0, 2, 1}}
	dnat := &expr.NAT{Type: expr.NATTypeDestNAT, Family: unix.NFPROTO_IPV4, RegAddrMin: 1}
	for _, trial := range []struct {
		what, module string
		hook         *nftables.ChainHook
		kind         nftables.ChainType
		rule         expr.Any
	}{
		{"nftables", "nf_tables", input, filter, &expr.Verdict{Kind: expr.VerdictAccept}},
		{"connection tracking", "nft_ct", input, filter, &expr.Ct{Key: expr.CtKeySTATE, Register: 1}},
		{"rejecting", "nft_reject_ipv4", input, filter, &expr.Reject{}},
		{"NAT chains", "nft_chain_nat", prerouting, nat, &expr.Verdict{Kind: expr.VerdictAccept}},
		{"address translation", "nft_nat", prerouting, nat, dnat},
		{"masquerading", "nft_masq", nftables.ChainHookPostrouting, nat, &expr.Masq{}},
		{"random choice", "nft_numgen", prerouting, nat, &expr.Numgen{Register: 1, Modulus: 2, Type: unix.NFT_NG_RANDOM}},
		{"route lookups", "nft_fib_ipv4", prerouting, nat, &expr.Fib{Register: 1, FlagDADDR: true, ResultADDRTYPE: true}},
	} {
		conn, err := nftables.New(nftables.WithNetNSFd(int(scratch)))
		if err == nil {
			table := conn.AddTable(&nftables.Table{Family: nftables.TableFamilyIPv4, Name: "trial"})
			chain := conn.AddChain(&nftables.Chain{
				Table:    table,
				Name:     trial.module,
				Type:     trial.kind,
				Hooknum:  trial.hook,
				Priority: nftables.ChainPriorityFilter,
			})
			conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: []expr.Any{loadAddress, trial.rule}})
			err = conn.Flush()
		}
		if err != nil {
			return lacks(trial.what, trial.module, err)
		}
	}
	return healthy("the kernel has tc filters, bridges, veth pairs and NAT")
}

// newNamespace makes a network namespace, and leaves no thread in it.
func newNamespace() (netns.NsHandle, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := netns.Get()
	if err != nil {
		return netns.None(), err
	}
	defer func() { _ = home.Close() }()
	made, err := netns.New()
	return made, errors.Join(err, netns.Set(home))
}
