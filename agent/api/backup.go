package api

import (
	"io"
	"strconv"
)

// BackupPath gives the store as one file, for "berth restore".
const BackupPath = "/berth/v1/backup"

func (s *server) backup(c call) error {
	snapshot, err := s.Store.Snapshot()
	if err != nil {
		return err
	}
	defer func() { _ = snapshot.Close() }()
	info, err := snapshot.Stat()
	if err != nil {
		return err
	}
	c.ResponseWriter.Header().Set("Content-Type", "application/octet-stream")
	c.ResponseWriter.Header().Set("Content-Length", strconv.FormatInt(info.Size(), 10))
	_, _ = io.Copy(deadlineIO{c}, snapshot) // by its length, the client knows one that was cut short
	return nil
}
