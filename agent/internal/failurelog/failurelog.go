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

// Attach adds the last lines of a container's log to the step whose event names it, before the pod is deleted.
// Events travel further than logs do, so the values of the pod's Secrets are redacted.
func Attach(tx *store.Tx, logs pod.Logs, step rollout.Step) rollout.Step {
	failed := step.Event.Failed
	if failed.ContainerID == "" {
		return step
	}
	record, ok := tx.Get(failed.Pod)
	if !ok {
		return step
	}
	// More is read than is kept, so that no Secret is cut in two before it is found.
	text := logfile.End(logs.Path(pod.IDOf(failed.ContainerID)), maxLines, 16*maxBytes)
	for _, value := range secretLines(tx, record.Object.(*corev1.Pod)) {
		text = strings.ReplaceAll(text, value, "[redacted]")
	}
	return rollout.WithLog(step, strings.ToValidUTF8(text[max(len(text)-maxBytes, 0):], ""))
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
