package cgroupfs

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strconv"
	"strings"
	"time"
)

// Cgroup is one cgroup, in all of a host's hierarchies.
type Cgroup struct {
	// Root is the folder that is mounted at /sys/fs/cgroup.
	Root    fs.FS
	Unified bool
	Path    string
}

// Stats is what the kernel has counted for a cgroup.
type Stats struct {
	Path string
	CPU  CPUStats
	// Memory is nil, and Threads is 0, on a host without the controller that counts it.
	Memory  *MemoryStats
	Threads int64
}

// CPUStats is processor time, and how often a limit has held it back.
type CPUStats struct {
	Used, Throttled           time.Duration
	Periods, ThrottledPeriods int64
}

// MemoryStats are in bytes.
type MemoryStats struct {
	Used, RSS, Cache int64
	// WorkingSet is Used, less the files that the kernel would drop first.
	WorkingSet int64
}

// CPU reads the cgroup's processor time.
func (c Cgroup) CPU() (CPUStats, error) {
	if c.Unified {
		stat, err := c.keyed("", "cpu.stat")
		return CPUStats{
			Used:             time.Duration(stat["usage_usec"]) * time.Microsecond,
			Throttled:        time.Duration(stat["throttled_usec"]) * time.Microsecond,
			Periods:          stat["nr_periods"],
			ThrottledPeriods: stat["nr_throttled"],
		}, err
	}
	used, err := c.number("cpuacct", "cpuacct.usage")
	stat, _ := c.keyed("cpu", "cpu.stat") // a kernel that cannot throttle has none
	return CPUStats{
		Used:             time.Duration(used),
		Throttled:        time.Duration(stat["throttled_time"]),
		Periods:          stat["nr_periods"],
		ThrottledPeriods: stat["nr_throttled"],
	}, err
}

// Memory reads the cgroup's memory.
func (c Cgroup) Memory() (MemoryStats, error) {
	total, rss, cache, inactive := "memory.usage_in_bytes", "total_rss", "total_cache", "total_inactive_file"
	if c.Unified {
		total, rss, cache, inactive = "memory.current", "anon", "file", "inactive_file"
	}
	used, usedErr := c.number("memory", total)
	stat, statErr := c.keyed("memory", "memory.stat")
	stats := MemoryStats{Used: used, RSS: stat[rss], Cache: stat[cache], WorkingSet: max(used-stat[inactive], 0)}
	return stats, errors.Join(usedErr, statErr)
}

// Threads reads how many processes and threads the cgroup has.
func (c Cgroup) Threads() (int64, error) { return c.number("pids", "pids.current") }

func (c Cgroup) file(controller, name string) string {
	if c.Unified {
		controller = "."
	}
	return path.Join(controller, c.Path, name)
}

func (c Cgroup) number(controller, name string) (int64, error) {
	return ReadNumber(c.Root, c.file(controller, name))
}

// keyed reads a file with a name and a number on each line.
func (c Cgroup) keyed(controller, name string) (map[string]int64, error) {
	text, err := fs.ReadFile(c.Root, c.file(controller, name))
	numbers := map[string]int64{}
	for line := range strings.Lines(string(text)) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		if number, err := strconv.ParseInt(value, 10, 64); err == nil {
			numbers[key] = number
		}
	}
	return numbers, err
}

// ReadNumber reads a file of the kernel's that has one number.
func ReadNumber(root fs.FS, file string) (int64, error) {
	text, err := fs.ReadFile(root, file)
	if err != nil {
		return 0, err
	}
	number, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%s: %w", file, err)
	}
	return number, nil
}
