package daemon

import (
	"bufio"
	"context"
	"fmt"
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
	if tool := compressorOf(buffered); tool != "" {
		return "", fmt.Errorf("the file is compressed; restore it with '%s -dc FILE | sudo berth restore -'", tool)
	}
	if !backup.HasData(buffered) {
		return store.Restore(folders.Store(), buffered)
	}
	restorer := claims.Restorer{StorePath: folders.Store(), Volumes: folders.Volumes(), Report: report}
	return restorer.Restore(ctx, buffered)
}

// compressorOf names the program that has compressed some content, if a common one has.
func compressorOf(content *bufio.Reader) string {
	magics := map[string]string{"gzip": "\x1f\x8b", "zstd": "\x28\xb5\x2f\xfd", "xz": "\xfd7zXZ", "bzip2": "BZh"}
	for tool, magic := range magics {
		start, _ := content.Peek(len(magic)) // the next read fails too
		if string(start) == magic {
			return tool
		}
	}
	return ""
}
