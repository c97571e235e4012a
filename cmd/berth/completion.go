package main

import (
	"cmp"
	"context"
	"embed"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"berth/agent/client"
	"berth/rollout"
	"berth/specs"
)

//go:embed completions
var completions embed.FS

const (
	// fileNames is the answer that has a shell complete the name of a file.
	fileNames = ":files"
	// completionPatience keeps a hung agent from hanging the shell.
	completionPatience = 2 * time.Second
)

var shells = []string{"bash", "fish", "zsh"}

func completionCommand() *cli.Command {
	return &cli.Command{
		Name: "completion", Usage: "Print a completion script for bash, zsh or fish",
		UsageText: "berth completion SHELL", Description: "source <(berth completion bash)",
		Flags: []cli.Flag{&cli.StringFlag{Name: "line", Usage: "print what the last word of `TEXT` may become; the scripts use this"}},
		Action: action(func(s *session) error {
			if s.IsSet("line") {
				for _, word := range complete(s.ctx, s.App.Commands, s.String("line")) {
					s.say(word)
				}
				return nil
			}
			if s.NArg() != 1 || !slices.Contains(shells, s.Args().First()) {
				return usageError(s.Context, "name one shell: %s", strings.Join(shells, ", "))
			}
			script, err := completions.ReadFile("completions/" + s.Args().First())
			s.print(string(script))
			return err
		}),
	}
}

// typing is a command line up to the word that is being typed.
type typing struct {
	commands  []*cli.Command // those that may come next
	flags     []cli.Flag
	usage     []string // the words of the command's usage line, which say what its arguments are
	arguments []string
	values    map[string]string // by flag
	pending   cli.Flag          // whose value comes next
}

func (t *typing) flagNamed(word string) cli.Flag {
	for _, flag := range t.flags {
		if slices.Contains(flag.Names(), strings.TrimLeft(word, "-")) {
			return flag
		}
	}
	return nil
}

// read takes in a finished word, and reports whether the line still makes sense.
func (t *typing) read(word string) bool {
	switch {
	case t.pending != nil:
		t.values[t.pending.Names()[0]], t.pending = word, nil
	case word == "--": // what follows is not berth's
		return false
	case len(word) > 1 && word[0] == '-':
		if flag, _, err := readFlag(t.flags, word, nil); err == nil {
			name, value, _ := strings.Cut(strings.TrimPrefix(flag, "--"), "=")
			t.values[name] = value
		} else {
			t.pending = t.flagNamed(word)
		}
	case len(t.commands) == 0:
		t.arguments = append(t.arguments, word)
	default:
		i := slices.IndexFunc(t.commands, func(c *cli.Command) bool { return c.HasName(word) })
		if i < 0 {
			return word == "help"
		}
		command := t.commands[i]
		if len(command.Subcommands) == 0 {
			t.flags = command.Flags
		}
		t.commands = command.Subcommands
		t.usage = strings.FieldsFunc(command.UsageText, func(r rune) bool { return strings.ContainsRune(" [],.|", r) })
	}
	return true
}

// complete returns what the last word of a line may become. It never fails: what cannot be found out is left out.
func complete(ctx context.Context, commands []*cli.Command, line string) []string {
	words := strings.Fields(line + "\x00")
	if len(words) < 2 {
		return nil
	}
	current := strings.TrimSuffix(words[len(words)-1], "\x00")
	t := &typing{commands: commands, flags: objectFlags(), values: map[string]string{}}
	for _, word := range words[1 : len(words)-1] {
		if !t.read(word) {
			return nil
		}
	}
	ctx, cancel := context.WithTimeout(ctx, completionPatience)
	defer cancel()
	found := t.candidates(ctx, current)
	if slices.Contains(found, fileNames) {
		return []string{fileNames}
	}
	found = slices.DeleteFunc(found, func(word string) bool { return !strings.HasPrefix(word, current) || slices.Contains(t.arguments, word) })
	slices.Sort(found)
	return slices.Compact(found)
}

