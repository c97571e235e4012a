package rollout

import (
	"cmp"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"berth/specs"
)

const (
	daemonHashLabel = appsv1.DefaultDaemonSetUniqueLabelKey

	// The wait between the deletions of two failed pods doubles from the first of these to the second.
	firstFailureBackoff = time.Second
	maxFailureBackoff   = 15 * time.Minute
)

func daemonSetController() controller {
	return controller{
		kind:     specs.DaemonSets,
		pass:     nextForDaemonSet,
		owns:     specs.Pods,
		progress: daemonSetProgress,
		showHold: showHeldCondition,
		rollouts: rollouts{
			history:           specs.ControllerRevisions,
			revisionHashLabel: daemonHashLabel,
			releaseOf:         daemonSetReleaseOf,
			isUpdated:         hasDaemonSetHash,
			updatesEveryPod:   func(ds specs.Object) bool { return !specs.UpdatesOnDelete(ds) },
			describeUpdate:    describeDaemonSetUpdate,
			updateRevision:    daemonSetUpdateRevision,
		},
	}
}

// daemonPass is one pass of a DaemonSet.
type daemonPass struct {
	Plan
	view    View
	maxPods int
	now     specs.Now

	set        *appsv1.DaemonSet // a copy, which the pass edits
	marks      specs.Marks
	history    revisionHistory
	unattended *revisionRollout

	// pods are those that the pass found, oldest first. Terminating ones count until they have ended.
	pods []Pod
	// old and updated are the active ones among them.
	old, updated []Pod
	// event goes with the new status, if there is one.
	event Event
}

func nextForDaemonSet(view View, record specs.Record, maxPods int, now specs.Now) Plan {
	stored := record.Object.(*appsv1.DaemonSet)
	if stored.DeletionTimestamp != nil {
		return Plan{}
	}
	p := &daemonPass{view: view, maxPods: maxPods, now: now, set: stored.DeepCopy(), marks: record.Marks}
	specs.RemoveCondition(p.set, HeldReason)
	p.resolveRevisions()
	p.claimPods()
	p.unattended = p.newRevisionRollout(p.set, &p.marks, p.history, p.pods, p.isUpdated, now)

	mismatch := nodeMismatch(view, p.set)
	p.countStatus(mismatch == "")
	if mismatch == "" {
		p.unattended.awaitImages()
		p.keepOnePod()
	} else {
		p.leaveNode(mismatch, stored.Status.ObservedGeneration < stored.Generation)
	}
	p.trimHistory()
	event := cmp.Or(p.unattended.syncProgress(rolloutGoal{isAvailable: p.isAvailable}), p.event)
	if p.marks != record.Marks || !equality.Semantic.DeepEqual(p.set.Status, stored.Status) {
		p.add(Update, specs.Record{Object: p.set, Marks: p.marks}, event)
	}
	return p.Plan
}

func (p *daemonPass) resolveRevisions() {
	collisions := ptr.Deref(p.set.Status.CollisionCount, 0)
	p.history = p.syncRevisions(p.view, p.set, &collisions)
	if collisions > 0 {
		p.set.Status.CollisionCount = &collisions
	}
}

func (p *daemonPass) claimPods() {
	counts := func(obj specs.Object) bool {
		return obj.GetDeletionTimestamp() == nil || !specs.IsTerminal(obj.(*corev1.Pod))
	}
	p.pods = podsIn(p.claim(p.view, p.set, specs.Pods, counts))
	p.updated, p.old = activeByRevision(p.pods, p.isUpdated)
}

func (p *daemonPass) isUpdated(pod Pod) bool {
	return pod.Labels[daemonHashLabel] == revisionHash(p.history.newest().Name)
}

func (p *daemonPass) isAvailable(pod Pod) bool {
	return pod.ready() && pod.availableAt(p.set.Spec.MinReadySeconds) <= p.now.Elapsed
}

