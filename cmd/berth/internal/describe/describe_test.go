package describe

import (
	"strings"
	"testing"

	"berth/cmd/berth/internal/clitest"
	"berth/cmd/berth/internal/human"
	"berth/specs"
)

// The ReplicaSet stands in for a kind that has no describer of its own.
func TestTheGenericDescriberShowsAWorkload(t *testing.T) {
	set := clitest.Object(t, specs.ReplicaSets, `{metadata: {name: web}, spec: {replicas: 2, selector: {matchLabels: {app: web}},
		template: {metadata: {labels: {app: web}}, spec: {containers: [{name: app, image: "app:v1"}]}}},
		status: {replicas: 1, conditions: [{type: ReplicaFailure, status: "True", reason: FailedCreate, message: full}]}}`)
	pods := []specs.Object{clitest.Object(t, specs.Pods, `status: {phase: Running}`)}
	var out strings.Builder
	aligned(&out, func(w writer) {
		w.metadata(set)
		w.generic(set, pods)
	})
	clitest.Equal(t, human.OneLine(out.String()), human.OneLine(`
		Name: web
		Labels: <none>
		Annotations: <none>
		Selector: app=web
		Desired: 2
		Current: 1
		Ready: 0
		Pods Status: 1 Running / 0 Waiting / 0 Succeeded / 0 Failed
		Pod Template:
		  Labels: app=web
		  Containers:
		    app:
		      Image: app:v1
		      Ports: <none>
		      Environment: <none>
		      Mounts: <none>
		  Volumes: <none>
		Conditions:
		  Type Status Reason Message
		  ---- ------ ------ -------
		  ReplicaFailure True FailedCreate full`))
}

func TestTheGenericDescriberNamesOwnedWorkloads(t *testing.T) {
	var out strings.Builder
	aligned(&out, func(w writer) {
		w.generic(clitest.Object(t, specs.Deployments, clitest.Web), []specs.Object{clitest.Object(t, specs.ReplicaSets, `metadata: {name: web-1}`)})
	})
	head, _, _ := strings.Cut(human.OneLine(out.String()), " Pod Template:")
	clitest.Equal(t, head, "Ready: 0/2 Up-to-date: 0 Available: 0 ReplicaSets: web-1")
}

func TestASecretIsDescribedWithoutItsValues(t *testing.T) {
	clitest.OnNode(t, func(t *testing.T, node clitest.Node) {
		secret := node.Apply(`{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {password: hunter2}}`)
		var out strings.Builder
		clitest.Must(t, Object(t.Context(), node.Client, &out, secret))
		_, tail, _ := strings.Cut(human.OneLine(out.String()), "Labels: ")
		clitest.Equal(t, tail, "<none> Annotations: <none> Type: Opaque Data ==== password: 7 bytes Events: <none>")
	})
}

func TestDescriptionsShowWhatTheColumnsDoNot(t *testing.T) {
	for _, c := range []struct {
		kind           *specs.Kind
		manifest, want string
	}{
		{specs.LimitRanges, `spec: {limits: [{type: Pod, min: {cpu: 10m}, max: {cpu: 2, memory: 1Gi}}]}`, "Pod cpu 10m 2 - - - Pod memory - 1Gi - - -"},
		{specs.ResourceQuotas, `spec: {hard: {pods: 4, limits.cpu: 2}}`, "limits.cpu 2 pods 4"},
		{specs.ResourceQuotas, `spec: {scopes: [BestEffort]}`, "Scopes: BestEffort"},
		{specs.Volumes, `spec: {hostPath: {path: /srv/db}}`, "Path: /srv/db"},
		{specs.Pods, `spec: {volumes: [{name: scratch, ephemeral: {}}]}`, "scratch: Ephemeral"},
	} {
		var out strings.Builder
		aligned(&out, func(w writer) { w.body(clitest.Object(t, c.kind, c.manifest), related{}) })
		if !strings.Contains(human.OneLine(out.String()), c.want) {
			t.Errorf("%q is not in:\n%s", c.want, &out)
		}
	}
}
