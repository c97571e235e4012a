package containerd

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/containerd/containerd/v2/core/containers"

	"berth/agent/pod"
)

// execFIFO is what a created container's process waits on, under runc and crun alike. A start deletes it.
func execFIFO(id string) string { return filepath.Join(runcRoot, id, "exec.fifo") }

// startedUnnoticed reports whether the program of a container runs, although its shim may say that it has yet to start.
// That is so for good if containerd died after a start had done its work, and before that could exit.
func (r *Runtime) startedUnnoticed(record containers.Container) bool {
	state, _ := r.kernelState(record)
	return state == pod.Running && !exists(execFIFO(record.ID))
}

// finishInterruptedStart unblocks a start that hangs because an earlier one was interrupted.
//
// "runc start" lets the container's process go by reading a byte from a pipe, which it then deletes. If containerd
// dies between the two, the program runs, but the shim says that it has yet to start. Every later
// "runc start" waits for that byte for ever, and the shim answers nobody meanwhile.
func finishInterruptedStart(id string) {
	if !hasExeced(id) {
		return
	}
	pipe, err := os.OpenFile(execFIFO(id), os.O_WRONLY|syscall.O_NONBLOCK, 0)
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
	data, _ := os.ReadFile(filepath.Join(runcRoot, id, "state.json")) // crun has none, and its start never waits
	if json.Unmarshal(data, &state) != nil {
		return false
	}
	stat, err := statOf(state.Pid)
	return err == nil && stat.Flags&forkedWithoutExec == 0
}
