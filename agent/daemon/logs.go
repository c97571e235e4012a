package daemon

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"go.uber.org/zap"

	"berth/agent/logfile"
)

const trimPeriod = 2 * time.Second

// capLogs keeps each container's log, and a private containerd's, within a size until ctx ends.
func capLogs(ctx context.Context, stateDir string, size int64, log *zap.Logger) {
	folder := os.DirFS(stateDir)
	for complained := false; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(trimPeriod):
		}
		names, _ := fs.Glob(folder, "logs/*/*.log") // the pattern is sound
		for _, name := range append(names, "containerd/containerd.log") {
			if err := logfile.Trim(filepath.Join(stateDir, name), size); err != nil && !errors.Is(err, fs.ErrNotExist) && !complained {
				log.Error("cannot cap a log, so it may fill the disk", zap.String("file", name), zap.Error(err))
				complained = true
			}
		}
	}
}
