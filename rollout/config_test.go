package rollout_test

import (
	"testing"

	"berth/specs"
)

func template(container string) string {
	return "spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: a, image: a, " + container + "}]}}}"
}

func TestRollingOnAConfigChange(t *testing.T) {
	const (
		web  = "web, annotations: {berth/roll-on-config-change: 'true'}"
		uses = "envFrom: [{configMapRef: {name: c}}, {secretRef: {name: s}}, {configMapRef: {name: extra, optional: true}}]"
	)
	for workload, revisions := range map[*specs.Kind]*specs.Kind{specs.Deployments: specs.ReplicaSets, specs.CloneSets: specs.ControllerRevisions} {
		w := newWorld(t)
		config, secret := w.put(specs.ConfigMaps, "c", "data: {k: a}"), w.put(specs.Secrets, "s", "stringData: {k: a}")
		w.put(workload, web, template(uses))
		after := func(what string, want int) {
			t.Helper()
			w.finish()
			equal(w, workload.Kind+": revisions after "+what, w.Count(revisions), want)
		}
		w.put(workload, web, template(uses))
		w.put(specs.ConfigMaps, "c, labels: {a: b}", "data: {k: a}")
		w.put(specs.ConfigMaps, "unused", "data: {k: b}")
		w.put(specs.ConfigMaps, "c, namespace: other", "data: {k: b}")
		after("what changes none of its data", 1)

		w.drop(config)
		w.drop(secret)
		w.put(workload, web, template(uses))
		w.put(specs.ConfigMaps, "c", "data: {k: a}")
		w.put(specs.Secrets, "s", "stringData: {k: a}")
		after("both are deleted and created again", 1)

		w.put(specs.ConfigMaps, "c", "data: {k: b}")
		after("a new value", 2)
		w.put(specs.Secrets, "s", "stringData: {k: b}")
		after("a new secret", 3)
		w.put(specs.ConfigMaps, "extra", "data: {k: b}")
		after("an optional one arrives", 4)

		w.put(workload, "web", template(uses))
		w.put(specs.ConfigMaps, "c", "data: {k: c}")
		after("the annotation is removed", 4)
	}
}
