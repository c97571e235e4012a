package progress

import (
	"bufio"
	"context"
	"slices"
	"sync"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"berth/agent/client"
	"berth/cmd/berth/internal/diagnose"
	"berth/specs"
)

// maxFollowedLogs limits the logs that are open at once. Any other is read when its container has failed.
const maxFollowedLogs = 8

// JobRecorder keeps what is needed to say how Jobs ended. It cannot be asked for afterwards: a TTL may remove a Job
// with its pods and their logs the moment that it ends, and a Job that fails deletes the pods that still run.
type JobRecorder struct {
	agent   *client.Client
	keys    []specs.Key
	stop    context.CancelFunc
	running sync.WaitGroup

	mu   sync.Mutex
	jobs map[types.UID]*jobRecord
	// logs are by container ID.
	logs     map[string]*logTail
	openLogs int
	// changed is closed, and replaced, after each change.
	changed chan struct{}
}

type jobRecord struct {
	// deleted is the Job's last state, once it is gone.
	deleted specs.Object
	// ended has the pods that have ended or gone.
	ended map[types.UID]bool
	// culprit is the container that best explains a failure.
	culprit *attempt
}

// attempt is one run of a container.
type attempt struct {
	pod    *corev1.Pod
	status corev1.ContainerStatus
	id     string
	// exit is nil if it was not seen to end.
	exit *corev1.ContainerStateTerminated
	// stopped says that it did not fail by itself.
	stopped bool
}

type logTail struct {
	lines []string
	done  bool
}

// RecordJobs starts to record the Jobs among some objects, which need not exist yet. The caller must call Stop.
func RecordJobs(ctx context.Context, agent *client.Client, keys []specs.Key) *JobRecorder {
	keys = slices.DeleteFunc(slices.Clone(keys), func(k specs.Key) bool { return k.Kind != specs.Jobs })
	r := &JobRecorder{
		agent: agent, keys: keys,
		jobs: map[types.UID]*jobRecord{}, logs: map[string]*logTail{}, changed: make(chan struct{}),
	}
	ctx, r.stop = context.WithCancel(ctx)
	if len(r.keys) > 0 {
		r.follow(ctx, specs.Jobs, r.observeJob)
		r.follow(ctx, specs.Pods, func(change client.Change) { r.observePod(ctx, change) })
	}
	return r
}

// Stop ends the recording.
func (r *JobRecorder) Stop() {
	r.stop()
	r.running.Wait()
}

// follow returns once no later change can be missed. Errors are left to the wait, which meets the same ones.
func (r *JobRecorder) follow(ctx context.Context, kind *specs.Kind, observe func(client.Change)) {
	listed := make(chan struct{})
	markListed := sync.OnceFunc(func() { close(listed) })
	r.running.Go(func() {
		for changes := range r.agent.Follow(ctx, client.Query{Kind: kind}) {
			for _, change := range changes {
				r.update(func() { observe(change) })
			}
			markListed()
		}
	})
	<-listed
}

func (r *JobRecorder) update(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
	close(r.changed)
	r.changed = make(chan struct{})
}

// await calls done, under the lock, until it reports true or the watches have had time enough to catch up.
func (r *JobRecorder) await(done func() bool) {
	deadline := time.After(pollTimeout)
	for {
		r.mu.Lock()
		isDone, changed := done(), r.changed
		r.mu.Unlock()
		if isDone {
			return
		}
		select {
		case <-changed:
		case <-deadline:
			return
		}
	}
}

func (r *JobRecorder) record(job types.UID) *jobRecord {
	if r.jobs[job] == nil {
		r.jobs[job] = &jobRecord{ended: map[types.UID]bool{}}
	}
	return r.jobs[job]
}

func (r *JobRecorder) observeJob(change client.Change) {
	if change.Type == watch.Deleted && slices.Contains(r.keys, specs.KeyOf(change.Object)) {
		r.record(change.Object.GetUID()).deleted = change.Object
	}
}

