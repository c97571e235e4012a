package network

import (
	"fmt"
	"slices"
	"strings"
)

// hook is a place where a firewall can drop pods' traffic.
type hook struct {
	chain string // its name in iptables
	drops string // what is lost
	ways  []way  // the rules that let it through
}

// way is one direction through the bridge, as each program writes it.
type way struct{ iptables, nft, ufw string }

var (
	fromBridge, toBridge = way{"-i", "iifname", "in"}, way{"-o", "oifname", "out"}

	forwardHook = hook{"FORWARD", "pods' traffic", []way{fromBridge, toBridge}}
	inputHook   = hook{"INPUT", "pods' answers to probes and to the ingress", []way{fromBridge}}
	outputHook  = hook{"OUTPUT", "the host's probes and the ingress's requests to pods", []way{toBridge}}

	// betweenPods is forwardHook for a firewall that has rules for pods, but only for some of their traffic.
	betweenPods = hook{"FORWARD", "traffic between pods", []way{
		{"-i " + bridgeName + " -o", "iifname " + bridgeName + " oifname", "in on " + bridgeName + " out"},
	}}
)

// firewall is a base chain that drops packets, and what it lets through before that.
type firewall struct {
	hook hook
	exceptions
	// program is "iptables" or "iptables-legacy", or else nftChain is the chain's family, table and name.
	program, nftChain string
	manager           manager // or none
}

// manager is a program that writes a firewall's rules.
type manager string

const (
	ufw       manager = "ufw"
	firewalld manager = "firewalld"
	docker    manager = "Docker"
)

// exceptions are the packets that some rule accepts.
type exceptions struct {
	from, to    bool // some that come from the bridge, and some that go to it
	between     bool // all that do both
	established bool
}

// blocks reports whether pods cannot work behind the firewall.
func (f firewall) blocks() bool {
	switch f.hook.chain {
	case inputHook.chain:
		return !f.from && !f.established
	case outputHook.chain:
		return !f.to
	}
	return !f.from || !f.to && f.manager != firewalld // which lets answers and DNATed connections in by itself
}

// separatesPods reports whether the firewall drops packets that are routed from the bridge back to it.
func (f firewall) separatesPods() bool { return f.hook.chain == forwardHook.chain && !f.between }

// advice says that the firewall drops something, and ends with a command that allows it.
func (f firewall) advice(drops string) string {
	var commands []string
	for _, w := range f.hook.ways {
		commands = append(commands, f.allow(w))
	}
	who := fmt.Sprintf("the %s chain of %s", f.hook.chain, f.program)
	var lasting string
	switch {
	case f.manager == firewalld || f.manager == ufw: // their commands last
		who = string(f.manager)
	case f.manager == docker: // saving the rules would freeze Docker's own
		lasting = "also add each command as an ExecStartPost= line with 'systemctl edit docker'"
	case f.program != "":
		lasting = "save the rules afterwards, as 'netfilter-persistent save' or 'service iptables save' does"
	default:
		who = "the nftables chain " + f.nftChain
		lasting = "also put the rules in that chain in /etc/nftables.conf"
	}
	text := who + " drops " + drops + "; allow it with: " + strings.Join(slices.Compact(commands), " && ")
	if lasting != "" { // as a comment, so that the rest of the line can be pasted
		text += " # to outlast a reboot, " + lasting
	}
	return text
}

// allow returns the command that lets packets pass one way.
func (f firewall) allow(w way) string {
	switch {
	case f.manager == firewalld:
		return "firewall-cmd --permanent --zone=trusted --add-interface=" + bridgeName + " && firewall-cmd --reload"
	case f.manager == ufw && f.hook.chain == forwardHook.chain:
		return fmt.Sprintf("ufw route allow %s on %s", w.ufw, bridgeName)
	case f.manager == ufw:
		return fmt.Sprintf("ufw allow %s on %s", w.ufw, bridgeName)
	case f.manager == docker:
		return fmt.Sprintf("%s -I DOCKER-USER %s %s -j ACCEPT", f.program, w.iptables, bridgeName)
	case f.program != "":
		return fmt.Sprintf("%s -I %s %s %s -j ACCEPT", f.program, f.hook.chain, w.iptables, bridgeName)
	}
	return fmt.Sprintf("nft insert rule %s %s %s accept", f.nftChain, w.nft, bridgeName)
}

// firewallProblems names the firewalls that keep pods from working.
// A packet must pass every table, so no rule in berth's own could let it through.
func firewallProblems() (problems []string) {
	all, err := firewalls()
	if err != nil {
		problems = append(problems, fmt.Sprintf("listing the host's firewall chains: %v", err))
	}
	for _, f := range all {
		switch {
		case f.separatesPods():
			if !f.blocks() {
				f.hook = betweenPods
			}
			problems = append(problems, "pods cannot reach each other or DNS: "+f.advice(f.hook.drops))
		case f.blocks():
			problems = append(problems, f.advice(f.hook.drops))
		}
	}
	return problems
}

// FirewallDropsDNS reports whether a firewall seems to keep pods from the node's DNS server. Problems says which.
func (n *Network) FirewallDropsDNS() bool {
	all, _ := firewalls() // Problems has the error
	return slices.ContainsFunc(all, firewall.separatesPods)
}

// ClosedInputs names the firewalls that close the host's own ports to pods, and says how to open them. That is no
// problem unless pods call the ingress or a hostNetwork pod, so Problems leaves them out.
func ClosedInputs() (advice []string) {
	all, _ := firewalls() // Problems has the error
	for _, f := range all {
		if f.hook.chain == inputHook.chain && !f.from && !f.blocks() {
			advice = append(advice, f.advice("pods' connections to the ingress and to hostNetwork pods, "+
				"and other machines' unless their ports are open"))
		}
	}
	return advice
}
