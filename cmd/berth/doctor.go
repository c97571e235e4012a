package main

import (
	"errors"
	"fmt"
	"net/netip"
	"os"

	"github.com/urfave/cli/v2"

	"berth/agent/doctor"
)

func doctorCommand() *cli.Command {
	return &cli.Command{
		Name: "doctor", Usage: "Check this host, and say how to fix each fault",
		UsageText:   "berth doctor [options]",
		Description: "It tries a container, leaves nothing behind, and needs no agent.\n\nsudo berth doctor",
		Flags: agentSettings("state-dir", "run-dir", "socket",
			"containerd-address", "snapshotter", "docker-config", "hosts-dir", "pod-cidr", "service-cidr"),
		Action: withAgentSettings(runDoctor),
	}
}

func runDoctor(s *session) (err error) {
	o := doctor.Options{
		StateDir: s.String("state-dir"), RunDir: s.String("run-dir"), Agent: s.agent, Version: version,
		ContainerdAddress: s.String("containerd-address"), Snapshotter: s.String("snapshotter"),
		DockerConfig: s.String("docker-config"), HostsDir: s.String("hosts-dir"),
	}
	ranges := map[string]*netip.Prefix{"pod-cidr": &o.Network.Pods, "service-cidr": &o.Network.Services}
	for name, prefix := range ranges {
		*prefix, err = netip.ParsePrefix(s.String(name))
		if err != nil {
			return usageError(s.Context, "--%s (%s) must be a range such as 10.87.0.0/16, not %q",
				name, envVars(name)[0], s.String(name))
		}
	}
	if os.Geteuid() != 0 {
		return errors.New("the checks need root, to reach containerd and to read the firewall; run 'sudo berth doctor'")
	}
	faults := 0
	for _, finding := range doctor.Examine(s.ctx, o) {
		s.println(fmt.Sprintf("%-8s %-11s %s", finding.Verdict, finding.Subject, finding.Text))
		if finding.Remedy != "" {
			s.println(fmt.Sprintf("%20s to fix it: %s", "", finding.Remedy))
		}
		if finding.Verdict == doctor.Fault {
			faults++
		}
	}
	if faults > 0 {
		return fmt.Errorf("faults found: %d", faults)
	}
	return nil
}
