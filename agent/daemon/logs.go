package daemon

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"berth/agent/logfile"
)

// watchLogs makes a log that drops lines a problem of the node.
func (m maintenance) watchLogs(ctx context.Context) {
	m.output.Watch(ctx, func(problem string) {
		if problem == "" {
			m.node.SetProblem("LogsDropped")
		} else {
			m.node.SetProblem("LogsDropped", "Containers run on, but lines of their logs are dropped: "+problem)
		}
	})
}

// capLogs keeps the logs that the relay does not write within their size: those of the node's own processes, and
// those of containers that an earlier release has started.
func (m maintenance) capLogs(ctx context.Context) {
	own := []string{m.folders().Containerd().LogPath()}
	for _, name := range Subprocesses() {
		own = append(own, m.folders().Subprocesses().LogPath(name))
	}
	var containers []string
	names, _ := fs.Glob(os.DirFS(m.folders().Logs()), "*/*.log") // the pattern is valid
	for _, name := range names {
		containers = append(containers, filepath.Join(m.folders().Logs(), name))
	}
	every(ctx, trimPeriod, func() {
		containers = slices.DeleteFunc(containers, func(path string) bool {
			info, err := os.Lstat(path)
			return errors.Is(err, fs.ErrNotExist) || err == nil && !info.Mode().IsRegular()
		})
		var failures []string
		for _, path := range slices.Concat(own, containers) {
			if err := logfile.Trim(path, m.LogSize); err != nil && !errors.Is(err, fs.ErrNotExist) {
				failures = append(failures, "Cannot cap "+path+", so it may fill the disk: "+err.Error())
			}
		}
		m.node.SetProblem("FailedLogCap", failures...)
	})
}