func (r *JobRecorder) observePod(ctx context.Context, change client.Change) {
	pod := change.Object.(*corev1.Pod)
	owner, uid, _ := specs.OwnerOf(pod)
	if !slices.Contains(r.keys, owner) {
		return
	}
	job := r.record(uid)
	if change.Type == watch.Deleted || specs.IsTerminal(pod) {
		job.ended[pod.UID] = true
	}
	for _, status := range specs.AllStatuses(pod) {
		if status.State.Running != nil && r.openLogs < maxFollowedLogs {
			r.readLog(ctx, attempt{pod: pod, status: status, id: status.ContainerID})
		}
		if suspect, ok := suspectIn(pod, status); ok && suspect.outranks(job.culprit) {
			job.culprit = &suspect
			r.readLog(ctx, suspect)
		}
	}
}

// suspectIn returns a container's last attempt that failed, or else the one that is being stopped.
func suspectIn(pod *corev1.Pod, status corev1.ContainerStatus) (attempt, bool) {
	a := attempt{pod: pod, status: status, id: status.ContainerID}
	deleted, sidecar := pod.DeletionTimestamp != nil, isSidecar(pod, status.Name)
	now, last := status.State.Terminated, status.LastTerminationState.Terminated
	switch {
	case now != nil && now.ExitCode != 0:
		a.exit, a.stopped = now, deleted || sidecar
	case now == nil && last != nil && last.ExitCode != 0:
		a.exit, a.id, a.stopped = last, last.ContainerID, sidecar
	case status.State.Running != nil && deleted:
		a.stopped = true
	default:
		return a, false
	}
	return a, true
}

func isSidecar(pod *corev1.Pod, name string) bool {
	return slices.ContainsFunc(pod.Spec.InitContainers, func(c corev1.Container) bool {
		return c.Name == name && c.RestartPolicy != nil
	})
}

// outranks prefers a container that failed by itself to one that was stopped, and then the one that ended last.
func (a attempt) outranks(other *attempt) bool {
	switch {
	case other == nil:
		return true
	case a.stopped != other.stopped:
		return other.stopped
	case a.exit == nil || other.exit == nil:
		return other.exit == nil
	}
	return !a.exit.FinishedAt.Before(&other.exit.FinishedAt)
}

// readLog starts to keep the end of an attempt's log, unless that is being done.
func (r *JobRecorder) readLog(ctx context.Context, a attempt) {
	if r.logs[a.id] != nil {
		return
	}
	tail := &logTail{}
	r.logs[a.id] = tail
	r.openLogs++
	r.running.Go(func() {
		previous := a.id != a.status.ContainerID
		options := client.LogOptions{
			Container: a.status.Name, Previous: previous, Follow: !previous, Tail: diagnose.LogLinesShown,
		}
		lines := r.lastLines(ctx, specs.KeyOf(a.pod), options)
		r.update(func() {
			tail.lines, tail.done = lines, true
			r.openLogs--
		})
	})
}

// lastLines reads a log to its end. It keeps only the start of a long line.
func (r *JobRecorder) lastLines(ctx context.Context, pod specs.Key, options client.LogOptions) (lines []string) {
	log, err := r.agent.Logs(ctx, pod, options)
	if err != nil {
		return nil
	}
	defer func() { _ = log.Close() }()
	reader := bufio.NewReader(log)
	for continued := false; ; {
		line, more, err := reader.ReadLine()
		if err != nil {
			return lines
		}
		if !continued {
			lines = append(lines[max(len(lines)-diagnose.LogLinesShown+1, 0):], string(line))
		}
		continued = more
	}
}

// lastState returns a Job that is gone as it was at the end, or nil.
func (r *JobRecorder) lastState(job specs.Object) (last specs.Object) {
	r.await(func() bool {
		last = r.record(job.GetUID()).deleted
		return last != nil
	})
	return last
}

// failure returns what went wrong in the pods of a failed Job, or nil if no container ran.
func (r *JobRecorder) failure(job *batchv1.Job) *diagnose.Problem {
	var culprit *attempt
	var lines []string
	r.await(func() bool {
		record := r.record(job.UID)
		caughtUp := len(record.ended) >= int(job.Status.Succeeded+job.Status.Failed)
		culprit = record.culprit
		if culprit == nil {
			return caughtUp
		}
		lines = r.logs[culprit.id].lines
		return caughtUp && r.logs[culprit.id].done
	})
	if culprit == nil {
		return nil
	}
	return diagnose.Exit(culprit.pod, culprit.status, culprit.exit, lines)
}
