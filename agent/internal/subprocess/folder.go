package subprocess

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// folder holds the files of one subprocess. Only root may enter it.
type folder string

func (f folder) control() string { return filepath.Join(string(f), "control.sock") }
func (f folder) state() string   { return filepath.Join(string(f), "state.json") }

// lock is held by the process that serves.
func (f folder) lock() string { return filepath.Join(string(f), "lock") }

// build identifies the binary of the agent that last started the subprocess. It exists while that should run.
func (f folder) build() string { return filepath.Join(string(f), "build") }

// write replaces one of the folder's files, so that no reader sees a part of it.
func (f folder) write(path string, data []byte) error {
	if err := os.MkdirAll(string(f), 0o700); err != nil {
		return err
	}
	if err := os.WriteFile(path+".new", data, 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

// retire stops the subprocess, and keeps systemd and the next agent from starting it again.
func (f folder) retire(ctx context.Context) error {
	if err := os.Remove(f.build()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return f.stop(ctx)
}

func (f folder) stop(ctx context.Context) error {
	f.linkPredecessor()
	conn, _, err := openOrKill(ctx, f.control(), message{Method: methodStop}, requestTimeout)
	if err == nil {
		return conn.Close()
	}
	if errors.Is(err, ErrNotRunning) {
		return nil
	}
	return err
}

// call makes a request, and returns the body of its reply.
func (f folder) call(ctx context.Context, request message) (json.RawMessage, error) {
	conn, reply, err := open(ctx, f.control(), request)
	if err != nil {
		return nil, err
	}
	closeAll(reply.fds)
	return reply.Body, conn.Close()
}
