package agent

import (
	"cmp"
	"context"
	"slices"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"

	"berth/agent/internal/admission"
	"berth/agent/internal/changefeed"
	"berth/agent/internal/events"
	"berth/agent/internal/failurelog"
	"berth/agent/internal/node"
	"berth/agent/internal/panics"
	"berth/agent/internal/podsync"
	"berth/agent/internal/services"
	"berth/internal/sleep"
	"berth/rollout"
	"berth/specs"
	"berth/store"
)

const (
	// commitRetry is how soon the loop tries again when the store cannot be written.
	commitRetry = time.Second
	// panicRetry is how soon an object gets another pass after a panic.
	panicRetry = time.Minute
	// resyncPeriod is how often every object gets a pass and is published, in case a change was missed.
	resyncPeriod = 5 * time.Minute
	// maxPasses bounds one round, so that the API gets its turn whatever the controllers do.
	maxPasses = 10_000
	// readinessDelay is the wait that rollout.BatchesReadiness asks for.
	readinessDelay = 100 * time.Millisecond

	storeProblem = "StoreNotWritable"
)

// loop turns changes into passes of the controllers. All its fields belong to one goroutine.
type loop struct {
	Parts
	node     *node.Node
	admitter admission.Admitter
	feed     *changefeed.Feed
	panics   *panics.Tracker
	logTails *failurelog.Tails
	pings    chan struct{}

	// seen is the version up to which changes have been queued and published. At 0, every object is.
	seen     uint64
	queue    rollout.Queue
	rechecks map[specs.Key]time.Duration
	refused  admission.Backoff
	held     []specs.Key // the objects whose pass was due while they were held
	resyncAt time.Duration
	failing  bool // the last commit failed
}

func newLoop(parts Parts, n *node.Node, subscribers ...changefeed.Subscriber) *loop {
	l := &loop{
		Parts:    parts,
		node:     n,
		panics:   panics.NewTracker(parts.Log, n.SetProblem),
		logTails: failurelog.New(parts.Logs),
		pings:    make(chan struct{}),
		rechecks: map[specs.Key]time.Duration{},
		refused:  admission.Backoff{},
		admitter: parts.admitter(),
	}
	l.feed = changefeed.New(parts.Store, l.guard, subscribers...)
	return l
}

func (l *loop) run(ctx context.Context) {
	for ctx.Err() == nil {
		committed := l.round(ctx)
		select {
		case <-l.pings:
		default:
		}
		if !committed {
			sleep.For(ctx, commitRetry)
			continue
		}
		changes, more, err := l.Store.Since(l.seen)
		if err != nil || len(changes) > 0 || !l.queue.Empty() {
			continue
		}
		select {
		case <-ctx.Done():
		case <-more:
		case <-l.pings:
		case <-l.node.Queued():
		case <-time.After(l.nextDue() - l.Store.Now().Elapsed):
		}
	}
}

// nextDue returns the elapsed time of the next recheck or resync.
func (l *loop) nextDue() time.Duration {
	next := l.resyncAt
	for _, at := range l.rechecks {
		next = min(next, at)
	}
	return next
}

// round records the workers' reports and runs passes until none is due, all in one commit.
// Subscribers get the changes after that commit, never before.
func (l *loop) round(ctx context.Context) (committed bool) {
	reports := l.node.Take()
	var changes []store.Change
	var version uint64
	err := l.Store.Update(func(tx *store.Tx) error {
		changes = l.catchUp(tx)
		for _, report := range reports.Pods {
			l.guard(report.Key, func() { podsync.RecordStatus(tx, report, l.Host.Name) })
		}
		for _, report := range reports.Services {
			l.guard(report.Key, func() { services.RecordStatus(tx, report) })
		}
		rollout.Perform(tx, rollout.EnsureClasses(tx))
		passEvents := l.runPasses(tx)
		if l.Traffic.Zone != "" { // after the passes, which may have removed its namespace
			passed := len(tx.Changes())
			services.EnsureNodeDNS(tx, l.ServiceRange)
			l.enqueue(tx, tx.Changes()[passed:]) // a new namespace needs a pass
		}
		events.Record(tx, slices.Concat(reports.Events, passEvents)...)
		if slices.ContainsFunc(tx.Changes(), isDeletion) || slices.ContainsFunc(tx.Changes(), isEviction) {
			tx.UseReserve()
		}
		changes = append(changes, tx.Changes()...)
		version = tx.Version()
		return nil
	})
	if err != nil {
		const effect = "Pods run on, but none can be added or replaced, and status stands still: "
		l.node.SetProblem(storeProblem, effect+err.Error())
		events.RecordAlone(l.Store, l.Log, reports.Events)
		l.node.Requeue(reports)
		l.seen = 0
		l.failing = true
		return false
	}
	if l.failing {
		l.Log.Info("the store can be written again")
		l.node.SetProblem(storeProblem)
	}
	l.seen = version
	l.failing = false
	l.feed.Publish(ctx, changes)
	reports.Done()
	l.queue.Add(l.logTails.Read(l.guard)...)
	return true
}

func isDeletion(change store.Change) bool {
	return !change.IsDiagnostic() && (change.After == nil || change.After.GetDeletionTimestamp() != nil)
}

// isEviction reports whether a change ends an evicted pod, whose files are deleted only after that commit.
func isEviction(change store.Change) bool {
	p, isPod := change.After.(*corev1.Pod)
	return isPod && p.Status.Reason == specs.ReasonEvicted
}

