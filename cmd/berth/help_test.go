package main

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/urfave/cli/v2"
)

// cli ends a page in silence where its template fails, as it would on a method that scripts/template-overlay.sh lacks.
func TestEveryHelpPageListsItsFlagsAndCommands(t *testing.T) {
	var check func(line []string, flags []cli.Flag, commands []*cli.Command)
	check = func(line []string, flags []cli.Flag, commands []*cli.Command) {
		var page strings.Builder
		app := newApp()
		app.Writer = &page
		if err := app.Run(append(line[:len(line):len(line)], "--help")); err != nil {
			t.Fatalf("%v: %v", line, err)
		}
		want := []string{"--help"}
		for _, flag := range flags {
			want = append(want, "-"+flag.Names()[0])
		}
		for _, command := range commands {
			if !command.Hidden {
				want = append(want, command.Usage)
				check(append(line, command.Name), command.VisibleFlags(), command.Subcommands)
			}
		}
		for _, text := range want {
			if !strings.Contains(page.String(), text) {
				t.Errorf("the help of %v lacks %q:\n%s", line, text, page.String())
			}
		}
	}
	app := newApp()
	check([]string{"berth"}, app.VisibleFlags(), app.Commands)
}

// In the built program a template can call only the methods that scripts/template-overlay.sh lists. Before a package
// is added here, its templates have to be read for others.
func TestOnlyKnownPackagesRunTemplates(t *testing.T) {
	const format = `{{range .Imports}}{{if eq . "text/template"}}{{$.ImportPath}}{{end}}{{end}}`
	listing, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "-f", format, ".").Output()
	if err != nil {
		t.Fatalf("go list: %v", err)
	}
	want := []string{
		"github.com/containerd/containerd/v2/contrib/apparmor", // it reads only fields
		"github.com/containerd/containerd/v2/internal/fsview",  // it calls only functions
		"github.com/urfave/cli/v2",
	}
	if got := slices.Sorted(strings.FieldsSeq(string(listing))); !slices.Equal(got, want) {
		t.Errorf("text/template is imported by %q, want %q", got, want)
	}
}
