package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"berth/agent/agenttest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// withPod starts an agent with a pod of deployment/web, and returns how to run berth against it.
func withPod(t *testing.T) func(line string) *exec.Cmd {
	t.Parallel()
	socket := fmt.Sprintf("@berth-%d-%s", os.Getpid(), t.Name())
	node := agenttest.NewNode(t.TempDir())
	stop, err := listen(node, socket)
	must(t, err)
	t.Cleanup(func() {
		stop()
		must(t, node.Stop())
	})
	berth := func(line string) *exec.Cmd {
		return exec.CommandContext(t.Context(), "berth", strings.Fields("--socket "+socket+" "+line)...)
	}
	must(t, berth("apply -f testdata/manifests/web.yaml --wait").Run())
	return berth
}

func TestExecPassesOnTheExitCode(t *testing.T) {
	out, err := withPod(t)("exec deploy/web -- exit 7").CombinedOutput()
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 7 || string(out) != "command terminated with exit code 7\n" {
		t.Errorf("got %v and %q", err, out)
	}
}

func TestExecFollowsTheTerminalAndRestoresIt(t *testing.T) { execOnATerminal(t, withPod(t)) }

// openTerminal returns the two ends of a pseudo-terminal, and the descriptor of the first.
func openTerminal(t *testing.T) (screen, terminal *os.File, fd int) {
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	must(t, err)
	fd = int(screen.Fd())
	must(t, errors.Join(unix.SetNonblock(fd, true), screen.SetReadDeadline(time.Now().Add(time.Minute)))) // Fd made it block
	must(t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	must(t, err)
	terminal, err = os.OpenFile(fmt.Sprintf("/dev/pts/%d", number), os.O_RDWR|syscall.O_NOCTTY, 0)
	must(t, err)
	t.Cleanup(func() { _, _ = screen.Close(), terminal.Close() })
	return screen, terminal, fd
}

func execOnATerminal(t *testing.T, program func(line string) *exec.Cmd) {
	screen, terminal, fd := openTerminal(t)
	echoes := func() bool {
		mode, err := unix.IoctlGetTermios(fd, unix.TCGETS)
		must(t, err)
		return mode.Lflag&unix.ECHO != 0
	}

	for _, killed := range []bool{false, true} {
		must(t, unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Col: 80, Row: 24}))
		command := program("exec -it deploy/web -- size 2")
		command.Stdin, command.Stdout, command.SysProcAttr = terminal, terminal, &syscall.SysProcAttr{Setsid: true, Setctty: true}
		must(t, command.Start())
		lines := bufio.NewScanner(screen)
		if !lines.Scan() || lines.Text() != "80x24" || echoes() {
			t.Fatalf("got the size %q, and echo is %v", lines.Text(), echoes())
		}
		if killed {
			must(t, command.Process.Signal(syscall.SIGTERM))
		} else {
			must(t, unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Col: 132, Row: 50}))
			if !lines.Scan() || lines.Text() != "132x50" {
				t.Errorf("after a resize, got %q", lines.Text())
			}
		}
		if err := command.Wait(); (err != nil) != killed || !echoes() {
			t.Errorf("killed %v: it ended with %v, and echo is %v", killed, err, echoes())
		}
	}
}
