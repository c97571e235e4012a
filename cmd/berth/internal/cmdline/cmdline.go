// Package cmdline rewrites a command line in kubectl's syntax into one that urfave/cli understands.
package cmdline

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
)

// bareValues are for flags that kubectl lets stand alone. Their value has to follow an equals sign.
var bareValues = map[string]string{"dry-run": "client", "cascade": "background"}

// FlagsFirst rewrites a command line as: the command, its flags, then its arguments.
//
// kubectl takes flags anywhere, and short ones run together as in -Aojson.
// cli/v2 stops at the first argument and knows one form of each. shared is the flags that may precede the command.
func FlagsFirst(app *cli.App, shared []cli.Flag, line []string) ([]string, error) {
	var flags, arguments []string
	path := line[:1:1]
	// Before the command is known, only the flags that all commands share can be told from their values.
	commands, known := app.Commands, shared
	help := func() string {
		return strings.Join(slices.Concat([]string{app.Name}, path[1:], []string{"--help"}), " ")
	}
	for rest := line[1:]; len(rest) > 0; {
		word := rest[0]
		rest = rest[1:]
		switch {
		case word == "--" && path[len(path)-1] == "exec": // it separates the pod from the command
			arguments, rest = slices.Concat(arguments, []string{word}, rest), nil
		case word == "--":
			arguments, rest = append(arguments, rest...), nil
		case len(word) > 1 && word[0] == '-':
			flag, after, err := ReadFlag(known, word, rest)
			if err != nil {
				return nil, fmt.Errorf("%w; see '%s'", err, help())
			}
			flags = append(flags, flag)
			rest = after
		case len(commands) == 0:
			arguments = append(arguments, word)
		case word == "help":
			flags = append(flags, "--help")
		default:
			i := slices.IndexFunc(commands, func(c *cli.Command) bool { return c.HasName(word) })
			if i < 0 {
				return nil, fmt.Errorf("unknown command %q; see '%s'", word, help())
			}
			if len(commands[i].Flags) > 0 {
				known = commands[i].Flags
			}
			path = append(path, word)
			commands = commands[i].Subcommands
		}
	}
	if len(commands) > 0 || slices.Contains(flags, "--help") {
		return append(path, "--help"), nil
	}
	return slices.Concat(path, flags, []string{"--"}, arguments), nil
}

// ReadFlag returns the flag that word begins, as --name=value, and what is left of the line.
func ReadFlag(known []cli.Flag, word string, rest []string) (string, []string, error) {
	name, value, hasValue := strings.Cut(strings.TrimPrefix(word, "--"), "=")
	short := !strings.HasPrefix(word, "--")
	if short {
		name, value, hasValue = word[1:2], strings.TrimPrefix(word[2:], "="), len(word) > 2
	}
	if name == "h" || name == "help" {
		return "--help", rest, nil
	}
	i := slices.IndexFunc(known, func(f cli.Flag) bool { return slices.Contains(f.Names(), name) })
	if i < 0 {
		word, _, _ = strings.Cut(word, "=") // the value may be a password
		return "", nil, fmt.Errorf("unknown flag %s", word)
	}
	name = known[i].Names()[0]
	_, isBool := known[i].(*cli.BoolFlag)
	switch {
	case isBool && short && hasValue && word[2] != '=':
		value, rest = "true", append([]string{"-" + value}, rest...)
	case hasValue:
	case isBool || bareValues[name] != "":
		value = cmp.Or(bareValues[name], "true")
	case len(rest) == 0:
		return "", nil, fmt.Errorf("the flag %s needs a value", word)
	default:
		value, rest = rest[0], rest[1:]
	}
	return "--" + name + "=" + value, rest, nil
}
