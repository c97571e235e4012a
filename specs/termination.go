package specs

// ReasonEvicted is the status.reason of a pod that was ended for using too much of the node.
const ReasonEvicted = "Evicted"

// Termination is a request that a pod end in the phase Failed, as after an eviction or a missed deadline.
// It is stored as JSON, and never changed in place.
type Termination struct {
	// Reason and Message become the pod's status.reason and status.message.
	Reason  string `json:"reason"`
	Message string `json:"message,omitempty"`
	// GraceSeconds, if set, shortens the pod's grace period. It never extends it.
	GraceSeconds *int64 `json:"graceSeconds,omitempty"`
}

// Merge returns the request that is in force after a later one: the first reason and message, with the shorter grace
// period. Either request may be nil. If the later one changes nothing, the result is t itself.
func (t *Termination) Merge(later *Termination) *Termination {
	switch {
	case t == nil:
		return later
	case later == nil || later.GraceSeconds == nil:
		return t
	case t.GraceSeconds != nil && *t.GraceSeconds <= *later.GraceSeconds:
		return t
	}
	return &Termination{Reason: t.Reason, Message: t.Message, GraceSeconds: later.GraceSeconds}
}
