package containerd

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// finishInterruptedStart unblocks a start that hangs because an earlier one was interrupted.
//
// "runc start" lets the container's process go by reading a byte from a pipe, which it then deletes. If containerd
// dies between the two, the program runs, but the shim says that it has yet to start. Every later
// "runc start" waits for that byte for ever, and the shim answers nobody meanwhile.
func finishInterruptedStart(id string) {
	if !hasExeced(id) {
		return
	}
	pipe, err := os.OpenFile(filepath.Join(runcRoot, id, "exec.fifo"), os.O_WRONLY|syscall.O_NONBLOCK, 0)
	if err == nil { // runc is waiting to read
		_, _ = pipe.WriteString("0")
		_ = pipe.Close()
	}
}

// watchStart calls finishInterruptedStart every second until ctx ends.
func watchStart(ctx context.Context, id string) {
	for tick := time.Tick(time.Second); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
			finishInterruptedStart(id)
		}
	}
}

// hasExeced reports whether a container's process has left runc's code by calling exec.
func hasExeced(id string) bool {
	var state struct {
		Pid int `json:"init_process_pid"`
	}
	data, _ := os.ReadFile(filepath.Join(runcRoot, id, "state.json")) // another runtime has none
	if json.Unmarshal(data, &state) != nil {
		return false
	}
	stat, err := statOf(state.Pid)
	return err == nil && stat.Flags&forkedWithoutExec == 0
}
