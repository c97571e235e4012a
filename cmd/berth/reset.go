package main

import (
	"bufio"
	"errors"
	"fmt"
	"strings"

	"github.com/urfave/cli/v2"

	"berth/agent/reset"
)

func resetCommand() *cli.Command {
	return &cli.Command{
		Name: "reset", Usage: "Remove berth's pods, network and rules from this host",
		UsageText: "berth reset [options]",
		Description: "Claims' data and images are kept, and the store is set aside.\n\n" +
			"sudo systemctl stop berth && sudo berth reset",
		Flags: append([]cli.Flag{boolFlag("yes", "do not ask", "y")},
			agentSettings("state-dir", "run-dir", "socket", "containerd-address", "snapshotter", "cgroup-parent")...),
		Action: withAgentSettings(runReset),
	}
}

func runReset(s *session) (err error) {
	node, err := reset.Open(reset.Options{
		StateDir: s.String("state-dir"), RunDir: s.String("run-dir"), Socket: s.String("socket"),
		ContainerdAddress: s.String("containerd-address"), Snapshotter: s.String("snapshotter"),
		CgroupParent: s.String("cgroup-parent"),
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, node.Close()) }()
	if !s.Bool("yes") {
		s.notice("This stops and removes every pod on this host, with its logs and emptyDir volumes, " +
			"and berth's network and rules.")
		s.notice("The store in " + node.StateDir + " is set aside, which revokes every kubeconfig. " +
			"Claims' data and images are kept.")
		_, _ = fmt.Fprint(s.App.ErrWriter, "Go on? [y/N] ")
		answer, _ := bufio.NewReader(s.App.Reader).ReadString('\n') // no answer is a no
		answer = strings.ToLower(strings.TrimSpace(answer))
		if answer != "y" && answer != "yes" {
			return errors.New("nothing was changed; answer y, or pass --yes")
		}
	}
	return node.Reset(s.ctx, s.println)
}