// catchUp queues the passes that others' commits and the passing of time have made due. It returns the changes that
// the subscribers have not seen.
func (l *loop) catchUp(tx *store.Tx) []store.Change {
	changes, _, err := l.Store.Since(l.seen)
	expired := err != nil
	if expired {
		changes = l.feed.MissedRemovals(tx)
	}
	l.enqueue(tx, changes)
	if expired || l.resyncAt <= tx.Now.Elapsed {
		changes = append(changes, l.resync(tx)...)
	}
	for key, at := range l.rechecks {
		if at <= tx.Now.Elapsed {
			l.queue.Add(key)
		}
	}
	return changes
}

// resync queues every object, and returns a change for each.
func (l *loop) resync(tx *store.Tx) (changes []store.Change) {
	l.resyncAt = tx.Now.Elapsed + resyncPeriod
	rollout.Perform(tx, rollout.EnsureNamespace(tx, corev1.NamespaceDefault))
	for _, kind := range specs.Kinds() {
		if kind.Diagnostic {
			continue
		}
		for _, record := range tx.List(kind, "") {
			if specs.IsDiagnostic(record.Object) {
				continue
			}
			key := specs.KeyOf(record.Object)
			rollout.Perform(tx, rollout.EnsureNamespace(tx, key.Namespace)) // an old store may have no namespaces
			l.queue.Add(key)
			changes = append(changes, store.Change{Key: key, After: record.Object})
		}
	}
	return changes
}

// enqueue queues the objects that some changes concern.
func (l *loop) enqueue(tx *store.Tx, changes []store.Change) {
	for _, change := range changes {
		var woken []specs.Key
		l.guard(change.Key, func() { woken = rollout.Woken(tx, change.Before, change.After) })
		for _, key := range woken {
			if rollout.BatchesReadiness(key.Kind) && changesReadiness(change) {
				l.recheckBy(key, tx.Now.Elapsed+readinessDelay)
			} else {
				l.queue.Add(key)
			}
		}
		if change.Key.Kind.HasPodTemplate() { // its hold may have been released
			l.queue.Add(l.held...)
			l.held = nil
		}
		if change.After == nil {
			delete(l.rechecks, change.Key)
			delete(l.refused, change.Key)
			l.panics.Forget(change.Key)
		}
	}
}

// recheckBy makes sure that an object gets a pass at the given elapsed time, or earlier.
func (l *loop) recheckBy(key specs.Key, at time.Duration) {
	l.rechecks[key] = min(cmp.Or(l.rechecks[key], at), at)
}

func changesReadiness(change store.Change) bool {
	before, wasPod := change.Before.(*corev1.Pod)
	after, isPod := change.After.(*corev1.Pod)
	return wasPod && isPod && specs.IsReady(before) != specs.IsReady(after)
}

// runPasses runs passes until the queue is empty, and returns their events.
func (l *loop) runPasses(tx *store.Tx) (recorded []events.Event) {
	enqueued := 0
	for passes := 0; ; passes++ {
		l.enqueue(tx, tx.Changes()[enqueued:])
		enqueued = len(tx.Changes())
		if passes == maxPasses {
			return recorded
		}
		key, ok := l.queue.Pop()
		if !ok {
			return recorded
		}
		l.guard(key, func() {
			recorded = append(recorded, l.pass(tx, key)...)
			l.panics.Forget(key)
		})
	}
}

// pass runs the controller of one object, and performs the planned steps that are admitted.
func (l *loop) pass(tx *store.Tx, key specs.Key) (recorded []events.Event) {
	subject, _ := tx.Get(key)
	if subject.Object != nil && rollout.IsHeld(tx, subject) && !slices.Contains(l.held, key) {
		l.held = append(l.held, key)
	}
	plan := rollout.Next(rollout.OnNode(tx, l.admitter.Node), key, l.MaxPods, tx.Now)
	delete(l.rechecks, key)
	if plan.Recheck != 0 {
		l.rechecks[key] = plan.Recheck
	}
	if !l.logTails.Attach(tx, key, plan.Steps) {
		return nil // the next round has the log
	}
	performed, refusal := l.admitter.Perform(tx, subject.Object, plan.Steps)
	for _, step := range performed {
		if entry := l.Log.Check(zap.DebugLevel, "step"); entry != nil {
			object := specs.KeyOf(step.Record.Object)
			entry.Write(zap.Stringer("pass", key), zap.Stringer("verb", step.Verb), zap.Stringer("object", object))
		}
		if step.Event.Reason != "" {
			recorded = append(recorded, events.OfStep(subject.Object, step))
		}
	}
	if refusal == nil {
		delete(l.refused, key)
		return recorded
	}
	retryAt, report := l.refused.Refused(key, tx.Now.Elapsed)
	l.recheckBy(key, retryAt)
	if report {
		recorded = append(recorded, events.Warning(subject.Object, refusal.Reason, refusal.Message))
	}
	return recorded
}

// guard does some work for one object. A panic holds up only that object, which is reported until one of its
// passes succeeds.
func (l *loop) guard(key specs.Key, work func()) {
	ok := l.panics.Run(key, work)
	if !ok {
		l.rechecks[key] = l.Store.Now().Elapsed + panicRetry
	}
}
