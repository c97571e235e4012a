package rollout

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"berth/specs"
)

func deploymentController() controller {
	return controller{
		kind:        specs.Deployments,
		pass:        nextForDeployment,
		owns:        specs.ReplicaSets,
		watchesPod:  mayUnblockRecreate,
		runsLast:    true,
		progress:    deploymentProgress,
		checkUpdate: checkRestore,
		showHold:    showHeldCondition,
		rollouts: rollouts{
			history:         specs.ReplicaSets,
			releaseOf:       deploymentReleaseOf,
			isUpdated:       hasCurrentHash,
			describeUpdate:  describeDeploymentUpdate,
			restartDeadline: restartDeploymentDeadline,
		},
	}
}

// deploymentPass is one pass of a Deployment. A Deployment never touches pods:
// it keeps a ReplicaSet for each template and changes their sizes.
type deploymentPass struct {
	Plan
	view View
	now  specs.Now

	d     *appsv1.Deployment // a copy, which the pass edits
	marks specs.Marks
	found appsv1.DeploymentStatus // the status that was stored

	sets   []*set // oldest first
	newSet *set   // the one with the Deployment's template, or nil

	// The Deployment's limits, as numbers of pods.
	replicas, surge, unavailable int64
}

// set is a ReplicaSet that a pass may edit.
type set struct {
	*appsv1.ReplicaSet
	marks  specs.Marks
	found  *appsv1.ReplicaSet // as it was stored; nil if the pass created it
	remove bool
}

func (s *set) size() int64 { return int64(*s.Spec.Replicas) }

func (s *set) available() int64 { return int64(s.Status.AvailableReplicas) }

func nextForDeployment(view View, record specs.Record, _ int, now specs.Now) Plan {
	stored := record.Object.(*appsv1.Deployment)
	p := &deploymentPass{view: view, now: now, d: stored.DeepCopy(), marks: record.Marks, found: stored.Status}
	p.resolveLimits()
	if p.d.DeletionTimestamp == nil && p.rebuildSets() {
		return p.Plan
	}
	p.removeCondition(HeldReason)
	p.unattended().forgetRollback()
	p.unattended().syncRestore()
	p.claimSets()
	event := p.sync()
	p.writeSets()
	statusChanged := !equality.Semantic.DeepEqual(p.d.Status, stored.Status)
	if statusChanged || p.marks != record.Marks || !maps.Equal(p.d.Annotations, stored.Annotations) {
		p.add(Update, specs.Record{Object: p.d, Marks: p.marks}, event)
	}
	return p.Plan
}

// sync scales or rolls the Deployment, whichever applies. It returns a warning event for a failure.
func (p *deploymentPass) sync() Event {
	if p.d.DeletionTimestamp != nil {
		p.refreshNewSet()
		p.countStatus()
		return Event{}
	}
	p.markPause()
	p.refreshNewSet()
	if p.d.Spec.Paused || p.isScalingEvent() {
		p.scale()
		if p.d.Spec.Paused {
			p.trimHistory()
		}
		p.countStatus()
		return Event{}
	}
	strategy := p.rollingUpdate
	if p.d.Spec.Strategy.Type == appsv1.RecreateDeploymentStrategyType {
		strategy = p.recreate
	}
	waiting, err := p.awaitImages()
	if !waiting {
		waiting, err = p.awaitSnapshotCheck()
	}
	if !waiting {
		err = strategy()
	}
	if err != nil {
		p.setProgress(progressCreateError, err.Error())
		return Event{Warning: true, Reason: progressCreateError.reason, Message: err.Error()}
	}
	p.countStatus()
	p.recordCompletion()
	if timedOut := p.syncProgress(); timedOut.Reason != "" {
		return p.rollBack(timedOut)
	}
	return Event{}
}

// resolveLimits turns percentages into pods. With 3 replicas at 25%, the surge
// rounds up to 1 and the unavailable pods round down to 0.
func (p *deploymentPass) resolveLimits() {
	p.replicas = int64(*p.d.Spec.Replicas)
	if p.d.Spec.Strategy.Type == appsv1.RecreateDeploymentStrategyType {
		return
	}
	rolling := p.d.Spec.Strategy.RollingUpdate
	p.surge = scaledValue(*rolling.MaxSurge, p.replicas, math.Ceil)
	p.unavailable = scaledValue(*rolling.MaxUnavailable, p.replicas, math.Floor)
	if p.surge == 0 && p.unavailable == 0 { // rounding must not make the rollout impossible
		p.unavailable = 1
	}
	p.unavailable = min(p.unavailable, p.replicas)
}

func (p *deploymentPass) claimSets() {
	for _, record := range p.claim(p.view, p.d, specs.ReplicaSets, anyObject) {
		found := record.Object.(*appsv1.ReplicaSet)
		edited := *found
		edited.Annotations = cloneForEdit(found.Annotations)
		s := &set{ReplicaSet: &edited, marks: record.Marks, found: found}
		p.sets = append(p.sets, s)
		if p.newSet == nil && SameTemplate(found.Spec.Template, p.d.Spec.Template) {
			p.newSet = s
		}
	}
}

func (p *deploymentPass) oldSets() []*set {
	return slices.DeleteFunc(slices.Clone(p.sets), func(s *set) bool { return s == p.newSet })
}

// activeSets returns the sets whose size is not 0.
func activeSets(sets []*set) []*set {
	return slices.DeleteFunc(slices.Clone(sets), func(s *set) bool { return s.size() == 0 })
}

func sum(sets []*set, of func(*set) int64) (total int64) {
	for _, s := range sets {
		total += of(s)
	}
	return total
}

// total is the number of pods that all the sets want together.
func (p *deploymentPass) total() int64 { return sum(p.sets, (*set).size) }

// resize calls setReplicas if the size changes. Otherwise it leaves the set alone, annotations included.
func (p *deploymentPass) resize(s *set, size int64) (changed bool) {
	if size == s.size() {
		return false
	}
	p.setReplicas(s, size)
	return true
}

// setReplicas sizes a set, and records the Deployment's limits in its annotations for proportional scaling.
func (p *deploymentPass) setReplicas(s *set, size int64) {
	s.Spec.Replicas = new(int32(min(size, math.MaxInt32)))
	s.Annotations[desiredReplicasAnnotation] = strconv.FormatInt(p.replicas, 10)
	s.Annotations[maxReplicasAnnotation] = strconv.FormatInt(p.replicas+p.surge, 10)
}

// writeSets turns the edits of the pass into steps.
func (p *deploymentPass) writeSets() {
	for _, s := range p.sets {
		record := specs.Record{Object: s.ReplicaSet, Marks: s.marks}
		switch {
		case s.found == nil:
			p.add(Create, record, scaled(s, 0))
		case s.remove:
			p.add(Remove, record, Event{})
		case *s.Spec.Replicas != *s.found.Spec.Replicas || s.Spec.MinReadySeconds != s.found.Spec.MinReadySeconds:
			s.Generation++
			p.add(Update, record, scaled(s, int64(*s.found.Spec.Replicas)))
		case !maps.Equal(s.Annotations, s.found.Annotations):
			p.add(Update, record, Event{})
		}
	}
}

func scaled(s *set, from int64) Event {
	direction := "up"
	switch {
	case s.size() == from:
		return Event{}
	case s.size() < from:
		direction = "down"
	}
	message := fmt.Sprintf("Scaled %s replica set %s from %d to %d", direction, s.Name, from, s.size())
	return Event{Reason: "ScalingReplicaSet", Message: message}
}
