package completion

import (
	"strings"
	"testing"

	"github.com/urfave/cli/v2"

	"berth/agent/client"
	"berth/cmd/berth/internal/clitest"
)

func TestComplete(t *testing.T) {
	clitest.OnNode(t, func(t *testing.T, node clitest.Node) {
		node.Apply(clitest.Web)
		program := Program{
			Connect: func(string) *client.Client { return client.New(node.Pipe.Dial) },
			Commands: []*cli.Command{{
				Name: "get", UsageText: "berth get TYPE [NAME...]",
				Flags: []cli.Flag{
					&cli.StringFlag{Name: "output", Usage: "print as `FORMAT`: json, yaml or jsonpath=TEMPLATE"},
					&cli.StringFlag{Name: "filename", Usage: "read `PATH`"},
				},
			}},
		}
		for line, want := range map[string]string{
			"berth g":               "get",
			"berth get --o":         "--output",
			"berth get --output ":   "json yaml",
			"berth get --output=y":  "--output=yaml",
			"berth get --filename ": ":files",
			"berth get pods,dep":    "pods,deployments",
			"berth get deploy ":     "web",
			"berth get deploy web ": "",
			"berth get deploy/":     "deploy/web",
			"berth nonsense ":       "",
		} {
			clitest.Equal(t, line+"|"+strings.Join(program.Complete(t.Context(), line), " "), line+"|"+want)
		}
	})
}
