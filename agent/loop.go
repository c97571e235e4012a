package agent

import (
	"cmp"
	"context"
	"slices"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"

	"berth/agent/internal/claims"
	"berth/agent/pod"
	"berth/agent/traffic"
	"berth/rollout"
	"berth/specs"
	"berth/store"
)

const (
	// commitRetry is how soon the loop tries again when the store cannot be written.
	commitRetry = time.Second
	// resyncPeriod is how often every object gets a pass, and every subscriber hears of it, in
	// case a change was missed.
	resyncPeriod = 5 * time.Minute
	// maxPasses bounds one round, so that the API gets its turn whatever the rules do.
	maxPasses = 10_000
	// together is the wait that rollout.BatchesReadiness asks for.
	together = 100 * time.Millisecond
)

// loop turns changes into passes of the rules. All its fields belong to one goroutine.
type loop struct {
	Parts
	node   *node
	pods   *pod.Manager
	router *traffic.Router
	claims *claims.Controller

	// seen is the version up to which changes have woken whom they concern.
	// At 0, the start, everything is woken.
	seen       uint64
	queue      rollout.Queue
	rechecks   map[specs.Key]time.Duration
	held       []specs.Key // those whose pass was due while they were held
	resyncAt   time.Duration
	panics     map[specs.Key]string // see contain
	failing    bool
	pings      chan struct{}
	prefetches prefetches
	orphans    orphans
	// servicesChanged wakes keepServices, which has a goroutine of its own.
	servicesChanged chan struct{}
}

func newLoop(parts Parts, node *node, pods *pod.Manager, router *traffic.Router, claims *claims.Controller) *loop {
	return &loop{
		Parts: parts, node: node, pods: pods, router: router, claims: claims,
		rechecks: map[specs.Key]time.Duration{}, pings: make(chan struct{}),
		panics:          map[specs.Key]string{},
		orphans:         orphans{node, map[specs.Key]string{}},
		prefetches:      prefetches{jobs: map[specs.Key]prefetch{}},
		servicesChanged: make(chan struct{}, 1),
	}
}

func (l *loop) run(ctx context.Context) {
	defer l.prefetches.running.Wait()
	for ctx.Err() == nil {
		committed := l.round(ctx)
		select {
		case <-l.pings:
		default:
		}
		if !committed {
			select {
			case <-ctx.Done():
			case <-time.After(commitRetry):
			}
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
		case <-l.node.mail:
		case <-l.alarm():
		}
	}
}

func (l *loop) alarm() <-chan time.Time {
	next := l.resyncAt
	for _, at := range l.rechecks {
		next = min(next, at)
	}
	return time.After(next - l.Store.Now().Elapsed)
}

// round records the workers' reports and runs passes until the rules rest, all
// in one commit. Workers hear of the outcome after that commit, never before.
func (l *loop) round(ctx context.Context) (committed bool) {
	mail := l.node.collect()
	var changed []store.Change
	var version uint64
	err := l.Store.Update(func(tx *store.Tx) error {
		changed = l.catchUp(tx)
		for _, report := range mail.reports {
			l.contain(report.Key, func() { l.record(tx, report) })
		}
		for _, report := range mail.services {
			l.contain(report.Key, func() { recordService(tx, report) })
		}
		recordEvents(tx, append(mail.events, l.settle(tx)...))
		if slices.ContainsFunc(tx.Changes(), carriesDeletion) {
			tx.UseReserve()
		}
		changed, version = append(changed, tx.Changes()...), tx.Version()
		return nil
	})
	if err != nil {
		l.node.SetProblem(storeProblem, "Pods run on, but none can be added or replaced, and status stands still: "+err.Error())
		l.recordEventsAlone(mail.events)
		l.node.putBack(mail)
		l.seen, l.failing = 0, true
		return false
	}
	if l.failing {
		l.Log.Info("the store can be written again")
		l.node.SetProblem(storeProblem)
	}
	l.seen, l.failing = version, false
	l.announce(ctx, changed)
	for _, passed := range mail.waiting {
		close(passed)
	}
	return true
}

const storeProblem = "StoreNotWritable"

// recordEventsAlone keeps the events of a round whose commit has failed. By themselves they need no disk.
func (l *loop) recordEventsAlone(events []event) {
	now := l.Store.Now()
	for _, e := range events {
		obj := e.object(now)
		if _, repeated := l.Store.Get(specs.KeyOf(obj)); !repeated {
			logEvent(l.Log, obj)
		}
	}
	_ = l.Store.Update(func(tx *store.Tx) error { // the log has them, and the failure has been reported
		recordEvents(tx, events)
		return nil
	})
}

func carriesDeletion(change store.Change) bool {
	return !change.Key.Kind.Diagnostic && (change.After == nil || change.After.GetDeletionTimestamp() != nil)
}

