package agent_test

import (
	"time"

	appsv1 "k8s.io/api/apps/v1"

	"berth/agent/agenttest"
	"berth/specs"
	"berth/specs/kruise"
)

type cloneOutcome struct {
	Status kruise.Status
	Pods   map[string]map[string]int
}

func replayCloneSet(h *host, rec recording) {
	r := replay{h, key(specs.CloneSets, "web")}
	do := func(s step) {
		r.doAtOnce(s)
		h.pass(time.Second)
	}
	replaySteps(h, rec, do, r.observeClones)
}

// doAtOnce changes the pods of a step together, as they did in the recording: a new agent tries
// every probe at its start.
func (r replay) doAtOnce(s step) {
	from, changesReadiness := map[string]string{"ready": "notReady", "unready": "ready"}[s.Op]
	if !changesReadiness {
		r.do(s)
		return
	}
	for _, p := range r.choose(s, from) {
		r.touch(p, func(c *agenttest.Container) { c.Ready = s.Op == "ready" })
	}
	r.restart()
}

func (r replay) observeClones() cloneOutcome {
	got := cloneOutcome{r.cloneSet().Status, map[string]map[string]int{}}
	s := &got.Status
	s.ObservedGeneration, s.CollisionCount, s.LabelSelector = 0, nil, ""
	for _, name := range []*string{&s.CurrentRevision, &s.UpdateRevision} {
		*name = versionOf(specs.TemplateOf(r.get(specs.ControllerRevisions, *name).(*appsv1.ControllerRevision)).Spec)
	}
	for _, p := range r.pods() {
		version := versionOf(p.Spec)
		if got.Pods[version] == nil {
			got.Pods[version] = map[string]int{"ready": 0, "notReady": 0}
		}
		got.Pods[version][classOf(p)]++
	}
	return got
}
