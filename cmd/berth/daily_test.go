package main

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/urfave/cli/v2"
	"golang.org/x/sys/unix"

	"berth/agent/agenttest"
	"berth/agent/pod"
	"berth/specs"
)

func exits(ts *testscript.TestScript, _ bool, args []string) {
	code, err := 0, ts.Exec("berth", args[1:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		code, err = exit.ExitCode(), nil
	}
	ts.Check(err)
	if strconv.Itoa(code) != args[0] {
		ts.Fatalf("berth exited with %d", code)
	}
}

// happen knows:
//
//	away                 containerd stops answering
//	warning REASON TEXT  the agent warns about the node
//	crashes IMAGE        a pod's container of that image exits twice, which is a crash loop
func happen(ts *testscript.TestScript, _ bool, args []string) {
	node := ts.Value("node").(*agenttest.Node)
	switch args[0] {
	case "away":
		node.Runtime.Do(func(w *agenttest.World) { w.Away = true })
	case "warning":
		node.Agent.Warn(nil, args[1], args[2])
	case "problem":
		node.Agent.SetProblem(args[1], args[2:]...)
	case "crashes":
		for left, deadline := 2, time.Now().Add(time.Minute); left > 0; time.Sleep(10 * time.Millisecond) {
			var id string
			node.Runtime.Do(func(w *agenttest.World) {
				for _, c := range w.Containers {
					if c.State == pod.Running && c.Config.Image == args[1] {
						id = c.ID
					}
				}
			})
			if id != "" {
				node.Runtime.Change(id, func(c *agenttest.Container) { c.Exit(3) })
				left--
			} else if time.Now().After(deadline) {
				ts.Fatalf("no container of %s runs", args[1])
			}
		}
	default:
		ts.Fatalf("%s cannot happen", args[0])
	}
}

func TestEveryCommandHasAnExampleThatParses(t *testing.T) {
	var check func(path string, commands []*cli.Command)
	check = func(path string, commands []*cli.Command) {
		for _, command := range commands {
			name := path + " " + command.Name
			check(name, command.Subcommands)
			if command.Hidden {
				continue
			}
			examples := regexp.MustCompile(`(?m)(?:^|sudo |[|(] ?)(`+name+`\b[^|>)\n]*)`).FindAllStringSubmatch(command.Description, -1)
			if len(examples) == 0 {
				t.Errorf("the help of %q has no example", name)
			}
			for _, example := range examples {
				if _, err := flagsFirst(newApp(), strings.Fields(example[1])); err != nil {
					t.Errorf("%s: %v", example[1], err)
				}
			}
		}
	}
	check("berth", newApp().Commands)
}

func TestATimeFromBeforeTheClockWentBackIsNotRecent(t *testing.T) {
	for offset, want := range map[time.Duration]bool{-time.Minute: true, -2 * time.Hour: false, 50 * 365 * 24 * time.Hour: false} {
		if got := within(time.Hour, specs.Timestamp(time.Now().Add(offset))); got != want {
			t.Errorf("%v from now: got %v", offset, got)
		}
	}
}

func TestEveryKindThatCanBeAppliedIsExported(t *testing.T) {
	for _, kind := range specs.Kinds() {
		if slices.Contains(exportOrder, kind) == kind.Internal {
			t.Errorf("%s: internal is %v, and so is exported", kind.Kind, kind.Internal)
		}
	}
}

var (
	colours  = regexp.MustCompile("\x1b\\[\\d+m")
	cursorUp = regexp.MustCompile("^\r\x1b\\[(\\d+)A")
)

// shown returns the lines that are left on a terminal by output that moves the cursor only up.
func shown(output string) (lines []string) {
	output = strings.NewReplacer("\x1b[K", "", "\x1b[J", "").Replace(colours.ReplaceAllString(output, ""))
	for line := range strings.Lines(output) {
		for up := cursorUp.FindStringSubmatch(line); up != nil; up = cursorUp.FindStringSubmatch(line) {
			n, _ := strconv.Atoi(up[1])
			lines, line = lines[:len(lines)-n], line[len(up[0]):]
		}
		lines = append(lines, strings.TrimRight(line, "\r\n"))
	}
	return lines
}

func TestOnATerminal(t *testing.T) {
	berth := withPod(t)
	run := func(line string, width, height uint16, env ...string) string {
		screen, terminal, fd := openTerminal(t)
		must(t, unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Col: width, Row: height}))
		command := berth(line)
		command.Stdout, command.Stderr, command.Env = terminal, terminal, slices.Concat(os.Environ(), []string{"TERM=xterm", "NO_COLOR="}, env)
		must(t, errors.Join(command.Start(), terminal.Close()))
		output, _ := io.ReadAll(screen) // it ends with an error, when the other end closes
		must(t, command.Wait())
		return string(output)
	}
	const done = `deployment "web" successfully rolled out`
	for _, c := range []struct {
		width    uint16
		env      string
		coloured bool
		want     []string
	}{
		{80, "A=", true, []string{
			"deployment.apps/web", "  REVISION  READY  STARTING  STOPPING  PODS          IMAGES", "         1      2         0         0  ##            app:v1", done,
		}},
		{27, "NO_COLOR=1", false, []string{"deployment.apps/web", "REV READY START STOP  IM..", "  1     2     0    0  ap..", done}},
		{80, "TERM=dumb", false, []string{done}},
	} {
		output := run("rollout status deploy/web", c.width, 24, c.env)
		if !slices.Equal(shown(output), c.want) || colours.MatchString(output) != c.coloured {
			t.Errorf("with %s and %d columns, got %q", c.env, c.width, output)
		}
	}

	must(t, berth("set image deploy/web app=app:v2").Run())
	lines := shown(run("rollout status deploy/web", 80, 24))
	if len(lines) < 4 || len(lines) > 5 || strings.Join(strings.Fields(lines[2]), " ") != "2 2 0 0 ## app:v2" {
		t.Errorf("a rollout left %q", lines)
	}

	var pods strings.Builder
	for i := range 9 {
		pods.WriteString("---\n{apiVersion: v1, kind: Pod, metadata: {name: p" + strconv.Itoa(i) + "}, spec: {containers: [{name: a, image: a}]}}\n")
	}
	file := filepath.Join(t.TempDir(), "pods.yaml")
	must(t, os.WriteFile(file, []byte(pods.String()), 0o600))
	if left := strings.Join(shown(run("apply --wait -f "+file, 80, 24)), "\n"); strings.Count(left, "IMAGES") != 9 {
		t.Errorf("nine waits left:\n%s", left)
	}
	if lines := shown(run("status", 80, 12)); len(lines) != 11 || lines[10] != "and 6 more; see 'berth get all -A'" {
		t.Errorf("on 12 lines, status printed %q", lines)
	}
}
