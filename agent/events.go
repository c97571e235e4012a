package agent

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"

	"berth/rollout"
	"berth/specs"
	"berth/store"
)

const (
	// maxEvents bounds the events that are kept. They do not expire by age: on a
	// node that is seldom visited, the last thing that happened is worth knowing.
	maxEvents       = 1000
	maxEventMessage = 1024
)

// event is something to tell people about an object.
type event struct {
	about                      specs.Object
	eventType, reason, message string
}

func eventOfStep(about specs.Object, step rollout.Step) event {
	e := event{about, corev1.EventTypeNormal, step.Event.Reason, step.Event.Message}
	if step.Event.Warning {
		e.eventType = corev1.EventTypeWarning
	}
	if step.Event.Named {
		e.message += step.Record.Object.GetName()
	}
	return e
}

// recordEvents stores events. One that repeats an earlier one raises that one's count.
func recordEvents(tx *store.Tx, events []event) {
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

func (e event) object(now specs.Now) *corev1.Event {
	kind, name := specs.KindOf(e.about), e.about.GetName()
	obj := specs.Events.New().(*corev1.Event)
	obj.Type, obj.Reason = e.eventType, e.reason
	obj.Message = strings.ToValidUTF8(e.message[:min(len(e.message), maxEventMessage)], "\uFFFD")
	identity := sha256.Sum256(fmt.Appendf(nil, "%s %s %s", e.about.GetUID(), obj.Reason, obj.Message))
	obj.Name = fmt.Sprintf("%s.%x", strings.TrimRight(name[:min(len(name), 200)], ".-"), identity[:8])
	obj.Namespace = cmp.Or(e.about.GetNamespace(), corev1.NamespaceDefault)
	obj.InvolvedObject = corev1.ObjectReference{
		APIVersion: kind.APIVersion(), Kind: kind.Kind, Namespace: e.about.GetNamespace(), Name: name, UID: e.about.GetUID(),
	}
	obj.Source.Component, obj.ReportingController = "berth", "berth"
	obj.Count, obj.FirstTimestamp, obj.LastTimestamp = 1, now.Timestamp(), now.Timestamp()
	return obj
}

func logEvent(log *zap.Logger, e *corev1.Event) {
	level := zap.InfoLevel
	if e.Type == corev1.EventTypeWarning {
		level = zap.WarnLevel
	}
	about := e.InvolvedObject
	log.Log(level, e.Reason, zap.String(strings.ToLower(about.Kind), about.Namespace+"/"+about.Name), zap.String("message", e.Message))
}