// announce tells those who act of changes that have been committed.
func (l *loop) announce(ctx context.Context, changes []store.Change) {
	// Services come first: a pod that was applied with one must find its name and its variables.
	for _, change := range changes {
		if s, ok := change.After.(*corev1.Service); ok {
			l.contain(specs.KeyOf(s), func() { l.router.SetService(s) })
		} else if change.Key.Kind == specs.Services {
			l.router.RemoveService(change.Key)
		} else {
			continue
		}
		nudge(l.servicesChanged)
	}
	l.orphans.changed(changes)
	needed := map[string][]specs.Key{} // by namespace
	for _, change := range changes {
		if change.Key.Kind.Supports(specs.PullFirstAnnotation) {
			l.contain(change.Key, func() { l.syncPrefetch(ctx, change.Key) })
		}
		switch obj := cmp.Or(change.After, change.Before).(type) {
		case *corev1.Pod:
			l.contain(specs.KeyOf(obj), func() { l.pods.Sync(ctx, obj) })
		case *corev1.ConfigMap, *corev1.Secret:
			needed[obj.GetNamespace()] = append(needed[obj.GetNamespace()], specs.KeyOf(obj))
		case *corev1.PersistentVolumeClaim:
			needed[obj.Namespace] = append(needed[obj.Namespace], specs.KeyOf(obj))
			l.claims.Changed(ctx, change)
		case *corev1.PersistentVolume:
			l.claims.Changed(ctx, change)
		case *corev1.Event:
			if change.Before == nil {
				logEvent(l.Log, obj)
			}
		}
	}
	for namespace, keys := range needed {
		pods, _ := l.Store.List(specs.Pods, namespace)
		for _, record := range pods {
			if specs.Needs(record.Object.(*corev1.Pod), keys) {
				l.pods.Poke(record.Object.GetUID())
			}
		}
	}
}

// catchUp queues what others' commits and the passing of time have made due, and returns those commits' changes.
func (l *loop) catchUp(tx *store.Tx) []store.Change {
	changes, _, err := l.Store.Since(l.seen)
	l.wake(tx, changes)
	if err != nil || l.resyncAt <= tx.Now.Elapsed { // after an error there is no telling what changed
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
	l.contain(specs.Services.Key("", ""), func() { tellRouter(l.Store, l.router) })
	nudge(l.servicesChanged)
	rollout.Perform(tx, rollout.EnsureNamespace(tx, corev1.NamespaceDefault))
	for _, kind := range specs.Kinds() {
		if kind.Diagnostic {
			continue
		}
		for _, record := range tx.List(kind, "") {
			key := specs.KeyOf(record.Object)
			rollout.Perform(tx, rollout.EnsureNamespace(tx, key.Namespace)) // a store may be from before they had records
			l.queue.Add(key)
			changes = append(changes, store.Change{Key: key, After: record.Object})
		}
	}
	return changes
}

func (l *loop) wake(tx *store.Tx, changes []store.Change) {
	for _, change := range changes {
		var woken []specs.Key
		l.contain(change.Key, func() { woken = rollout.Woken(tx, change.Before, change.After) })
		for _, key := range woken {
			if soon := tx.Now.Elapsed + together; rollout.BatchesReadiness(key.Kind) && changesReadiness(change) {
				l.rechecks[key] = min(cmp.Or(l.rechecks[key], soon), soon)
			} else {
				l.queue.Add(key)
			}
		}
		if change.Key.Kind.HasPodTemplate() { // it may have been released
			l.queue.Add(l.held...)
			l.held = nil
		}
		if change.After == nil {
			delete(l.rechecks, change.Key)
			l.forgetPanic(change.Key)
		}
	}
}

func changesReadiness(change store.Change) bool {
	before, was := change.Before.(*corev1.Pod)
	after, is := change.After.(*corev1.Pod)
	return was && is && specs.IsReady(before) != specs.IsReady(after)
}

// record stores what a worker has found.
func (l *loop) record(tx *store.Tx, report pod.Report) {
	record, ok := tx.Get(report.Key)
	if !ok || record.Object.GetUID() != report.UID {
		return
	}
	updated := *record.Object.(*corev1.Pod)
	switch {
	case report.Gone:
		tx.Remove(report.Key)
	case !specs.IsTerminal(&updated): // an end is final
		updated.Spec.NodeName = cmp.Or(updated.Spec.NodeName, l.Host.Name)
		updated.Status, record.Ready = report.Status, report.ReadySince
		record.Object = &updated
		tx.Put(record)
	}
}

func (l *loop) settle(tx *store.Tx) (events []event) {
	woken := 0
	for passes := 0; ; passes++ {
		l.wake(tx, tx.Changes()[woken:])
		woken = len(tx.Changes())
		if passes == maxPasses {
			return events
		}
		key, ok := l.queue.Pop()
		if !ok {
			return events
		}
		if l.contain(key, func() { events = append(events, l.pass(tx, key)...) }) {
			l.forgetPanic(key)
		}
	}
}

// pass runs the rules for one object, and takes their steps.
func (l *loop) pass(tx *store.Tx, key specs.Key) (events []event) {
	subject, _ := tx.Get(key)
	if subject.Object != nil && rollout.IsHeld(tx, subject) && !slices.Contains(l.held, key) {
		l.held = append(l.held, key)
	}
	plan := rollout.Next(tx, key, l.MaxPods, tx.Now)
	delete(l.rechecks, key)
	if plan.Recheck != 0 {
		l.rechecks[key] = plan.Recheck
	}
	for _, step := range plan.Steps {
		step = l.attachLog(tx, step)
		rollout.Perform(tx, []rollout.Step{step})
		if entry := l.Log.Check(zap.DebugLevel, "step"); entry != nil {
			entry.Write(zap.Stringer("pass", key), zap.Stringer("verb", step.Verb), zap.Stringer("object", specs.KeyOf(step.Record.Object)))
		}
		if step.Event.Reason != "" {
			events = append(events, eventOfStep(subject.Object, step))
		}
	}
	return events
}