func (t *typing) candidates(ctx context.Context, current string) (found []string) {
	switch name, value, hasValue := strings.Cut(current, "="); {
	case t.pending != nil:
		return t.valuesOf(ctx, t.pending, current)
	case strings.HasPrefix(current, "-") && hasValue:
		found = t.valuesOf(ctx, t.flagNamed(name), value)
		if slices.Contains(found, fileNames) {
			return found
		}
		return prefixed(name+"=", found)
	case strings.HasPrefix(current, "-"):
		for _, flag := range t.flags {
			found = append(found, "--"+flag.Names()[0])
		}
	case len(t.commands) > 0:
		for _, command := range t.commands {
			found = append(found, command.Name)
		}
	case t.takes("FILE"):
		return []string{fileNames}
	case t.takes("SHELL") && len(t.arguments) == 0:
		return slices.Clone(shells)
	case t.takes("IMAGE"):
		agent := t.agent()
		defer agent.Close()
		images, _ := agent.Images(ctx)
		for _, image := range images {
			found = append(found, image.Name)
		}
	case t.takes("pods") && len(t.arguments) == 0:
		return []string{"pods"}
	case t.takes("TYPE/NAME") || t.takes("pods") || t.takes("TYPE") || t.takes("POD"):
		return t.objects(ctx, current)
	}
	return found
}

func (t *typing) takes(placeholder string) bool { return slices.Contains(t.usage, placeholder) }

func (t *typing) valuesOf(ctx context.Context, flag cli.Flag, current string) (found []string) {
	documented, ok := flag.(cli.DocGenerationFlag)
	if !ok {
		return nil
	}
	_, after, _ := strings.Cut(documented.GetUsage(), "`")
	switch placeholder, choices, _ := strings.Cut(after, "`"); {
	case flag.Names()[0] == "namespace":
		return t.names(ctx, "namespaces")
	case flag.Names()[0] == "revoke":
		agent := t.agent()
		defer agent.Close()
		grants, _ := agent.Grants(ctx)
		for _, grant := range grants {
			found = append(found, grant.Name)
		}
	case placeholder == "TYPE/NAME":
		return (&typing{usage: []string{"TYPE"}, values: t.values}).objects(ctx, current)
	case placeholder == "PATH" || placeholder == "FILE" || placeholder == "DIR" || placeholder == "SOCKET":
		return []string{fileNames}
	case placeholder == "FORMAT":
		return slices.DeleteFunc(strings.FieldsFunc(choices, func(r rune) bool { return strings.ContainsRune(":, ", r) }),
			func(word string) bool { return word == "or" || strings.Contains(word, "=") })
	}
	return found
}

// objects completes TYPE[,TYPE] NAME..., TYPE/NAME... and POD.
func (t *typing) objects(ctx context.Context, current string) (found []string) {
	if kind, _, ok := strings.Cut(current, "/"); ok {
		return prefixed(kind+"/", t.names(ctx, kind))
	}
	switch first := len(t.arguments) == 0; {
	case t.takes("POD") && first:
		return t.names(ctx, "pods")
	case t.takes("POD") || !first && strings.Contains(t.arguments[0], "/"):
		return nil
	case !first:
		return t.names(ctx, t.arguments[0])
	}
	for _, kind := range specs.Kinds() {
		// A command that asks for TYPE/NAME alone is for workloads, and only those with revisions have rollouts.
		if t.takes("TYPE") || kind.IsWorkload() && (!t.takes("rollout") || rollout.HistoryKind(kind.New()) != nil) {
			found = append(found, kind.Resource)
		}
	}
	if t.takes("get") {
		found = append(found, "all", "nodes")
	}
	return prefixed(current[:strings.LastIndex(current, ",")+1], found)
}

func (t *typing) agent() *client.Client {
	return client.AtSocket(cmp.Or(t.values["socket"], os.Getenv("BERTH_SOCKET"), defaultSocket))
}

func (t *typing) names(ctx context.Context, kindName string) (names []string) {
	kind, ok := specs.KindNamed(kindName)
	if !ok {
		return nil
	}
	agent := t.agent()
	defer agent.Close()
	objects, _ := agent.List(ctx, client.Query{Kind: kind, Namespace: cmp.Or(t.values["namespace"], "default")})
	for _, obj := range objects {
		names = append(names, obj.GetName())
	}
	return names
}

func prefixed(prefix string, words []string) []string {
	for i := range words {
		words[i] = prefix + words[i]
	}
	return words
}
