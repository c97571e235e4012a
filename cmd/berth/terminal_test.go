package main

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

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
