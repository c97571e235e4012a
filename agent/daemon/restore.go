package daemon

import (
	"bufio"
	"context"
	"io"
	"path/filepath"

	"berth/agent/internal/backup"
	"berth/agent/internal/claims"
	"berth/agent/layout"
	"berth/store"
)

// Restore puts a backup, with or without the data, in the place of what a stopped agent has. It reports on each claim,
// and returns the name under which the store that was there is kept, if there was one.
func Restore(ctx context.Context, stateDir string, content io.Reader, report func(string)) (aside string, err error) {
	stateDir, err = filepath.Abs(stateDir)
	if err != nil {
		return "", err
	}
	folders := layout.Folders{State: stateDir}
	buffered := bufio.NewReaderSize(content, 64<<10)
	if !backup.HasData(buffered) {
		return store.Restore(folders.Store(), buffered)
	}
	restorer := claims.Restorer{StorePath: folders.Store(), Volumes: folders.Volumes(), Report: report}
	return restorer.Restore(ctx, buffered)
}
