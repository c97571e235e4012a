package api

import (
	"bufio"
	"fmt"
	"io"
	"strconv"
	"time"

	"berth/specs"
)

// BackupPath gives the store as one file, for "berth restore".
const BackupPath = "/berth/v1/backup"

const (
	// DataBackupPath gives the store and the claims' data as a tar.
	DataBackupPath = BackupPath + "/data"
	// SizeEstimateHeader says about how many bytes that has.
	SizeEstimateHeader = "Berth-Size-Estimate"
	// OutcomeTrailer follows it, with OutcomeComplete or the reason why it ends early.
	OutcomeTrailer = "Berth-Outcome"
	// OutcomeComplete says that the backup is whole.
	OutcomeComplete = "complete"
)

// backupStallTimeout is long, since a reader such as restic takes nothing while it uploads. It has a limit
// because the backup keeps a copy of claims on the disk meanwhile.
const backupStallTimeout = 15 * time.Minute

func (s *server) backupWithData(c call) error {
	header := c.ResponseWriter.Header()
	body := bufio.NewWriterSize(backupWriter{c}, 32<<10)
	announced := false
	err := s.Backup(c.Context(), body, func(size int64) {
		header.Set("Content-Type", "application/x-tar")
		header.Set("Trailer", OutcomeTrailer)
		header.Set(SizeEstimateHeader, strconv.FormatInt(size, 10))
		_ = c.control().Flush() // the next write fails too
		announced = true
	})
	if !announced {
		return err
	}
	if err == nil {
		err = body.Flush()
	}
	outcome := OutcomeComplete
	if err != nil {
		outcome = fmt.Sprintf("%.900s", specs.Printable(err.Error())) // Go's client takes 4 KiB of trailers
	}
	header.Set(OutcomeTrailer, outcome)
	return nil
}

type backupWriter struct{ call call }

func (w backupWriter) Write(data []byte) (int, error) {
	control := w.call.control()
	_ = control.SetWriteDeadline(time.Now().Add(backupStallTimeout))
	defer func() { _ = control.SetWriteDeadline(time.Time{}) }() // the next copy may take longer
	return w.call.ResponseWriter.Write(data)
}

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
