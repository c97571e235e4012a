package api

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth/agent/pod"
	"berth/specs"
)

// The paths of what is measured for each request, and never stored.
const (
	UsagePath = "/berth/v1/usage"
	PullsPath = ImagesPath + "/pulls"
)

// Gauges is what the API needs of containerd to measure the node.
type Gauges interface {
	// Usage returns the processor time that a container has had, and its working set in bytes.
	Usage(id string) (cpu time.Duration, memory int64, err error)
	// Pulls calls report for each pull that is in progress.
	Pulls(report func(name string, done, total int64))
}

// Usage is what the node's containers take. Two of them give a rate.
type Usage struct {
	// Elapsed is the node's time, which never jumps.
	Elapsed time.Duration `json:"elapsed"`
	// Disk is the share that is in use of the disk with the images. It is absent while containerd is unavailable.
	Disk       float64          `json:"disk,omitempty"`
	Containers []ContainerUsage `json:"containers"`
}

// ContainerUsage is what one attempt of a container takes, or why that is not known.
type ContainerUsage struct {
	Namespace string        `json:"namespace"`
	Pod       string        `json:"pod"`
	Name      string        `json:"name"`
	ID        string        `json:"id"`
	CPU       time.Duration `json:"cpu"`
	Memory    int64         `json:"memory"`
	Error     string        `json:"error,omitempty"`
}

// Pull is a pull that is under way. Its total grows as layers are announced.
type Pull struct {
	Name  string `json:"name"`
	Done  int64  `json:"done"`
	Total int64  `json:"total"`
}

func (s *server) usage(c call) error {
	var usage Usage
	// Only the disk needs containerd. If containerd is unavailable, the Node says why.
	ctx, cancel := context.WithTimeout(c.Context(), time.Second)
	defer cancel()
	usage.Disk, _ = s.Runtime.DiskUse(ctx)
	usage.Elapsed = s.Store.Now().Elapsed
	usage.Containers = s.containerUsage()
	send(c, http.StatusOK, usage)
	return nil
}

// containerUsage measures each running container.
func (s *server) containerUsage() []ContainerUsage {
	all := []ContainerUsage{}
	records, _ := s.Store.List(specs.Pods, "")
	for _, record := range records {
		p := record.Object.(*corev1.Pod)
		for _, status := range specs.AllStatusesWithEphemeral(p) {
			if status.State.Running == nil {
				continue
			}
			one := ContainerUsage{
				Namespace: p.Namespace,
				Pod:       p.Name,
				Name:      status.Name,
				ID:        pod.IDOf(status.ContainerID),
			}
			var err error
			one.CPU, one.Memory, err = s.Runtime.Usage(one.ID)
			if err != nil {
				one.Error = err.Error()
			}
			all = append(all, one)
		}
	}
	return all
}

func (s *server) listPulls(c call) error {
	pulls := []Pull{}
	s.Runtime.Pulls(func(name string, done, total int64) { pulls = append(pulls, Pull{name, done, total}) })
	slices.SortFunc(pulls, func(a, b Pull) int { return cmp.Compare(a.Name, b.Name) })
	send(c, http.StatusOK, pulls)
	return nil
}
