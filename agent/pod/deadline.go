package pod

import (
	"time"

	"berth/specs"
)

// enforceDeadline terminates a pod that has outlived its activeDeadlineSeconds. It is called after the containers have
// been inspected, so a pod that finished while the agent was down keeps its outcome.
func (w *worker) enforceDeadline() {
	limit := w.pod.Spec.ActiveDeadlineSeconds
	if limit == nil || w.termination != nil || specs.IsTerminal(w.pod) || w.finished() {
		return
	}
	if left := w.created + seconds(*limit) - w.node.Now().Elapsed; left > 0 {
		w.wakeAt(time.Now().Add(left))
		return
	}
	request := specs.Termination{
		Reason:  "DeadlineExceeded",
		Message: "Pod was active on the node longer than the specified deadline",
	}
	w.event(request.Reason, request.Message)
	w.terminate(request)
}
