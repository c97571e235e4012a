package api

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"berth/agent/logfile"
	"berth/agent/pod"
	"berth/internal/sleep"
	"berth/specs"
)

// followInterval is how often a followed log is polled.
const followInterval = 100 * time.Millisecond

func (s *server) logs(c call) error {
	options, err := c.logOptions()
	if err != nil {
		return err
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
	id, err := attemptToShow(record.Object.(*corev1.Pod), c.param("container"), c.flag("previous"))
	if err != nil {
		return apierrors.NewBadRequest(err.Error())
	}
	c.ResponseWriter.Header().Set("Content-Type", "text/plain")
	file, err := logfile.OpenWith(s.Logs.Path(pod.IDOf(id)), options)
	if errors.Is(err, fs.ErrNotExist) { // its process could not be started
		return nil
	}
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	if options != (logfile.Options{}) && !file.HasTimes() {
		c.warn("an earlier release of berth started this container, so the lines of its log have no times")
	}
	if c.param("tailLines") != "" {
		if err := file.Tail(lines); err != nil {
			return err
		}
	}
	if s.copyLog(c, &io.LimitedReader{R: file, N: cmp.Or(int64(limit), math.MaxInt64)}, id) != nil {
		panic(http.ErrAbortHandler) // a response that ends properly would pass for the whole log
	}
	return nil
}

func (c call) logOptions() (options logfile.Options, err error) {
	options.Timestamps = c.flag("timestamps")
	seconds, moment := c.param("sinceSeconds"), c.param("sinceTime")
	switch {
	case seconds != "" && moment != "":
		return options, apierrors.NewBadRequest("at most one of `sinceTime` or `sinceSeconds` may be specified")
	case seconds != "":
		number, err := strconv.ParseInt(seconds, 10, 64)
		if err != nil || number < 1 {
			return options, apierrors.NewBadRequest(fmt.Sprintf("sinceSeconds must be greater than 0, not %q", seconds))
		}
		options.Since = time.Now().Add(-time.Duration(min(number, math.MaxUint32)) * time.Second)
	case moment != "":
		options.Since, err = time.Parse(time.RFC3339, moment)
		if err != nil {
			return options, apierrors.NewBadRequest(
				fmt.Sprintf("sinceTime must be a time such as 2026-01-02T15:04:05Z, not %q", moment))
		}
	}
	return options, nil
}

// copyLog sends a log, and if asked to follow it goes on until its container has exited.
func (s *server) copyLog(c call, log *io.LimitedReader, containerID string) error {
	for ended := 0; ; {
		_, err := io.Copy(c.ResponseWriter, log)
		if err != nil || !c.flag("follow") || log.N == 0 {
			return err
		}
		if err := c.flush(); err != nil {
			return err
		}
		// The exit may have come since the last read, and a shim may still be writing a plain file after it.
		if !s.isRunning(c.key, containerID) {
			ended++
			if ended == 2 {
				return nil
			}
		}
		if !sleep.For(c.Context(), followInterval) {
			return c.Context().Err()
		}
	}
}

func (s *server) isRunning(key specs.Key, containerID string) bool {
	record, ok := s.Store.Get(key)
	if !ok {
		return false
	}
	statuses := specs.AllStatusesWithEphemeral(record.Object.(*corev1.Pod))
	return slices.ContainsFunc(statuses, func(status corev1.ContainerStatus) bool {
		return status.ContainerID == containerID && status.State.Running != nil
	})
}

// containerStatus returns the status of the container that a request names, which is optional if the pod has only one.
func containerStatus(p *corev1.Pod, name string) (corev1.ContainerStatus, error) {
	var names []string
	for container := range specs.AllContainersWithEphemeral(&p.Spec) {
		names = append(names, container.Name)
	}
	if name == "" && len(p.Spec.Containers) == 1 {
		name = p.Spec.Containers[0].Name
	}
	if !slices.Contains(names, name) {
		return corev1.ContainerStatus{}, fmt.Errorf("container %q is not valid for pod %s; choose one of: %s",
			name, p.Name, strings.Join(names, ", "))
	}
	for _, status := range specs.AllStatusesWithEphemeral(p) {
		if status.Name == name {
			return status, nil
		}
	}
	return corev1.ContainerStatus{Name: name}, nil
}

// attemptToShow returns the containerID whose log a request means.
func attemptToShow(p *corev1.Pod, name string, previous bool) (string, error) {
	status, err := containerStatus(p, name)
	if err != nil {
		return "", err
	}
	name = status.Name
	switch last := status.LastTerminationState.Terminated; {
	case previous && last == nil:
		return "", fmt.Errorf("previous terminated container %q in pod %q not found", name, p.Name)
	case previous:
		return last.ContainerID, nil
	case status.ContainerID == "":
		return "", fmt.Errorf("container %q in pod %q is waiting to start: %s", name, p.Name, reasonOf(status.State))
	}
	return status.ContainerID, nil
}

// reasonOf says why a container does not run.
func reasonOf(state corev1.ContainerState) string {
	if state.Terminated != nil {
		return state.Terminated.Reason
	}
	return cmp.Or(state.Waiting, &corev1.ContainerStateWaiting{Reason: "ContainerCreating"}).Reason
}
