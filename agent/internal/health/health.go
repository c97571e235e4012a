// Package health tracks what is wrong with the node now. An event says that something happened; a problem
// lasts until whoever reported it says that it is over.
//
// Problems live in memory, so they can be reported while the disk is full, and a restart finds them anew.
package health

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// maxMessages is how many messages a condition lists. It counts the rest.
	maxMessages     = 20
	maxMessageBytes = 1024
)

// Problems is the node's current problems, by reason. The zero value has none, and so has a nil pointer.
// It is safe for concurrent use.
type Problems struct {
	mu         sync.Mutex
	byReason   map[string]problem
	generation uint64
}

type problem struct {
	messages []string
	since    metav1.Time
}

// Set replaces the messages for a reason, and returns those that are new. With no message, the problem is over.
func (p *Problems) Set(reason string, messages ...string) (added []string) {
	messages = summarize(messages)
	p.mu.Lock()
	defer p.mu.Unlock()
	current, exists := p.byReason[reason]
	if slices.Equal(current.messages, messages) {
		return nil
	}
	p.generation++
	if len(messages) == 0 {
		delete(p.byReason, reason)
		return nil
	}
	if !exists {
		current.since = metav1.Now()
	}
	if p.byReason == nil {
		p.byReason = map[string]problem{}
	}
	p.byReason[reason] = problem{messages, current.since}
	isOld := func(m string) bool { return slices.Contains(current.messages, m) }
	return slices.DeleteFunc(slices.Clone(messages), isOld)
}

// summarize bounds the messages in number and size, and puts each on one line.
func summarize(messages []string) (lines []string) {
	for _, message := range messages[:min(len(messages), maxMessages)] {
		message = strings.ToValidUTF8(message[:min(len(message), maxMessageBytes)], "\uFFFD")
		lines = append(lines, strings.ReplaceAll(message, "\n", " "))
	}
	if rest := len(messages) - maxMessages; rest > 0 {
		lines = append(lines, fmt.Sprintf("and %d more", rest))
	}
	return lines
}

// Conditions returns a true condition for each reason, with one message a line, and a number that
// grows whenever they change.
func (p *Problems) Conditions() (conditions []corev1.NodeCondition, generation uint64) {
	if p == nil {
		return nil, 0
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, reason := range slices.Sorted(maps.Keys(p.byReason)) {
		conditions = append(conditions, corev1.NodeCondition{
			Type:               corev1.NodeConditionType(reason),
			Status:             corev1.ConditionTrue,
			Reason:             reason,
			Message:            strings.Join(p.byReason[reason].messages, "\n"),
			LastTransitionTime: p.byReason[reason].since,
		})
	}
	return conditions, p.generation
}
