// Package events stores Kubernetes events, and writes the new ones to the agent's log.
package events

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"berth/agent/internal/changefeed"
	"berth/rollout"
	"berth/specs"
	"berth/store"
)

const (
	// maxEvents bounds the events that are kept. They do not expire by age: on a
	// node that is seldom visited, the last thing that happened is worth knowing.
	maxEvents       = 1000
	maxMessageBytes = 2048
)

// Event is an event that has not been stored yet.
type Event struct {
	// About is nil for an event about the node, whose name is then in Node.
	About                 specs.Object
	Node                  string
	Type, Reason, Message string
}

// Warning returns a warning about an object.
func Warning(about specs.Object, reason, message string) Event {
	return Event{About: about, Type: corev1.EventTypeWarning, Reason: reason, Message: message}
}

// OfStep returns the event of a step that has been performed.
func OfStep(about specs.Object, step rollout.Step) Event {
	e := Event{About: about, Type: corev1.EventTypeNormal, Reason: step.Event.Reason, Message: step.Event.Message}
	if step.Event.Warning {
		e.Type = corev1.EventTypeWarning
	}
	if step.Event.Named {
		e.Message += step.Record.Object.GetName()
	}
	return e
}

// Record stores events. A repeated event raises the count of the stored one.
func Record(tx *store.Tx, events ...Event) {
	for _, e := range events {
		fresh := e.object(tx.Now)
		record, repeated := tx.Get(specs.KeyOf(fresh))
		if !repeated {
			tx.Create(specs.Record{Object: fresh})
			continue
		}
		counted := *record.Object.(*corev1.Event)
		counted.Count++
		counted.LastTimestamp = fresh.LastTimestamp
		tx.Put(specs.Record{Object: &counted, Marks: specs.Marks{Sequence: record.Sequence, Created: tx.Now.Elapsed}})
	}
	if excess := tx.Count(specs.Events) - maxEvents; excess > 0 {
		all := tx.List(specs.Events, "")
		slices.SortStableFunc(all, func(a, b specs.Record) int { return cmp.Compare(a.Created, b.Created) })
		for _, record := range all[:excess+maxEvents/10] { // some more, so that this is seldom needed
			tx.Remove(specs.KeyOf(record.Object))
		}
	}
}

// RecordAlone logs and stores the events of a commit that has failed. A transaction of only events needs no disk.
func RecordAlone(objects *store.Store, log *zap.Logger, events []Event) {
	now := objects.Now()
	for _, e := range events {
		obj := e.object(now)
		if _, repeated := objects.Get(specs.KeyOf(obj)); !repeated {
			writeLog(log, obj)
		}
	}
	_ = objects.Update(func(tx *store.Tx) error { // the log has the events, and the failure has been reported
		Record(tx, events...)
		return nil
	})
}

func (e Event) object(now specs.Now) *corev1.Event {
	about := e.reference()
	obj := specs.Events.New().(*corev1.Event)
	obj.Type, obj.Reason = e.Type, e.Reason
	obj.Message = strings.ToValidUTF8(e.Message[:min(len(e.Message), maxMessageBytes)], "\uFFFD")
	identity := sha256.Sum256(fmt.Appendf(nil, "%s %s %s", about.UID, obj.Reason, obj.Message))
	obj.Name = fmt.Sprintf("%s.%x", strings.TrimRight(about.Name[:min(len(about.Name), 200)], ".-"), identity[:8])
	obj.Namespace = cmp.Or(about.Namespace, corev1.NamespaceDefault)
	obj.InvolvedObject = about
	obj.Source.Component, obj.ReportingController = "berth", "berth"
	obj.Count = 1
	obj.FirstTimestamp, obj.LastTimestamp = now.Timestamp(), now.Timestamp()
	return obj
}

func (e Event) reference() corev1.ObjectReference {
	if e.About == nil {
		// kubectl describe looks for the node's events by its name as their UID.
		return corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: e.Node, UID: types.UID(e.Node)}
	}
	kind := specs.KindOf(e.About)
	return corev1.ObjectReference{
		APIVersion: kind.APIVersion(),
		Kind:       kind.Kind,
		Namespace:  e.About.GetNamespace(),
		Name:       e.About.GetName(),
		UID:        e.About.GetUID(),
	}
}

// Logger returns a subscriber that logs each event when it first occurs.
func Logger(log *zap.Logger) changefeed.Subscriber {
	return changefeed.Func(func(_ context.Context, change store.Change) {
		if e, ok := change.After.(*corev1.Event); ok && change.Before == nil {
			writeLog(log, e)
		}
	})
}

func writeLog(log *zap.Logger, e *corev1.Event) {
	level := zap.InfoLevel
	if e.Type == corev1.EventTypeWarning {
		level = zap.WarnLevel
	}
	about := e.InvolvedObject
	object := zap.String(strings.ToLower(about.Kind), about.Namespace+"/"+about.Name)
	log.Log(level, e.Reason, object, zap.String("message", e.Message))
}
