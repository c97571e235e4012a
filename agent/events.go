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
	maxEventMessage = 2048
)

// event is something to tell people about an object.
type event struct {
	about                      specs.Object
	eventType, reason, message string
	node                       string // its name, if the event is about no object
}

func eventOfStep(about specs.Object, step rollout.Step) event {
	e := event{about: about, eventType: corev1.EventTypeNormal, reason: step.Event.Reason, message: step.Event.Message}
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
	about := corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: e.node}
	if e.about != nil {
		kind := specs.KindOf(e.about)
		about = corev1.ObjectReference{APIVersion: kind.APIVersion(), Kind: kind.Kind, Namespace: e.about.GetNamespace(), Name: e.about.GetName(), UID: e.about.GetUID()}
	}
	obj := specs.Events.New().(*corev1.Event)
	obj.Type, obj.Reason = e.eventType, e.reason
	obj.Message = strings.ToValidUTF8(e.message[:min(len(e.message), maxEventMessage)], "\uFFFD")
	identity := sha256.Sum256(fmt.Appendf(nil, "%s %s %s", about.UID, obj.Reason, obj.Message))
	obj.Name = fmt.Sprintf("%s.%x", strings.TrimRight(about.Name[:min(len(about.Name), 200)], ".-"), identity[:8])
	obj.Namespace, obj.InvolvedObject = cmp.Or(about.Namespace, corev1.NamespaceDefault), about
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
