// Package failurelog keeps the end of a failed container's log with the event that reports the failure.
package failurelog

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"berth/agent/logfile"
	"berth/agent/pod"
	"berth/rollout"
	"berth/specs"
	"berth/store"
)

const (
	maxLines = 10
	maxBytes = 1024
	// minSecretBytes keeps values such as "1" or "app" from blanking out half of a log.
	minSecretBytes = 4
)

// Tails has the ends of the logs that passes have asked for. Passes run in a transaction, where a slow disk would hold
// up every write to the store, so the files are read between two of those. It is not safe for concurrent use.
type Tails struct {
	logs   pod.Logs
	wanted map[specs.Key]string // container IDs, by the object whose pass has asked
	read   map[string]string    // by container ID
}

// New returns Tails of which none has been read.
func New(logs pod.Logs) *Tails {
	return &Tails{logs: logs, wanted: map[specs.Key]string{}, read: map[string]string{}}
}

// Attach adds the last lines of a container's log to the step whose event names it, before the pod is deleted.
// It reports false if that log has not been read yet. The steps must then wait for the subject's next pass.
func (t *Tails) Attach(tx *store.Tx, subject specs.Key, steps []rollout.Step) bool {
	for i, step := range steps {
		failed := step.Event.Failed
		if failed.ContainerID == "" {
			continue
		}
		record, exists := tx.Get(failed.Pod)
		if !exists {
			continue
		}
		text, isRead := t.read[failed.ContainerID]
		if !isRead {
			t.wanted[subject] = failed.ContainerID
			return false
		}
		text = redact(tx, record.Object.(*corev1.Pod), text)
		steps[i] = rollout.WithLog(step, strings.ToValidUTF8(text[max(len(text)-maxBytes, 0):], ""))
	}
	return true
}

// Read reads the logs that Attach has lacked, and forgets the earlier ones. It returns the objects that wait for them.
func (t *Tails) Read(guard func(specs.Key, func())) (waiting []specs.Key) {
	clear(t.read)
	for subject, id := range t.wanted {
		// More is read than is kept, so that no Secret is cut in two before it is found.
		read := func() { t.read[id] = logfile.End(t.logs.Path(pod.IDOf(id)), maxLines, 16*maxBytes) }
		t.read[id] = "" // after a panic, the pass goes on without the log
		guard(subject, read)
		waiting = append(waiting, subject)
	}
	clear(t.wanted)
	slices.SortFunc(waiting, specs.Key.Compare)
	return waiting
}

// redact blanks out the values of a pod's Secrets, since events travel further than logs do.
func redact(tx *store.Tx, p *corev1.Pod, text string) string {
	for _, value := range secretLines(tx, p) {
		text = strings.ReplaceAll(text, value, "[redacted]")
	}
	return text
}

// secretLines returns each line of each value of a pod's Secrets, longest first.
func secretLines(tx *store.Tx, p *corev1.Pod) (lines []string) {
	for _, key := range specs.ConfigOf(p.Namespace, &p.Spec) {
		record, _ := tx.Get(key)
		secret, ok := record.Object.(*corev1.Secret)
		if !ok {
			continue
		}
		for _, value := range secret.Data {
			for line := range strings.Lines(string(value)) {
				line = strings.TrimSpace(line)
				if len(line) >= minSecretBytes {
					lines = append(lines, line)
				}
			}
		}
	}
	slices.SortFunc(lines, func(a, b string) int { return len(b) - len(a) })
	return lines
}
