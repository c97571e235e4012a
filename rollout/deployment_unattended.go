package rollout

import (
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"

	"berth/specs"
)

// How a Deployment, whose revisions are ReplicaSets, takes part in the rules for unattended nodes.

func (p *deploymentPass) unattended() unattended { return unattended{p.d, &p.marks, p.now} }

// gainedPods reports whether more pods are ready or available than before. In Kubernetes that is true each time a
// crashing pod comes up again, which happens more often than the default deadline. So with automatic rollback, only a
// new peak for the revision counts.
func (p *deploymentPass) gainedPods() bool {
	is, was := p.d.Status, p.found
	if !specs.RollsBack(p.d) || p.newSet == nil {
		return is.ReadyReplicas > was.ReadyReplicas || is.AvailableReplicas > was.AvailableReplicas
	}
	if p.marks.PeakOf != Revision(p.newSet) {
		p.marks.Peak = 0
		p.marks.PeakOf = Revision(p.newSet)
	}
	peak := p.marks.Peak
	p.marks.Peak = max(peak, p.newSet.Status.ReadyReplicas+p.newSet.Status.AvailableReplicas)
	return p.marks.Peak > peak
}

// recordCompletion remembers the revision to roll back to. A revision with no replicas has not been tested.
func (p *deploymentPass) recordCompletion() {
	switch {
	case p.newSet == nil || p.replicas == 0:
	case p.isComplete(p.d.Status):
		p.marks.Completed = p.newSet.Name
	case specs.RollsBack(p.d) && p.marks.Completed != p.newSet.Name && p.progressIs(progressComplete):
		// Kubernetes starts no deadline when Recreate returns to a set that exists.
		p.recordProgress(p.newSet.Name)
	}
}

func (p *deploymentPass) recordProgress(set string) {
	p.setProgress(progressUpdated, fmt.Sprintf("ReplicaSet %q is progressing.", set))
}

func (p *deploymentPass) rollBack(timedOut Event) Event {
	i := slices.IndexFunc(p.oldSets(), func(s *set) bool { return s.Name == p.marks.Completed })
	if i < 0 {
		return timedOut
	}
	good := p.oldSets()[i]
	var failing []Pod
	if p.newSet != nil {
		failing = podsIn(p.view.Owned(p.newSet.UID))
	}
	return p.unattended().rollBack(Release{Revision: Revision(good), Template: good.Spec.Template}, failing, timedOut)
}

// awaitImages reports whether the old pods must stay because the new images are not known to be on disk.
func (p *deploymentPass) awaitImages() (waiting bool, err error) {
	if !p.unattended().pullsFirst(len(activeSets(p.oldSets())) > 0) {
		return false, nil
	}
	if p.newSet == nil {
		if err := p.createNewSet(0); err != nil {
			return true, err
		}
	}
	if p.unattended().requestPull(p.newSet.Name) {
		p.recordProgress(p.newSet.Name)
	}
	return awaitsImages(p.d), nil
}

// awaitSnapshotCheck reports whether the old pods must stay because it is not known that their claims can be copied.
func (p *deploymentPass) awaitSnapshotCheck() (waiting bool, err error) {
	if !specs.RollsBackData(p.d) || len(activeSets(p.oldSets())) == 0 {
		return p.unattended().awaitSnapshotCheck("", false), nil
	}
	if p.newSet == nil {
		if err := p.createNewSet(0); err != nil {
			return true, err
		}
	}
	if p.marks.Checking != p.newSet.Name && p.marks.Restore.From == "" {
		p.recordProgress(p.newSet.Name)
	}
	return p.unattended().awaitSnapshotCheck(p.newSet.Name, true), nil
}

func restartDeploymentDeadline(u unattended) {
	p := &deploymentPass{now: u.now, d: u.workload.(*appsv1.Deployment), marks: *u.marks}
	p.recordProgress(p.marks.Pulling)
	*u.marks = p.marks
}
