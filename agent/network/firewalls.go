package network

import (
	"bytes"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
)

// firewalls returns the base chains of others that drop whatever they make no exception for.
func firewalls() ([]firewall, error) {
	found := legacyFirewalls()
	conn, err := nftables.New()
	if err != nil {
		return found, err
	}
	all, err := conn.ListChains()
	families := map[nftables.TableFamily]string{nftables.TableFamilyIPv4: "ip", nftables.TableFamilyINet: "inet"}
	hooks := map[nftables.ChainHook]hook{
		*nftables.ChainHookInput:   inputHook,
		*nftables.ChainHookForward: forwardHook,
		*nftables.ChainHookOutput:  outputHook,
	}
	for _, c := range all {
		family, ipv4 := families[c.Table.Family]
		isOwn := c.Table.Name == tableName || strings.HasPrefix(c.Table.Name, tableName+"-")
		if !ipv4 || isOwn || c.Hooknum == nil || hooks[*c.Hooknum].chain == "" {
			continue
		}
		w := walk{conn: conn, table: c.Table, seen: map[string]bool{}}
		drops := w.through(c.Name) || c.Policy != nil && *c.Policy == nftables.ChainPolicyDrop
		if !drops {
			continue
		}
		f := firewall{hook: hooks[*c.Hooknum], exceptions: w.exceptions}
		if family == "ip" && c.Table.Name == "filter" && c.Name == f.hook.chain {
			f.program = "iptables"
			f.manager = iptablesManager(f.hook, func(chain string) bool { return w.seen[chain] })
		} else if c.Table.Name == "firewalld" {
			f.manager = firewalld
		} else {
			f.nftChain = family + " " + shellWord(c.Table.Name) + " " + shellWord(c.Name)
		}
		found = append(found, f)
	}
	return found, err
}

// iptablesManager tells by the names of its chains who wrote a hook's rules.
func iptablesManager(h hook, hasChain func(string) bool) manager {
	switch {
	case hasChain("ufw-before-" + strings.ToLower(h.chain)):
		return ufw
	case h.chain == forwardHook.chain && hasChain("DOCKER-USER"):
		return docker
	}
	return ""
}

// shellWord quotes a name if a command that has it would not be safe to paste.
func shellWord(name string) string {
	if strings.Trim(strings.ToLower(name), "abcdefghijklmnopqrstuvwxyz0123456789_-./") == "" {
		return name
	}
	return "'" + strings.ReplaceAll(printable(name), "'", `'\''`) + "'"
}

// stateMatches are iptables' extensions that match on a connection's state.
var stateMatches = []string{"conntrack", "state"}

// walk looks for exceptions in the chains that a packet can reach.
type walk struct {
	conn  *nftables.Conn
	table *nftables.Table
	seen  map[string]bool
	exceptions
}

// through reports whether the chain has a rule that drops everything.
func (w *walk) through(name string) (drops bool) {
	if w.seen[name] {
		return false
	}
	w.seen[name] = true
	// What cannot be read counts as no exception for the bridge, but nearly every firewall has one for answers.
	rules, err := w.conn.GetRules(w.table, &nftables.Chain{Name: name})
	w.established = w.established || err != nil
	for _, rule := range rules {
		var loaded expr.MetaKey
		var links []expr.MetaKey
		var conditional, stateful, denies, passes bool
		for _, e := range rule.Exprs {
			switch e := e.(type) {
			case *expr.Counter, *expr.Log:
			case *expr.Reject:
				denies = true
			case *expr.Target:
				denies = e.Name == "REJECT"
			case *expr.Verdict:
				denies, passes = e.Kind == expr.VerdictDrop, e.Kind == expr.VerdictAccept || e.Chain != ""
				if e.Chain != "" {
					w.through(e.Chain)
				}
			case *expr.Ct:
				stateful, conditional = stateful || e.Key == expr.CtKeySTATE, true
			case *expr.Match:
				stateful, conditional = stateful || slices.Contains(stateMatches, e.Name), true
			case *expr.Meta:
				loaded, conditional = e.Key, true
			case *expr.Cmp:
				if matchesBridge(e) {
					links = append(links, loaded)
				}
				loaded, conditional = 0, true
			default:
				conditional = true
			}
		}
		w.established = w.established || stateful && !denies // its verdict may be in a map
		w.from = w.from || passes && slices.Contains(links, expr.MetaKeyIIFNAME)
		w.to = w.to || passes && slices.Contains(links, expr.MetaKeyOIFNAME)
		w.between = w.between || passes && len(links) > 0 && !isNarrow(rule)
		if denies && !conditional {
			return true
		}
	}
	return false
}

// matchesBridge allows for a pattern such as berth+, which is compared without the closing zero.
func matchesBridge(c *expr.Cmp) bool {
	return c.Op == is && bytes.HasPrefix([]byte(packName(bridgeName)), c.Data)
}

// isNarrow reports whether a rule asks more of a packet than the bridge's name and a source address: another link, a
// destination, a protocol or a state.
func isNarrow(rule *nftables.Rule) bool {
	const sourceAt = 12
	for i, e := range rule.Exprs {
		var narrows bool
		switch e := e.(type) {
		case *expr.Meta:
			next, isCmp := rule.Exprs[min(i+1, len(rule.Exprs)-1)].(*expr.Cmp)
			narrows = e.Key != expr.MetaKeyNFPROTO && (!isCmp || !matchesBridge(next))
		case *expr.Payload:
			narrows = e.Base != expr.PayloadBaseNetworkHeader || e.Offset != sourceAt
		case *expr.Match:
			narrows = e.Name != "comment"
		case *expr.Ct:
			narrows = true
		}
		if narrows {
			return true
		}
	}
	return false
}
