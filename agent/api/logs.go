package api

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"berth/agent/pod"
	"berth/specs"
)

// followInterval is how often a followed log is looked at.
const followInterval = 100 * time.Millisecond

func (s *server) logs(c call) error {
	if c.flag("timestamps") || c.param("sinceSeconds") != "" || c.param("sinceTime") != "" {
		return apierrors.NewBadRequest("log lines carry no time, so timestamps, sinceSeconds and sinceTime are not supported")
	}
	lines, err := c.number("tailLines")
	if err != nil {
		return err
	}
	limit, err := c.number("limitBytes")
	if err != nil {
		return err
	}
	record, ok := s.Store.Get(c.key)
	if !ok {
		return c.notFound()
	}
	id, err := runToShow(record.Object.(*corev1.Pod), c.param("container"), c.flag("previous"))
	if err != nil {
		return apierrors.NewBadRequest(err.Error())
	}
	c.ResponseWriter.Header().Set("Content-Type", "text/plain")
	file, err := os.Open(s.Logs.Path(pod.IDOf(id)))
	if errors.Is(err, fs.ErrNotExist) { // its process could not be started
		return nil
	} else if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	if c.param("tailLines") != "" {
		if err := seekToLast(file, lines); err != nil {
			return err
		}
	}
	s.copyLog(c, &io.LimitedReader{R: file, N: cmp.Or(int64(limit), math.MaxInt64)}, id)
	return nil
}

// copyLog sends a log, and if asked to follow it goes on until its container has exited.
func (s *server) copyLog(c call, log *io.LimitedReader, containerID string) {
	for ended := 0; ; {
		if _, err := io.Copy(c.ResponseWriter, log); err != nil || !c.flag("follow") || log.N == 0 || c.flush() != nil {
			return
		}
		// Two looks after the exit: the shim may still be writing the last lines at the first.
		if !s.isRunning(c.key, containerID) {
			if ended++; ended == 2 {
				return
			}
		}
		select {
		case <-c.Context().Done():
			return
		case <-time.After(followInterval):
		}
	}
}

func (s *server) isRunning(key specs.Key, containerID string) bool {
	record, ok := s.Store.Get(key)
	return ok && slices.ContainsFunc(record.Object.(*corev1.Pod).Status.ContainerStatuses, func(status corev1.ContainerStatus) bool {
		return status.ContainerID == containerID && status.State.Running != nil
	})
}

// runToShow returns the containerID whose log a request means.
func runToShow(p *corev1.Pod, name string, previous bool) (string, error) {
	var names []string
	for _, container := range p.Spec.Containers {
		names = append(names, container.Name)
	}
	if name == "" && len(names) == 1 {
		name = names[0]
	}
	if !slices.Contains(names, name) {
		return "", fmt.Errorf("container %q is not valid for pod %s; choose one of: %s", name, p.Name, strings.Join(names, ", "))
	}
	status := corev1.ContainerStatus{State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ContainerCreating"}}}
	if i := slices.IndexFunc(p.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool { return s.Name == name }); i >= 0 {
		status = p.Status.ContainerStatuses[i]
	}
	switch last := status.LastTerminationState.Terminated; {
	case previous && last == nil:
		return "", fmt.Errorf("previous terminated container %q in pod %q not found", name, p.Name)
	case previous:
		return last.ContainerID, nil
	case status.ContainerID == "":
		return "", fmt.Errorf("container %q in pod %q is waiting to start: %s", name, p.Name, status.State.Waiting.Reason)
	}
	return status.ContainerID, nil
}

// seekToLast positions a file at the first of its last lines, reading no more than those.
func seekToLast(file io.ReadSeeker, lines uint64) error {
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil || lines == 0 {
		return err
	}
	buffer := make([]byte, 32<<10)
	start := int64(0)
	// The last byte is left out: if it is a newline, it begins no line.
	for end := size - 1; end > 0 && lines > 0; {
		block := buffer[:min(int64(len(buffer)), end)]
		end -= int64(len(block))
		if _, err := file.Seek(end, io.SeekStart); err != nil {
			return err
		}
		if _, err := io.ReadFull(file, block); err != nil {
			return err
		}
		for at := bytes.LastIndexByte(block, '\n'); at >= 0; at = bytes.LastIndexByte(block[:at], '\n') {
			if lines--; lines == 0 {
				start = end + int64(at) + 1
				break
			}
		}
	}
	_, err = file.Seek(start, io.SeekStart)
	return err
}
