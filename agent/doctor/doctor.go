// Package doctor checks that a host has what the agent needs, and says how to fix what it lacks.
// It removes whatever it makes for a trial.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"berth/agent/client"
	"berth/agent/network"
)

// callTimeout bounds each call to another program.
const callTimeout = 10 * time.Second

// Verdict is the severity of a finding.
type Verdict string

// The verdicts.
const (
	OK      Verdict = "ok"
	Warning Verdict = "warning" // pods can run
	Fault   Verdict = "FAULT"   // some or all cannot, or cannot be reached
)

// Finding is the outcome of one check.
type Finding struct {
	Subject      string
	Verdict      Verdict
	Text, Remedy string
}

func healthy(text string) Finding { return Finding{Verdict: OK, Text: text} }
func warning(text, remedy string) Finding {
	return Finding{Verdict: Warning, Text: text, Remedy: remedy}
}
func fault(text, remedy string) Finding { return Finding{Verdict: Fault, Text: text, Remedy: remedy} }

// Options are the agent's settings, and a client for it.
type Options struct {
	StateDir, RunDir               string
	ContainerdAddress, Snapshotter string
	DockerConfig, HostsDir         string
	Network                        network.Options
	Agent                          *client.Client
	// Version is this program's.
	Version string
}

// Examine makes every check. It needs root.
func Examine(ctx context.Context, o Options) (all []Finding) {
	add := func(subject string, findings ...Finding) {
		for _, finding := range findings {
			finding.Subject = subject
			all = append(all, finding)
		}
	}
	agent, disconnected := o.checkAgent(ctx)
	add("agent", agent)
	runtime, snapshotDir := o.checkContainerd(ctx)
	if disconnected && runtime.Verdict == OK { // the agent uses the address that it has stored
		runtime = fault("the one that the agent uses does not answer", "start it; 'berth status' has the agent's error")
	}
	add("containerd", runtime)
	add("registries", o.checkRegistries()...)
	add("runc", checkRunc(ctx))
	add("cgroups", checkCgroups(os.DirFS("/sys/fs/cgroup")))
	add("nftables", checkKernelNetwork())
	add("firewall", assessFirewall(network.ProblemsFor(o.Network))...)
	for _, advice := range network.ClosedInputs() {
		add("firewall", warning(advice, ""))
	}
	add("conntrack", checkConntrack(os.DirFS("/proc/sys/net/netfilter")))
	add("disk", checkDisks(o.StateDir, snapshotDir)...)
	add("clock", checkClock())
	return all
}

// checkAgent also reports whether an agent runs that cannot reach its containerd.
func (o *Options) checkAgent(ctx context.Context) (found Finding, disconnected bool) {
	const restart = "run 'systemctl restart berth', which touches no pod"
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	versions, err := o.Agent.Versions(ctx)
	switch {
	case errors.Is(err, client.ErrNoAgent):
		found = warning("none is running", "run 'systemctl start berth' or 'berth agent'; "+
			"if it should be running, 'journalctl -u berth' says why it is not")
	case err != nil:
		found = fault("it does not answer: "+err.Error(), restart)
	case versions.Agent != o.Version:
		found = warning(fmt.Sprintf("it is version %s, and this program is %s", versions.Agent, o.Version), restart)
	default:
		found = healthy("version " + versions.Agent + " is running")
	}
	return found, err == nil && versions.Containerd == ""
}

// assessFirewall turns problems, which include their own remedies, into findings.
func assessFirewall(problems []string) (findings []Finding) {
	for _, problem := range problems {
		findings = append(findings, fault(problem, ""))
	}
	if len(findings) == 0 {
		return []Finding{healthy("no rule or route was found in the way of pods' traffic")}
	}
	return findings
}
