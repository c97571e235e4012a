package cmdline

import (
	"strings"
	"testing"

	"github.com/urfave/cli/v2"
)

func TestFlagsFirst(t *testing.T) {
	shared := []cli.Flag{&cli.StringFlag{Name: "namespace", Aliases: []string{"n"}}}
	flags := append([]cli.Flag{&cli.BoolFlag{Name: "watch", Aliases: []string{"w"}}, &cli.StringFlag{Name: "dry-run"}}, shared...)
	app := &cli.App{Name: "berth", Commands: []*cli.Command{{Name: "get", Flags: flags}}}
	for line, want := range map[string]string{
		"-n a get pods -w":      "berth get --namespace=a --watch=true -- pods",
		"get -wna pods":         "berth get --watch=true --namespace=a -- pods",
		"get --dry-run pods":    "berth get --dry-run=client -- pods",
		"get -- -w":             "berth get -- -w",
		"help get":              "berth get --help",
		"got":                   `unknown command "got"; see 'berth --help'`,
		"get -n":                "the flag -n needs a value; see 'berth get --help'",
		"get --pasword=hunter2": "unknown flag --pasword; see 'berth get --help'",
	} {
		words, err := FlagsFirst(app, shared, strings.Fields("berth "+line))
		got := strings.Join(words, " ")
		if err != nil {
			got = err.Error()
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
}
