// Package cgroupfs tells which cgroup controllers a host has.
package cgroupfs

import (
	"io/fs"
	"slices"
	"strings"
)

// Mounted is what a host has at /sys/fs/cgroup.
type Mounted struct {
	// Unified is set for cgroup v2.
	Unified     bool
	controllers []string
}

// Controllers reads the folder that is mounted at /sys/fs/cgroup.
func Controllers(root fs.FS) Mounted {
	if listed, err := fs.ReadFile(root, "cgroup.controllers"); err == nil {
		return Mounted{Unified: true, controllers: strings.Fields(string(listed))}
	}
	var mounted Mounted
	hierarchies, _ := fs.Glob(root, "*/cgroup.procs") // the pattern is valid
	for _, file := range hierarchies {
		name, _, _ := strings.Cut(file, "/")
		mounted.controllers = append(mounted.controllers, name)
	}
	return mounted
}

// Has reports whether a controller, such as "memory", can be used.
func (m Mounted) Has(controller string) bool { return slices.Contains(m.controllers, controller) }
