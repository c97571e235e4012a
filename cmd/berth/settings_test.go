package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/urfave/cli/v2"

	"berth/agent/containerd"
)

func TestFlagsBeatVariablesAndVariablesBeatTheSettingsFile(t *testing.T) {
	file := filepath.Join(t.TempDir(), "berth")
	if err := os.WriteFile(file, []byte(`BERTH_HOSTS_DIR=/file
BERTH_LOG_SIZE=file
  BERTH_POD_CIDR = "from the file"`+"\r"+`
#BERTH_LOG_LEVEL=comment
`), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("BERTH_HOSTS_DIR", "/variable")
	t.Setenv("BERTH_LOG_SIZE", "variable")
	names := []string{"hosts-dir", "log-size", "pod-cidr", "log-level"}
	var got []string
	app := cli.App{Commands: []*cli.Command{{Name: "try", Flags: agentSettings(names...), Action: withAgentSettings(func(s *session) error {
		for _, name := range names {
			got = append(got, s.String(name))
		}
		return nil
	})}}}
	err := app.Run([]string{"berth", "try", "--settings", file, "--hosts-dir", "/flag"})
	if want := []string{"/flag", "variable", "from the file", "info"}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
	if err := app.Run([]string{"berth", "try", "--settings", file + ".missing"}); err == nil || !strings.Contains(err.Error(), "berth.missing") {
		t.Errorf("a missing file gave %v", err)
	}
}

func TestThePackagedSettingsShowTheDefaults(t *testing.T) {
	text, err := os.ReadFile("../../systemd/berth.default")
	if err != nil {
		t.Fatal(err)
	}
	for _, flag := range agentCommand().Flags {
		setting, ok := flag.(*cli.StringFlag)
		if !ok || setting.Value == "" {
			continue
		}
		if shown := regexp.MustCompile(`(?m)^#` + setting.EnvVars[0] + `=(.*)`).FindSubmatch(text); shown != nil && string(shown[1]) != setting.Value {
			t.Errorf("%s is shown as %s, and is %s", setting.EnvVars[0], shown[1], setting.Value)
		}
	}
}

func TestAnOCIRuntimeThatIsMissingIsRefused(t *testing.T) {
	command := agentCommand()
	command.Action = func(c *cli.Context) error {
		_, err := agentOptions(c)
		if err == nil || !strings.Contains(err.Error(), "--oci-runtime must be auto, or a program") {
			t.Errorf("got %v", err)
		}
		return nil
	}
	if err := (&cli.App{Commands: []*cli.Command{command}}).Run([]string{"berth", "agent", "--oci-runtime=/no/crun"}); err != nil {
		t.Fatal(err)
	}
}

func TestThePidsLimitHasADefaultAndARange(t *testing.T) {
	for flag, want := range map[string]string{
		"--log-level=info":     fmt.Sprint(containerd.DefaultPidsLimit()),
		"--pids-limit=0":       "0",
		"--pids-limit=9000":    "9000",
		"--pids-limit=-1":      "--pids-limit must be from 32 to 4194304, or 0 for no limit",
		"--pids-limit=5000000": "--pids-limit must be from 32 to 4194304, or 0 for no limit",
	} {
		command, got := agentCommand(), ""
		command.Action = func(c *cli.Context) error {
			options, err := agentOptions(c)
			got = fmt.Sprint(options.PidsLimit)
			if err != nil {
				got = err.Error()
			}
			return nil
		}
		err := (&cli.App{Commands: []*cli.Command{command}}).Run([]string{"berth", "agent", flag})
		if err != nil || !strings.HasPrefix(got, want) {
			t.Errorf("%s: got %q and %v, want %q", flag, got, err, want)
		}
	}
}
