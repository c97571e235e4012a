package main

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	config "k8s.io/client-go/tools/clientcmd/api/v1"
	"sigs.k8s.io/yaml"

	"berth/agent/access"
	"berth/cmd/berth/internal/kubeconfig"
	"berth/cmd/berth/internal/printer"
	"berth/specs"
)

func kubeconfigCommand() *cli.Command {
	return &cli.Command{
		Name: "kubeconfig", Usage: "Make a config with which kubectl, Helm and k9s can drive this node, or revoke one",
		UsageText: "berth kubeconfig [options]",
		Description: `Whoever has the config is as good as root on the node. It works from other machines if the agent
runs with --listen. Otherwise the agent opens a port on 127.0.0.1, until the last such config is revoked.

sudo berth kubeconfig --install
berth kubeconfig --name laptop --server https://192.0.2.7:6443 >laptop.yaml
berth kubeconfig --revoke laptop`,
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "name", Usage: "call the config `NAME`, to revoke it by", DefaultText: "a random one"},
			&cli.StringFlag{
				Name:  "server",
				Usage: "have kubectl reach the node at `URL`", DefaultText: "where the agent listens",
			},
			boolFlag("install", "add the config to $KUBECONFIG or ~/.kube/config, and make it the current one"),
			boolFlag("list", "list the configs that are valid"),
			&cli.StringFlag{Name: "revoke", Usage: "revoke the config `NAME`"},
			boolFlag("revoke-all", "revoke every config"),
			socketFlag(),
		},
		Action: action(runKubeconfig),
	}
}

func runKubeconfig(s *session) error {
	makes := s.IsSet("name") || s.IsSet("server") || s.Bool("install")
	actions := []bool{makes, s.Bool("list"), s.IsSet("revoke"), s.Bool("revoke-all")}
	switch {
	case s.NArg() > 0 || len(slices.DeleteFunc(actions, func(asked bool) bool { return !asked })) > 1:
		return usageError(s.Context,
			"give no arguments, and ask for one thing: a new config, --list, --revoke or --revoke-all")
	case s.Bool("list"):
		return s.listGrants()
	case s.Bool("revoke-all"):
		return s.printRevoked(s.agent.RevokeAll(s.ctx))
	case s.IsSet("revoke") && len(validation.IsDNS1123Label(s.String("revoke"))) > 0:
		return access.ErrBadName
	case s.IsSet("revoke"):
		return s.printRevoked(s.agent.Revoke(s.ctx, s.String("revoke")))
	}
	server, err := url.Parse(s.String("server"))
	if s.IsSet("server") && (err != nil || server.Scheme != "https" || server.Hostname() == "") {
		return usageError(s.Context, "--server must be a URL such as https://192.0.2.7:6443")
	}
	if s.Bool("install") {
		return s.installConfig()
	}
	return s.printConfig()
}

func (s *session) newConfig() (config.Config, error) {
	grant := s.agent.GrantOrOpen
	if s.IsSet("server") { // a loopback port would not be at that URL
		grant = s.agent.Grant
	}
	credentials, err := grant(s.ctx, s.String("name"))
	return configFor(credentials, s.String("server")), err
}

func (s *session) printConfig() error {
	made, err := s.newConfig()
	if err != nil {
		return err
	}
	if file, ok := s.App.Writer.(*os.File); ok {
		if err := kubeconfig.KeepPrivate(file); err != nil {
			s.warn("other users may be able to read this config: " + err.Error())
		}
	}
	text, err := yaml.Marshal(made)
	s.print(string(text))
	return err
}

func (s *session) installConfig() error {
	file, err := kubeconfig.Open()
	if err != nil {
		return err
	}
	made, err := s.newConfig()
	if err != nil {
		return err
	}
	context, err := file.Install(made)
	if err != nil {
		name, _, _ := strings.Cut(made.AuthInfos[0].Name, "@")
		_, revokeErr := s.agent.Revoke(s.ctx, name)
		return errors.Join(err, revokeErr)
	}
	s.println(fmt.Sprintf("context %q is now the current one in %s", context, file.Path))
	return nil
}

// configFor names each part after the node, so that the configs of several nodes can be merged.
func configFor(c access.Credentials, server string) config.Config {
	host, port, _ := net.SplitHostPort(c.Address)
	listening := url.URL{Scheme: "https", Host: net.JoinHostPort(cmp.Or(host, c.Node), port)}
	user := c.Name + "@" + c.Node
	return config.Config{
		APIVersion: "v1", Kind: "Config", CurrentContext: c.Node,
		Clusters: []config.NamedCluster{{Name: c.Node, Cluster: config.Cluster{
			Server:                   cmp.Or(server, listening.String()),
			TLSServerName:            c.ServerName,
			CertificateAuthorityData: c.Authority,
		}}},
		AuthInfos: []config.NamedAuthInfo{{Name: user, AuthInfo: config.AuthInfo{
			ClientCertificateData: c.Certificate,
			ClientKeyData:         c.Key,
		}}},
		Contexts: []config.NamedContext{{Name: c.Node, Context: config.Context{Cluster: c.Node, AuthInfo: user}}},
	}
}

func (s *session) listGrants() error {
	grants, err := s.agent.Grants(s.ctx)
	if err != nil {
		return err
	}
	if len(grants) == 0 {
		s.notice("No kubeconfigs found")
		return nil
	}
	rows := [][]string{{"NAME", "AGE"}}
	for _, grant := range grants {
		rows = append(rows, []string{grant.Name, specs.Age(metav1.NewTime(grant.Issued), time.Now())})
	}
	new(printer.Table).Print(s, rows)
	return nil
}

func (s *session) printRevoked(grants []access.Grant, err error) error {
	for _, grant := range grants {
		s.println("kubeconfig " + grant.Name + " revoked")
	}
	return err
}
