package main

import (
	"io"

	"github.com/urfave/cli/v2"
)

func caCommand() *cli.Command {
	return &cli.Command{
		Name: "ca", Usage: "Print the certificate authority of this node's ingress, for a browser to trust",
		UsageText: "berth ca [options]",
		Description: `It signs the certificates of the hosts that have no other. It is not the authority of kubeconfigs.

berth ca >berth-ca.crt
curl --cacert berth-ca.crt https://shop.lan/`,
		Flags: []cli.Flag{socketFlag()}, Action: action(printAuthority),
	}
}

func printAuthority(s *session) error {
	if s.NArg() > 0 {
		return usageError(s.Context, "give no arguments")
	}
	certificate, err := s.agent.IngressAuthority(s.ctx)
	if err != nil {
		return err
	}
	defer func() { _ = certificate.Close() }()
	_, err = io.Copy(s, certificate)
	return err
}
