// Package rollout holds Kubernetes' workload rules as pure functions: objects
// and a time go in, and the changes that are due come out. It does no I/O, reads
// no clock, draws no random number and leaves its arguments unchanged.
//
// The rules work in passes. [Next] is one pass over one object, [Woken] says who
// needs a pass after a change, and a [Queue] orders them. Passes are repeated
// until one plans nothing.
package rollout

import (
	"maps"
	"math"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"berth/specs"
)

// View is the node's objects at one moment. Lists come oldest first.
type View interface {
	Get(specs.Key) (specs.Record, bool)
	List(kind *specs.Kind, namespace string) []specs.Record
	// Owned lists the objects that the given one controls.
	Owned(owner types.UID) []specs.Record
	// Ownerless lists the objects that nothing controls.
	Ownerless(kind *specs.Kind, namespace string) []specs.Record
	Count(*specs.Kind) int
}

// Plan is the outcome of one pass.
type Plan struct {
	Steps []Step
	// Recheck is the elapsed time at which the pass must run again even if no object changes, or zero.
	Recheck time.Duration
}

// Verb is what a step does to its record.
type Verb int

// The verbs. Deleting a pod is an Update: its record stays until its containers are gone.
const (
	Create Verb = iota + 1
	Update
	Remove
)

func (v Verb) String() string {
	return [...]string{Create: "create", Update: "update", Remove: "remove"}[v]
}

// Step is one change to the store.
type Step struct {
	Verb   Verb
	Record specs.Record
	// Event, if it has a reason, is recorded on the object whose pass this is.
	Event Event
	// Expired marks the removal of an object that has done its work, and is not to be created again unasked.
	Expired bool
}

// Writer is where steps take effect. It takes over the records that it is given.
type Writer interface {
	Create(specs.Record)
	Put(specs.Record)
	Remove(specs.Key)
}

// Perform takes the steps, in order.
func Perform(w Writer, steps []Step) {
	for _, step := range steps {
		switch step.Verb {
		case Create:
			w.Create(step.Record)
		case Update:
			w.Put(step.Record)
		case Remove:
			w.Remove(specs.KeyOf(step.Record.Object))
		}
	}
}

// Event is a Kubernetes event about what a pass did.
type Event struct {
	Warning bool
	Reason  string
	Message string
	// Named appends the name of the step's object to the message. The store may still have to generate that name.
	Named bool
	// Failed, if set, asks for the end of a container's log to be kept with the event. See WithLog.
	Failed FailedContainer
}

// FailedContainer names one attempt of a pod's container.
type FailedContainer struct {
	Pod         specs.Key
	ContainerID string
}

func (p *Plan) add(verb Verb, record specs.Record, event Event) {
	p.Steps = append(p.Steps, Step{Verb: verb, Record: record, Event: event})
}

func (p *Plan) recheckAt(at time.Duration) {
	if p.Recheck == 0 || at < p.Recheck {
		p.Recheck = at
	}
}

// Next plans one pass over the object with the given key, on a node that may hold maxPods pods.
func Next(view View, key specs.Key, maxPods int, now specs.Now) Plan {
	record, ok := view.Get(key)
	if !ok {
		return Plan{}
	}
	plan := collectGarbage(view, record, now)
	if len(plan.Steps) > 0 || IsHeld(view, record) {
		return plan
	}
	if pass := controllerOf(key.Kind).pass; pass != nil {
		return pass(view, record, maxPods, now)
	}
	return plan
}

// RoomFor returns how many of the wanted pods fit on a node that may run maxPods. Finished pods take no room.
func RoomFor(view View, wanted, maxPods int) int {
	room := maxPods - view.Count(specs.Pods)
	if wanted > max(room, 0) { // list every pod only if the node seems full
		for _, pod := range podsIn(view.List(specs.Pods, "")) {
			if specs.IsTerminal(pod.Pod) {
				room++
			}
		}
	}
	return max(min(wanted, room), 0)
}

func seconds(n int32) time.Duration { return time.Duration(n) * time.Second }

// scaledValue resolves a validated count, or a percentage of whole.
func scaledValue(value intstr.IntOrString, whole int64, round func(float64) float64) int64 {
	if value.Type == intstr.Int {
		return int64(value.IntVal)
	}
	percent, _ := strconv.ParseFloat(strings.TrimSuffix(value.StrVal, "%"), 64)
	return int64(min(round(percent*float64(whole)/100), math.MaxInt32))
}

func cloneForEdit(m map[string]string) map[string]string {
	clone := make(map[string]string, len(m)+1)
	maps.Copy(clone, m)
	return clone
}
