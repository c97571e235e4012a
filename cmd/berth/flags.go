package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
)

const defaultSocket = "/run/berth/berth.sock"

func socketFlag() cli.Flag {
	return &cli.StringFlag{Name: "socket", Value: defaultSocket, EnvVars: []string{"BERTH_SOCKET"}, Usage: "the agent's socket, at `PATH`"}
}

// objectFlags returns the flags of every command that works on objects, after those given.
func objectFlags(own ...cli.Flag) []cli.Flag {
	return append(own, socketFlag(),
		&cli.StringFlag{Name: "namespace", Aliases: []string{"n"}, Usage: "work in the namespace `NAME`", DefaultText: "default"})
}

// targetFlags adds the flags that choose objects without naming them.
func targetFlags(own ...cli.Flag) []cli.Flag {
	return objectFlags(append(own, selectorFlag(), filenameFlag(), recursiveFlag(), kustomizeFlag())...)
}

func selectorFlag() cli.Flag {
	return &cli.StringFlag{Name: "selector", Aliases: []string{"l"}, Usage: "choose objects by labels, with a `SELECTOR` such as app=web"}
}

func filenameFlag() cli.Flag {
	return &cli.StringSliceFlag{Name: "filename", Aliases: []string{"f"}, KeepSpace: true, Usage: "read manifests from `PATH`: a file, a folder, or - for standard input"}
}

func kustomizeFlag() cli.Flag {
	return &cli.StringFlag{
		Name: "kustomize", Aliases: []string{"k"}, Usage: "render the kustomization in `DIR` with kustomize or kubectl",
	}
}

func recursiveFlag() cli.Flag { return switchFlag("recursive", "read folders within folders too", "R") }

func allNamespacesFlag() cli.Flag {
	return switchFlag("all-namespaces", "work in every namespace", "A")
}

func allFlag() cli.Flag { return switchFlag("all", "choose every object of the kind") }

func switchFlag(name, usage string, aliases ...string) cli.Flag {
	return &cli.BoolFlag{Name: name, Aliases: aliases, Usage: usage, DisableDefaultText: true}
}

func containerFlag() cli.Flag {
	return &cli.StringFlag{Name: "container", Aliases: []string{"c"}, Usage: "choose the container `NAME`"}
}

func watchFlag() cli.Flag { return switchFlag("watch", "go on to print each change", "w") }

func noHeadersFlag() cli.Flag { return switchFlag("no-headers", "leave out the table's header") }

// objectOutputFlag is -o for a command that has no wide table.
func objectOutputFlag() cli.Flag { return outputFlag("json, yaml, name or jsonpath=TEMPLATE") }

func timeoutFlag() cli.Flag {
	return &cli.DurationFlag{Name: "timeout", Usage: "give up waiting after `DURATION`, such as 90s", DefaultText: "never"}
}

func outputFlag(formats string) cli.Flag {
	return &cli.StringFlag{Name: "output", Aliases: []string{"o"}, Usage: "print as `FORMAT`: " + formats}
}

func dryRunFlag() cli.Flag {
	return &cli.StringFlag{Name: "dry-run", Value: "none", Usage: "store nothing, with `MODE` client or server"}
}

// bareValues are for flags that kubectl lets stand alone. Their value has to follow an equals sign.
var bareValues = map[string]string{"dry-run": "client", "cascade": "background"}

// flagsFirst rewrites a command line as: the command, its flags, then its arguments.
//
// kubectl takes flags anywhere, and short ones run together as in -Aojson.
// cli/v2 stops at the first argument and knows one form of each.
func flagsFirst(app *cli.App, line []string) ([]string, error) {
	var flags, arguments []string
	path := line[:1:1]
	// Before the command is known, only the flags that all commands share can be told from their values.
	commands, known := app.Commands, objectFlags()
	for rest := line[1:]; len(rest) > 0; {
		word := rest[0]
		rest = rest[1:]
		switch {
		case word == "--" && path[len(path)-1] == "exec": // it tells the pod from the command
			arguments, rest = slices.Concat(arguments, []string{word}, rest), nil
		case word == "--":
			arguments, rest = append(arguments, rest...), nil
		case len(word) > 1 && word[0] == '-':
			flag, after, err := readFlag(known, word, rest)
			if err != nil {
				return nil, fmt.Errorf("%w; see '%s --help'", err, strings.Join(append([]string{app.Name}, path[1:]...), " "))
			}
			flags, rest = append(flags, flag), after
		case len(commands) == 0:
			arguments = append(arguments, word)
		case word == "help":
			flags = append(flags, "--help")
		default:
			i := slices.IndexFunc(commands, func(c *cli.Command) bool { return c.HasName(word) })
			if i < 0 {
				return nil, fmt.Errorf("unknown command %q; see '%s --help'", word, strings.Join(append([]string{app.Name}, path[1:]...), " "))
			}
			if len(commands[i].Flags) > 0 {
				known = commands[i].Flags
			}
			path, commands = append(path, word), commands[i].Subcommands
		}
	}
	if len(commands) > 0 || slices.Contains(flags, "--help") {
		return append(path, "--help"), nil
	}
	return slices.Concat(path, flags, []string{"--"}, arguments), nil
}

// readFlag returns the flag that word begins, as --name=value, and what is left of the line.
func readFlag(known []cli.Flag, word string, rest []string) (string, []string, error) {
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
	_, isSwitch := known[i].(*cli.BoolFlag)
	switch {
	case isSwitch && short && hasValue && word[2] != '=':
		value, rest = "true", append([]string{"-" + value}, rest...)
	case hasValue:
	case isSwitch || bareValues[name] != "":
		value = cmp.Or(bareValues[name], "true")
	case len(rest) == 0:
		return "", nil, fmt.Errorf("the flag %s needs a value", word)
	default:
		value, rest = rest[0], rest[1:]
	}
	return "--" + name + "=" + value, rest, nil
}
