package api

import (
	"sync"
	"time"

	"github.com/prometheus/procfs"
	"k8s.io/utils/ptr"
)

// A rate of CPU use is taken over a window between these.
const minWindow, maxWindow = time.Second, time.Minute

// reading is the processor time that something has had, and its working set in bytes.
type reading struct {
	cpu    time.Duration
	memory int64
}

// sample is the node at one moment.
type sample struct {
	at         time.Time
	host       reading
	containers map[string]reading // by ID
}

// measurement is two samples, which give a rate.
type measurement struct{ before, after sample }

func (m measurement) window() time.Duration { return m.after.at.Sub(m.before.at) }

// meter samples only when it is asked, so that an idle node does not poll.
type meter struct {
	mu   sync.Mutex
	last measurement
}

// measure waits for minWindow, unless a recent request has left a sample to begin with.
func (m *meter) measure(take func() (sample, error)) (_ measurement, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	next := measurement{before: m.last.after}
	switch age := time.Since(next.before.at); {
	case age < minWindow:
		return m.last, nil
	case age > maxWindow:
		next.before, err = take()
		if err != nil {
			return next, err
		}
		time.Sleep(minWindow)
	}
	next.after, err = take()
	if err == nil {
		m.last = next
	}
	return next, err
}

func (s *server) sample() (sample, error) {
	host, err := readHost()
	taken := sample{at: time.Now(), host: host, containers: map[string]reading{}}
	for _, container := range s.containerUsage() {
		if container.Error == "" {
			taken.containers[container.ID] = reading{container.CPU, container.Memory}
		}
	}
	return taken, err
}

// readHost counts as used the memory that the kernel could not make available.
func readHost() (reading, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return reading{}, err
	}
	stat, err := proc.Stat()
	if err != nil {
		return reading{}, err
	}
	memory, err := proc.Meminfo()
	if err != nil {
		return reading{}, err
	}
	cpu := stat.CPUTotal
	busySeconds := cpu.User + cpu.Nice + cpu.System + cpu.IRQ + cpu.SoftIRQ
	return reading{
		cpu:    time.Duration(busySeconds * float64(time.Second)),
		memory: int64(ptr.Deref(memory.MemTotalBytes, 0) - ptr.Deref(memory.MemAvailableBytes, 0)),
	}, nil
}
