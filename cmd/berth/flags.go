package main

import (
	"strings"

	"github.com/urfave/cli/v2"

	"berth/specs"
)

const defaultSocket = "/run/berth/berth.sock"

// envVars returns the variable that stands for a flag.
func envVars(flag string) []string {
	return []string{"BERTH_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))}
}

func socketFlag() cli.Flag {
	return &cli.StringFlag{
		Name: "socket", Value: defaultSocket, EnvVars: []string{"BERTH_SOCKET"},
		Usage: "the agent's socket, at `PATH`",
	}
}

// objectFlags returns the flags of every command that works on objects, after those given.
func objectFlags(own ...cli.Flag) []cli.Flag {
	return append(own, socketFlag(),
		&cli.StringFlag{
			Name: "namespace", Aliases: []string{"n"},
			Usage: "work in the namespace `NAME`", DefaultText: "default",
		})
}

// targetFlags adds the flags that choose objects without naming them.
func targetFlags(own ...cli.Flag) []cli.Flag {
	return objectFlags(append(own, selectorFlag(), filenameFlag(), recursiveFlag(), kustomizeFlag())...)
}

func selectorFlag() cli.Flag {
	return &cli.StringFlag{
		Name: "selector", Aliases: []string{"l"},
		Usage: "choose objects by labels, with a `SELECTOR` such as app=web",
	}
}

func fieldSelectorFlag() cli.Flag {
	return &cli.StringFlag{
		Name:  "field-selector",
		Usage: "choose objects by fields, with a `SELECTOR` such as status.phase=Running",
	}
}

func filenameFlag() cli.Flag {
	return &cli.StringSliceFlag{
		Name: "filename", Aliases: []string{"f"}, KeepSpace: true,
		Usage: "read manifests from `PATH`: a file, a folder, or - for standard input",
	}
}

func kustomizeFlag() cli.Flag {
	return &cli.StringFlag{
		Name: "kustomize", Aliases: []string{"k"}, Usage: "render the kustomization in `DIR` with kustomize or kubectl",
	}
}

func recursiveFlag() cli.Flag { return boolFlag("recursive", "read folders within folders too", "R") }

func allNamespacesFlag() cli.Flag {
	return boolFlag("all-namespaces", "work in every namespace", "A")
}

func allFlag() cli.Flag { return boolFlag("all", "choose every object of the kind") }

func ignoreNotFoundFlag() cli.Flag {
	return boolFlag("ignore-not-found", "skip names that do not exist")
}

func skipUnsupportedFlag() cli.Flag {
	return boolFlag("skip-unsupported", "skip the kinds that berth does not run")
}

func maxPodsFlag(usage string) cli.Flag {
	return &cli.IntFlag{Name: "max-pods", Value: specs.DefaultMaxPods, EnvVars: envVars("max-pods"), Usage: usage}
}

func boolFlag(name, usage string, aliases ...string) cli.Flag {
	return &cli.BoolFlag{Name: name, Aliases: aliases, Usage: usage, DisableDefaultText: true}
}

func containerFlag() cli.Flag {
	return &cli.StringFlag{Name: "container", Aliases: []string{"c"}, Usage: "choose the container `NAME`"}
}

func watchFlag() cli.Flag { return boolFlag("watch", "then print each change", "w") }

func noHeadersFlag() cli.Flag { return boolFlag("no-headers", "leave out the table's header") }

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

func stringFlag(name, usage string) cli.Flag { return &cli.StringFlag{Name: name, Usage: usage} }

// listOf reads a flag that may be repeated, and may have commas.
func listOf(c *cli.Context, name string) []string {
	return strings.Fields(strings.ReplaceAll(strings.Join(c.StringSlice(name), " "), ",", " "))
}
