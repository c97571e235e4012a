// Package completion says what the last word of a command line may become. It reads the commands' flags and
// usage lines, and asks the agent for the names of objects.
package completion

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"berth/agent/client"
	"berth/cmd/berth/internal/cmdline"
	"berth/specs"
)

const (
	// fileNames is the answer that has a shell complete the name of a file.
	fileNames = ":files"
	// timeout keeps a hung agent from hanging the shell.
	timeout = 2 * time.Second
)

// Shells lists the shells that berth has a completion script for.
func Shells() []string { return []string{"bash", "fish", "zsh"} }

// Program is the command tree to complete.
type Program struct {
	Commands []*cli.Command
	// SharedFlags may precede the command.
	SharedFlags []cli.Flag
	// Socket is where the agent is, unless the line has --socket.
	Socket  string
	Connect func(socket string) *client.Client
}

// partialLine is a command line up to the word that is being typed.
type partialLine struct {
	commands  []*cli.Command // those that may come next
	flags     []cli.Flag
	usage     []string // the words of the command's usage line, which say what its arguments are
	arguments []string
	values    map[string]string // by flag
	pending   cli.Flag          // whose value comes next
	program   Program
}

func (l *partialLine) flagNamed(word string) cli.Flag {
	for _, flag := range l.flags {
		if slices.Contains(flag.Names(), strings.TrimLeft(word, "-")) {
			return flag
		}
	}
	return nil
}

// read takes in a finished word, and reports whether the line still makes sense.
func (l *partialLine) read(word string) bool {
	switch {
	case l.pending != nil:
		l.values[l.pending.Names()[0]] = word
		l.pending = nil
	case word == "--": // what follows is not berth's
		return false
	case len(word) > 1 && word[0] == '-':
		if flag, _, err := cmdline.ReadFlag(l.flags, word, nil); err == nil {
			name, value, _ := strings.Cut(strings.TrimPrefix(flag, "--"), "=")
			l.values[name] = value
		} else {
			l.pending = l.flagNamed(word)
		}
	case len(l.commands) == 0:
		l.arguments = append(l.arguments, word)
	default:
		i := slices.IndexFunc(l.commands, func(c *cli.Command) bool { return c.HasName(word) })
		if i < 0 {
			return word == "help"
		}
		command := l.commands[i]
		if len(command.Subcommands) == 0 {
			l.flags = command.Flags
		}
		l.commands = command.Subcommands
		l.usage = strings.FieldsFunc(command.UsageText, func(r rune) bool { return strings.ContainsRune(" [],.|", r) })
	}
	return true
}