// keepOnePod takes one kind of step. What it does wakes the next pass.
func (p *daemonPass) keepOnePod() {
	before := len(p.Steps)
	p.deleteEndedPods()
	if specs.Surges(p.set) {
		p.keepOneOfEachRevision()
	} else {
		p.keepOldest()
	}
	mayUpdate := !specs.UpdatesOnDelete(p.set) && !p.unattended.blocked
	if !mayUpdate || len(p.Steps) > before || len(p.old) != 1 || len(p.updated) != 0 {
		return
	}
	if specs.Surges(p.set) {
		p.createPod()
	} else {
		p.deletePod(p.old[0], p.now)
	}
}

// keepOldest never lets two pods run together: even a terminating one holds up its successor.
func (p *daemonPass) keepOldest() {
	if len(p.pods) == 0 {
		p.createPod()
	}
	p.deleteAllButOldest(slices.DeleteFunc(slices.Clone(p.pods), func(pod Pod) bool { return !isActive(pod.Pod) }))
}

// keepOneOfEachRevision lets an old pod stay beside a new one for as long as it serves better.
func (p *daemonPass) keepOneOfEachRevision() {
	if len(p.old)+len(p.updated) == 0 {
		p.createPod()
	}
	p.deleteAllButOldest(p.old)
	p.deleteAllButOldest(p.updated)
	if len(p.old) > 0 && len(p.updated) > 0 && (!p.old[0].ready() || p.isAvailable(p.updated[0])) {
		p.deletePod(p.old[0], p.now)
	}
}

func (p *daemonPass) deleteAllButOldest(pods []Pod) {
	for _, pod := range pods[min(1, len(pods)):] {
		p.deletePod(pod, p.now)
	}
}

func (p *daemonPass) createPod() {
	if RoomFor(p.view, 1, p.maxPods) == 0 {
		p.recheckAt(p.now.Elapsed + nodeFullRetry)
		p.event = nodeFullEvent
		return
	}
	revision := p.unattended.revisionForNewPods()
	pod := newPod(p.set, specs.TemplateOf(revision))
	metav1.SetMetaDataLabel(&pod.ObjectMeta, daemonHashLabel, revisionHash(revision.Name))
	p.addNewPod(pod)
}

// deleteEndedPods spaces out the deletions of failed pods, whose successors may fail as quickly.
func (p *daemonPass) deleteEndedPods() {
	for _, pod := range p.pods {
		switch due := p.marks.PodFailed + p.marks.PodBackoff; {
		case pod.Status.Phase == corev1.PodSucceeded:
			succeeded := Event{Reason: "SucceededDaemonPod", Message: "Deleted succeeded pod: ", Named: true}
			p.deletePodWith(pod, succeeded, p.now)
		case pod.Status.Phase != corev1.PodFailed:
		case p.now.Elapsed < due:
			p.recheckAt(due)
		default:
			if p.now.Elapsed-p.marks.PodFailed > 2*maxFailureBackoff {
				p.marks.PodBackoff = 0
			}
			p.marks.PodFailed = p.now.Elapsed
			p.marks.PodBackoff = min(max(2*p.marks.PodBackoff, firstFailureBackoff), maxFailureBackoff)
			failed := Event{Warning: true, Reason: "FailedDaemonPod", Message: "Deleted failed pod: ", Named: true}
			p.deletePodWith(pod, failed, p.now)
		}
	}
}

// leaveNode is for a DaemonSet that does not select the node. It says why once for each spec.
func (p *daemonPass) leaveNode(mismatch string, isNewSpec bool) {
	for _, pod := range p.pods {
		p.deletePod(pod, p.now)
	}
	specs.RemoveCondition(p.set, string(ImagesPulled))
	if isNewSpec {
		p.event = Event{Reason: "NodeNotSelected", Message: "It runs no pod, because " + mismatch}
	}
}

// trimHistory differs from the other kinds' in that an old revision in use counts towards the limit.
func (p *daemonPass) trimHistory() {
	inUse := p.unattended.revisionsNeeded()
	limit := *p.set.Spec.RevisionHistoryLimit
	for _, record := range p.history[1:] {
		name := record.Object.GetName()
		hasIt := func(pod Pod) bool { return pod.Labels[daemonHashLabel] == revisionHash(name) }
		if slices.ContainsFunc(p.pods, hasIt) {
			inUse[name] = true
			limit--
		}
	}
	p.trimRevisions(p.history, inUse, limit)
}
