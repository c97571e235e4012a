package network

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
)

// firewalls names the rulesets that drop forwarded packets and make no exception for the bridge.
// A packet must pass every table, so no rule in berth's own could let it through.
func firewalls() []string {
	var problems []string
	if legacyDrops() {
		problems = append(problems, iptablesAdvice("iptables-legacy", "FORWARD"))
	}
	conn, err := nftables.New()
	var all []*nftables.Chain
	if err == nil {
		all, err = conn.ListChains()
	}
	if err != nil {
		return append(problems, fmt.Sprintf("listing the host's firewall chains: %v", err))
	}
	families := map[nftables.TableFamily]string{nftables.TableFamilyIPv4: "ip", nftables.TableFamilyINet: "inet"}
	for _, c := range all {
		family, ipv4 := families[c.Table.Family]
		if !ipv4 || c.Table.Name == tableName || c.Hooknum == nil || *c.Hooknum != *nftables.ChainHookForward {
			continue
		}
		w := walk{conn: conn, table: c.Table, seen: map[string]bool{}}
		drops := w.through(c.Name) || c.Policy != nil && *c.Policy == nftables.ChainPolicyDrop
		firewalld := c.Table.Name == "firewalld" // which lets answers and DNATed connections in by itself
		if !drops || w.from && (w.to || firewalld) {
			continue
		}
		switch iptables := family == "ip" && c.Table.Name == "filter" && c.Name == "FORWARD"; {
		case firewalld:
			problems = append(problems, fmt.Sprintf("firewalld drops pods' traffic; allow it with: "+
				"firewall-cmd --permanent --zone=trusted --add-interface=%s && firewall-cmd --reload", bridgeName))
		case iptables && w.seen["ufw-before-forward"]:
			problems = append(problems, fmt.Sprintf("ufw drops pods' traffic; allow it with: "+
				"ufw route allow in on %[1]s && ufw route allow out on %[1]s", bridgeName))
		case iptables && w.seen["DOCKER-USER"]:
			problems = append(problems, iptablesAdvice("iptables", "DOCKER-USER"))
		case iptables:
			problems = append(problems, iptablesAdvice("iptables", "FORWARD"))
		default:
			problems = append(problems, fmt.Sprintf("the nftables chain %[1]s drops pods' traffic; allow it with: "+
				"nft insert rule %[1]s iifname %[2]s accept && nft insert rule %[1]s oifname %[2]s accept",
				family+" "+shellWord(c.Table.Name)+" "+shellWord(c.Name), bridgeName))
		}
	}
	return problems
}

func iptablesAdvice(program, chain string) string {
	return fmt.Sprintf("the FORWARD chain of %[1]s drops pods' traffic; allow it with: "+
		"%[1]s -I %[2]s -i %[3]s -j ACCEPT && %[1]s -I %[2]s -o %[3]s -j ACCEPT", program, chain, bridgeName)
}

// shellWord quotes a name if a command that has it would not be safe to paste.
func shellWord(name string) string {
	if strings.Trim(strings.ToLower(name), "abcdefghijklmnopqrstuvwxyz0123456789_-./") == "" {
		return name
	}
	return "'" + strings.ReplaceAll(printable(name), "'", `'\''`) + "'"
}

// walk looks for exceptions in the chains that a forwarded packet can reach.
type walk struct {
	conn     *nftables.Conn
	table    *nftables.Table
	seen     map[string]bool
	from, to bool // some rule passes packets from the bridge, and to it
}

// through reports whether the chain has a rule that drops everything.
func (w *walk) through(name string) (drops bool) {
	if w.seen[name] {
		return false
	}
	w.seen[name] = true
	rules, _ := w.conn.GetRules(w.table, &nftables.Chain{Name: name}) // what cannot be read counts as no exception
	for _, rule := range rules {
		var loaded expr.MetaKey
		var links []expr.MetaKey
		conditional, denies, passes := false, false, false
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
			case *expr.Meta:
				loaded, conditional = e.Key, true
			case *expr.Cmp:
				// A pattern such as berth+ is compared without the closing zero.
				if e.Op == is && bytes.HasPrefix([]byte(packName(bridgeName)), e.Data) {
					links = append(links, loaded)
				}
				loaded, conditional = 0, true
			default:
				conditional = true
			}
		}
		w.from = w.from || passes && slices.Contains(links, expr.MetaKeyIIFNAME)
		w.to = w.to || passes && slices.Contains(links, expr.MetaKeyOIFNAME)
		if denies && !conditional {
			return true
		}
	}
	return false
}