// Complete returns what the last word of a line may become. It never fails: what cannot be found out is left out.
func (p Program) Complete(ctx context.Context, line string) []string {
	words := strings.Fields(line + "\x00")
	if len(words) < 2 {
		return nil
	}
	current := strings.TrimSuffix(words[len(words)-1], "\x00")
	l := &partialLine{commands: p.Commands, flags: p.SharedFlags, values: map[string]string{}, program: p}
	for _, word := range words[1 : len(words)-1] {
		if !l.read(word) {
			return nil
		}
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	found := l.candidates(ctx, current)
	if slices.Contains(found, fileNames) {
		return []string{fileNames}
	}
	found = slices.DeleteFunc(found, func(word string) bool {
		return !strings.HasPrefix(word, current) || slices.Contains(l.arguments, word)
	})
	slices.Sort(found)
	return slices.Compact(found)
}

func (l *partialLine) candidates(ctx context.Context, current string) (found []string) {
	switch name, value, hasValue := strings.Cut(current, "="); {
	case l.pending != nil:
		return l.valuesOf(ctx, l.pending, current)
	case strings.HasPrefix(current, "-") && hasValue:
		found = l.valuesOf(ctx, l.flagNamed(name), value)
		if slices.Contains(found, fileNames) {
			return found
		}
		return prefixed(name+"=", found)
	case strings.HasPrefix(current, "-"):
		for _, flag := range l.flags {
			found = append(found, "--"+flag.Names()[0])
		}
	case len(l.commands) > 0:
		for _, command := range l.commands {
			if !command.Hidden {
				found = append(found, command.Name)
			}
		}
	case l.takes("cp"):
		return l.podsOrFiles(ctx, current)
	case l.takes("FILE"):
		return []string{fileNames}
	case l.takes("SHELL") && len(l.arguments) == 0:
		return Shells()
	case l.takes("IMAGE"):
		agent := l.agent()
		defer agent.Close()
		images, _ := agent.Images(ctx)
		for _, image := range images {
			found = append(found, image.Name)
		}
	case l.takes("pods") && len(l.arguments) == 0:
		return []string{"pods"}
	case l.takes("TYPE/NAME") || l.takes("pods") || l.takes("TYPE") || l.takes("POD"):
		return l.objects(ctx, current)
	}
	return found
}

func (l *partialLine) takes(placeholder string) bool { return slices.Contains(l.usage, placeholder) }

func (l *partialLine) valuesOf(ctx context.Context, flag cli.Flag, current string) (found []string) {
	documented, ok := flag.(cli.DocGenerationFlag)
	if !ok {
		return nil
	}
	_, after, _ := strings.Cut(documented.GetUsage(), "`")
	switch placeholder, choices, _ := strings.Cut(after, "`"); {
	case flag.Names()[0] == "namespace":
		return l.names(ctx, "namespaces")
	case flag.Names()[0] == "revoke":
		agent := l.agent()
		defer agent.Close()
		grants, _ := agent.Grants(ctx)
		for _, grant := range grants {
			found = append(found, grant.Name)
		}
	case placeholder == "TYPE/NAME":
		return (&partialLine{usage: []string{"TYPE"}, values: l.values, program: l.program}).objects(ctx, current)
	case placeholder == "PATH" || placeholder == "FILE" || placeholder == "DIR" || placeholder == "SOCKET":
		return []string{fileNames}
	case placeholder == "FORMAT":
		words := strings.FieldsFunc(choices, func(r rune) bool { return strings.ContainsRune(":, ", r) })
		return slices.DeleteFunc(words, func(word string) bool { return word == "or" || strings.Contains(word, "=") })
	}
	return found
}

// podsOrFiles completes POD: where a pod's name begins with what has been typed, and otherwise a file's name.
func (l *partialLine) podsOrFiles(ctx context.Context, current string) (found []string) {
	hasPod := slices.ContainsFunc(l.arguments, func(word string) bool { return strings.Contains(word, ":") })
	if current == "" || hasPod {
		return []string{fileNames}
	}
	for _, name := range l.names(ctx, "pods") {
		if strings.HasPrefix(name, current) {
			found = append(found, name+":")
		}
	}
	if len(found) == 0 {
		return []string{fileNames}
	}
	return found
}

// objects completes TYPE[,TYPE] NAME..., TYPE/NAME... and POD.
func (l *partialLine) objects(ctx context.Context, current string) (found []string) {
	if kind, _, ok := strings.Cut(current, "/"); ok {
		return prefixed(kind+"/", l.names(ctx, kind))
	}
	switch first := len(l.arguments) == 0; {
	case l.takes("POD") && first:
		return l.names(ctx, "pods")
	case l.takes("POD") || !first && strings.Contains(l.arguments[0], "/"):
		return nil
	case !first:
		return l.names(ctx, l.arguments[0])
	}
	for _, kind := range specs.Kinds() {
		if l.accepts(kind) {
			found = append(found, kind.Resource)
		}
	}
	if l.takes("get") {
		found = append(found, "all", "nodes")
	}
	return prefixed(current[:strings.LastIndex(current, ",")+1], found)
}

// accepts reports whether the command works on a kind. One that asks for TYPE/NAME alone is for workloads.
func (l *partialLine) accepts(kind *specs.Kind) bool {
	switch {
	case l.takes("TYPE"):
		return true
	case l.takes("rollout"):
		return kind.HasRollouts()
	case l.takes("scale"):
		return kind.IsScalable()
	}
	return kind.HasPodTemplate()
}

func (l *partialLine) agent() *client.Client {
	return l.program.Connect(cmp.Or(l.values["socket"], l.program.Socket))
}

func (l *partialLine) names(ctx context.Context, kindName string) (names []string) {
	kind, ok := specs.KindNamed(kindName)
	if !ok {
		return nil
	}
	agent := l.agent()
	defer agent.Close()
	objects, _ := agent.List(ctx, client.Query{Kind: kind, Namespace: cmp.Or(l.values["namespace"], "default")})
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
