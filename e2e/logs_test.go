package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// relayPID returns the relay's process, or 0.
func relayPID() int { return append(pidsOf("berth-relay"), 0)[0] }

func (h *host) killRelay() {
	h.Helper()
	eventually(h, "the relay runs", func() bool { return relayPID() != 0 }, true)
	pid := relayPID()
	h.must(syscall.Kill(pid, syscall.SIGKILL))
	eventually(h, "the relay has gone", func() bool { return relayPID() != pid }, true)
}

// printAs writes to the standard output of a container's process.
func (h *host) printAs(pid int, text string) {
	h.Helper()
	h.must(os.WriteFile(fmt.Sprintf("/proc/%d/fd/1", pid), []byte(text), 0))
}

func TestLogsOutliveKillsUpgradesAndAFullDisk(t *testing.T) {
	onBareHost(t, func(h *host) {
		logDir := filepath.Join(h.folder, "log")
		h.must(os.Mkdir(logDir, 0o755))
		h.run("mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", logDir)
		h.Setenv("BERTH_LOG_DIR", logDir)
		h.startContainerd()
		h.startAgent()
		h.importImages()
		equal(h, "the relay before any pod", relayPID(), 0)
		const image = "image: 'localhost/demo:v1', "
		h.apply(
			barePod("talker", image+"args: [sleep]", "terminationGracePeriodSeconds: 0"),
			barePod("failed", image+"args: [exit, '3'], terminationMessagePolicy: FallbackToLogsOnError", "restartPolicy: Never"))
		h.awaitPods("v1 Ready", "v1 Error")
		equal(h, "message", h.pod("failed").Status.ContainerStatuses[0].State.Terminated.Message, "exiting with 3\n")
		talker := h.pod("talker")
		pid := h.running()[idOf(talker)]
		log := func() string { return h.berth("logs", "talker") }
		eventually(h, "the log", log, "sleeping\n")

		since := time.Now().Format(time.RFC3339Nano)
		h.printAs(pid, "new\n")
		eventually(h, "the new lines", func() string { return h.berth("logs", "talker", "--since-time", since) }, "new\n")
		equal(h, "the last hour", h.berth("logs", "talker", "--since=1h"), "sleeping\nnew\n")
		stamp, _, _ := strings.Cut(h.berth("logs", "talker", "--timestamps", "--tail=1"), " new\n")
		file := h.run("cat", fmt.Sprintf("%s/pods/default_talker_%s/app/0.log", logDir, talker.UID))
		h.contains(file, "Z stderr F sleeping\n"+stamp+" stdout F new\n")
		equal(h, "links for shippers", count(logDir+"/containers/talker_default_app-*.log"), 1)

		h.killRelay()
		h.printAs(pid, "no relay\n")
		eventually(h, "the agent restarts the relay", log, "sleeping\nnew\nno relay\n")
		h.kill(h.agent)
		h.printAs(pid, "no agent\n")
		eventually(h, "the relay works alone", func() bool {
			return strings.Contains(h.run("sh", "-c", `cat "$0"/containers/talker*`, logDir), "no agent")
		}, true)
		h.killRelay()
		h.printAs(pid, "restarted\n")
		eventually(h, "the relay is restarted without the agent", func() bool {
			return strings.Contains(h.run("sh", "-c", `cat "$0"/containers/talker*`, logDir), "restarted")
		}, true)
		h.must(syscall.Kill(relayPID(), syscall.SIGTERM))
		eventually(h, "the relay after a stop", relayPID, 0)
		h.printAs(pid, "neither\nhalf a ")
		plain := h.write(fmt.Sprintf("state/logs/%s/released.log", talker.UID), strings.Repeat("a plain line\n", 1<<20))
		h.startAgent()
		eventually(h, "the next agent starts it", log, "sleeping\nnew\nno relay\nno agent\nrestarted\nneither\n")
		eventually(h, "an earlier release's log is capped", func() bool {
			info, err := os.Stat(plain)
			return err == nil && info.Sys().(*syscall.Stat_t).Blocks*512 <= 10<<20
		}, true)

		h.kill(h.agent)
		old, upgraded := relayPID(), filepath.Join(h.folder, "berth")
		h.run("cp", berthPath(), upgraded)
		h.agent = h.spawn(upgraded, "agent")
		eventually(h, "an upgrade replaces the relay", func() bool { return relayPID() != old && relayPID() != 0 }, true)
		h.printAs(pid, "line\n")
		eventually(h, "the last line", func() string {
			last, _ := try("", berthPath(), "logs", "talker", "--tail=1")
			return last
		}, "half a line\n")

		_, _ = try("", "dd", "if=/dev/zero", "of="+logDir+"/filler", "bs=1M", "count=2") // it fills the disk, and fails
		const lines = 100_000
		h.printAs(pid, strings.Repeat("lost or kept\n", lines)) // far more than the pipes hold
		problem := func() bool { return strings.Contains(h.berth("get", "nodes", "-o", "json"), "LogsDropped") }
		eventually(h, "the node has a problem", problem, true)
		// With a name this long, even the symlink to its log needs a block.
		late := "late-" + strings.Repeat("x", 58)
		h.deploy(barePod(late, image+"args: [sleep]", "terminationGracePeriodSeconds: 0"))
		h.must(os.Remove(logDir + "/filler"))
		h.printAs(h.running()[idOf(h.pod(late))], "room\n")
		eventually(h, "a pod that started on the full disk has a log", func() bool {
			return strings.Contains(h.berth("logs", late), "room\n")
		}, true)
		notice := regexp.MustCompile(`berth: (\d+) lines of this log were dropped: no space left on device\n`)
		eventually(h, "the lines that are kept or counted", func() int {
			text, dropped := log(), 0
			if found := notice.FindStringSubmatch(text); found != nil {
				dropped, _ = strconv.Atoi(found[1])
			}
			return dropped + strings.Count(text, "lost or kept\n")
		}, lines)
		eventually(h, "the node has a problem", problem, false)
		equal(h, "the container's process", h.running()[idOf(talker)], pid)

		h.berth("delete", "pods", "--all")
		equal(h, "files that are left", count(logDir+"/*/*")+count("/run/berth/subprocesses/relay/output/*"), 0)
		eventually(h, "the relay after the last pod", relayPID, 0)
	})
}

