package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// process is the ID of a process on the throwaway host. One that has ended uses nothing.
type process int

// processes lists those whose program's name is wanted.
func processes(wanted func(program string) bool) (found []process) {
	for _, link := range check(filepath.Glob("/proc/[0-9]*/exe")) {
		if path, err := os.Readlink(link); err == nil && wanted(filepath.Base(path)) {
			found = append(found, process(check(strconv.Atoi(filepath.Base(filepath.Dir(link))))))
		}
	}
	return found
}

func isApp(program string) bool { return program == "app" }

func isRuntime(program string) bool { return strings.HasPrefix(program, "containerd") }

// isManager takes whatever is not the runtime, a container or a tool of the benchmark's.
func isManager(program string) bool {
	return !isRuntime(program) && !isApp(program) && program != "bench" && program != "bash"
}

func (p process) read(file string) []byte {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", p, file))
	return text
}

// hasWork reports whether one of its threads runs, or waits for a processor or the disk.
func (p process) hasWork() bool {
	return slices.ContainsFunc(check(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", p))), func(path string) bool {
		stat, _ := os.ReadFile(path)
		return bytes.Contains(stat, []byte(") R ")) || bytes.Contains(stat, []byte(") D "))
	})
}

// memoryOf is the sum of the proportional set sizes, in MiB.
func memoryOf(all ...process) (total float64) {
	for _, p := range all {
		if rollup := p.read("smaps_rollup"); len(rollup) > 0 {
			total += numberAfter(rollup, "Pss:") / 1024
		}
	}
	return total
}

// cpuOf is the processor time that some processes and their finished children have used.
func cpuOf(all ...process) (total time.Duration) {
	const (
		schedulerClock = 2                     // CPUCLOCK_SCHED, as in clock_getcpuclockid(3)
		tick           = 10 * time.Millisecond // the unit of /proc/PID/stat
	)
	for _, p := range all {
		var own unix.Timespec
		stat := p.read("stat")
		if unix.ClockGettime(int32(^p<<3|schedulerClock), &own) != nil || len(stat) == 0 {
			continue
		}
		total += time.Duration(own.Nano())
		afterName := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
		for _, ticks := range afterName[13:15] { // cutime and cstime
			total += time.Duration(check(strconv.Atoi(ticks))) * tick
		}
	}
	return total
}

// numberAfter returns the number that follows a name at the start of a line.
func numberAfter(text []byte, name string) float64 {
	match := regexp.MustCompile(`(?m)^` + name + `\s+(\S+)`).FindSubmatch(text)
	return check(strconv.ParseFloat(string(match[1]), 64))
}
