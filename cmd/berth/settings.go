package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
)

// agentSettings returns some of the agent's flags, for a command that works on the host without the agent.
func agentSettings(names ...string) []cli.Flag {
	flags := slices.DeleteFunc(agentCommand().Flags, func(f cli.Flag) bool {
		return !slices.Contains(names, f.Names()[0])
	})
	return append(flags, &cli.StringFlag{
		Name: "settings", Value: "/etc/default/berth", EnvVars: envVars("settings"),
		Usage: "take the settings that no flag or variable gives from the systemd unit's `FILE`",
	})
}

// withAgentSettings is action for such a command.
func withAgentSettings(run func(*session) error) cli.ActionFunc {
	return func(c *cli.Context) error {
		if c.NArg() > 0 && !c.Command.Args {
			return usageError(c, "%s takes no arguments", c.Command.Name)
		}
		text, err := os.ReadFile(c.String("settings"))
		if err != nil && (c.IsSet("settings") || !errors.Is(err, fs.ErrNotExist)) {
			return fmt.Errorf("reading the agent's settings: %w", err)
		}
		variables := readVariables(string(text))
		for _, flag := range c.Command.Flags {
			setting, ok := flag.(*cli.StringFlag)
			if !ok {
				continue
			}
			if value, given := variables[envVars(setting.Name)[0]]; given && !c.IsSet(setting.Name) {
				if err := c.Set(setting.Name, value); err != nil {
					return err
				}
			}
			if c.String(setting.Name) == "" && setting.Name != "containerd-address" {
				return usageError(c, "--%s (%s) is empty", setting.Name, envVars(setting.Name)[0])
			}
		}
		return action(run)(c)
	}
}

// readVariables reads the NAME=value lines of an EnvironmentFile. A comment's name has its # and so matches none.
func readVariables(text string) map[string]string {
	variables := map[string]string{}
	for line := range strings.Lines(text) {
		name, value, ok := strings.Cut(line, "=")
		value = strings.TrimSpace(value)
		if len(value) > 1 && strings.ContainsAny(value[:1], `"'`) && value[0] == value[len(value)-1] {
			value = value[1 : len(value)-1]
		}
		if ok {
			variables[strings.TrimSpace(name)] = value
		}
	}
	return variables
}
