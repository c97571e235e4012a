package containerd

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"
	"time"
)

// Usage implements api.Runtime. It asks the kernel, so it works while containerd is unavailable.
func (r *Runtime) Usage(id string) (cpu time.Duration, memory int64, err error) {
	return r.cgroups.usage(os.DirFS(cgroupRoot), id)
}

// usage returns the processor time that a container has had, and its working
// set: all its memory, less the files that the kernel would drop first.
func (c cgroups) usage(root fs.FS, id string) (cpu time.Duration, memory int64, err error) {
	read := func(hierarchy, file, key string) int64 {
		n, failure := counter(root, path.Join(hierarchy, c.folder(id)[1:], file), key)
		err = errors.Join(err, failure)
		return n
	}
	if c.unified {
		cpu = time.Duration(read("", "cpu.stat", "usage_usec ")) * time.Microsecond
	} else {
		cpu = time.Duration(read("cpuacct", "cpuacct.usage", ""))
	}
	switch {
	case c.noMemory: // nothing counts it
	case c.unified:
		memory = read("", "memory.current", "") - read("", "memory.stat", "inactive_file ")
	default:
		memory = read("memory", "memory.usage_in_bytes", "") - read("memory", "memory.stat", "total_inactive_file ")
	}
	return cpu, max(memory, 0), err
}

// counter reads the number on the first line that begins with key.
func counter(root fs.FS, file, key string) (int64, error) {
	text, err := fs.ReadFile(root, file)
	if err != nil {
		return 0, err
	}
	for line := range strings.Lines(string(text)) {
		if number, ok := strings.CutPrefix(line, key); ok {
			return strconv.ParseInt(strings.TrimSpace(number), 10, 64)
		}
	}
	return 0, fmt.Errorf("%s has no line %q", file, key)
}