func TestAttach(t *testing.T) {
	onHost(t, func(h *host) {
		const image, never = "image: 'localhost/demo:v1', ", "restartPolicy: Never"
		h.apply(
			barePod("once", image+"args: [cat], stdin: true, stdinOnce: true", never),
			barePod("open", image+"args: [cat], stdin: true", never),
			barePod("terminal", image+"args: [size], stdin: true, tty: true", never),
			barePod("deaf", image+"args: [sleep]", never))
		h.awaitPods("v1 Ready", "v1 Ready", "v1 Ready", "v1 Ready")
		h.contains(h.refused("attach", "-i", "deaf"), "takes no input")

		large := strings.Repeat("0123456789abcde\n", 1<<16) + "no newline"
		echoed, err := try(large, berthPath(), "attach", "-i", "once")
		h.must(err)
		equal(h, "whether a megabyte comes back", echoed == large, true)

		for _, line := range []string{"first\n", "second\n"} { // the end of the input only detaches
			_, err = try(line, berthPath(), "attach", "-i", "open")
			h.must(err)
		}
		eventually(h, "the log", func() string { return h.berth("logs", "open") }, "first\nsecond\n")

		session := exec.Command("script", "-qec", "stty cols 91 rows 17; "+berthPath()+" attach -it terminal", "/dev/null")
		keys, err := session.StdinPipe()
		h.must(err)
		var screen strings.Builder
		session.Stdout = &screen
		h.must(session.Start())
		eventually(h, "the container has the terminal's size", func() bool {
			_, _ = fmt.Fprintln(keys, "x")
			return strings.Contains(h.berth("logs", "terminal"), "91x17\n")
		}, true)
		_, _ = fmt.Fprintln(keys)
		h.must(session.Wait())
		h.contains(screen.String(), "91x17\r")

		h.awaitPods("v1 Completed", "v1 Ready", "v1 Completed", "v1 Ready")
		h.contains(h.refused("attach", "once"), "is not running: Completed")
	})
}
