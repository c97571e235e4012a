package specs_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"berth/specs"
)

// daemonSetWith takes further members of its metadata, its spec and its pod's spec.
func daemonSetWith(metadata, spec, podSpec string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: x, %s},
  spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}},
  spec: {containers: [{name: c, image: i, readinessProbe: {tcpSocket: {port: 1}}}], %s}}, %s}}`, metadata, podSpec, spec)
}

func wantFindings(t *testing.T, cases map[string]string) {
	t.Helper()
	for text, want := range cases {
		r := read(text)
		wantText(t, text, strings.Join(append(lines(r.Problems), lines(r.Warnings)...), "\n"), want)
	}
}

func TestDaemonSetValidation(t *testing.T) {
	spec := func(members string) string { return daemonSetWith("", members, "") }
	podSpec := func(members string) string { return daemonSetWith("", "", members) }
	rolling := func(members string) string { return spec("updateStrategy: {rollingUpdate: {" + members + "}}") }
	const required = "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [%s]}}}"
	term := func(members string) string { return podSpec(fmt.Sprintf(required, members)) }
	label := func(members string) string { return term("{matchExpressions: [{key: a, " + members + "}]}") }
	wantFindings(t, map[string]string{
		rolling("maxSurge: 100%, maxUnavailable: 0%"):                           "",
		rolling("maxSurge: 1"):                                                  "maxSurge: Invalid value: 1: must be 0 unless",
		rolling("maxUnavailable: 0"):                                            "no pod could ever be replaced",
		rolling("maxSurge: 101%, maxUnavailable: 0"):                            "must be 100% or less",
		spec("updateStrategy: {type: OnDelete, rollingUpdate: {maxSurge: -1}}"): "",
		spec("updateStrategy: {type: Recreate}"):                                "type: Unsupported value",
		spec("revisionHistoryLimit: -1"):                                        "must be 0 or more",
		spec("replicas: 2"):                                                     "spec.replicas",
		podSpec("restartPolicy: Never"):                                         "restartPolicy: Unsupported value",
		podSpec("activeDeadlineSeconds: 5"):                                     "spec.activeDeadlineSeconds: ",
		podSpec("nodeName: A_B"):                                                "nodeName: Invalid value",
		podSpec(`nodeSelector: {a: "b c"}`):                                     "nodeSelector: Invalid value",
		podSpec("nodeName: n1, nodeSelector: {a: b}"):                           "",
		podSpec("affinity: {podAntiAffinity: {}}, nodeSelector: {a: b}"):        "",
		term(""):                                  "must have at least one term",
		term("{matchFields: [{key: a}]}"):         "matchFields[0].key: Unsupported value",
		label("operator: Gt, values: [b]"):        "",
		label("operator: Gt"):                     "must be a single value",
		label("operator: Is, values: [b]"):        "operator: Unsupported value",
		label("operator: Exists, values: [b]"):    "values: may not be specified",
		label(`operator: NotIn, values: ["b c"]`): "values[0]: Invalid value",
		strings.Replace(spec(""), "name: x", "name: "+strings.Repeat("x", 243), 1): "at most 242 characters",
	})
}

func TestTheProgressDeadlineAnnotation(t *testing.T) {
	const rollsBack = `annotations: {berth/auto-rollback: "true"}`
	deadline := func(value string) string {
		return fmt.Sprintf("annotations: {berth/progress-deadline-seconds: %q}", value)
	}
	as := func(kind string) string {
		return strings.Replace(daemonSetWith(deadline("5"), "", ""), "DaemonSet", kind, 1)
	}
	cases := map[string]string{
		daemonSetWith(deadline("31"), "minReadySeconds: 30", ""):         "",
		daemonSetWith(deadline("30"), "minReadySeconds: 30", ""):         "must be more than minReadySeconds",
		daemonSetWith(rollsBack, "", ""):                                 "",
		daemonSetWith(rollsBack, "minReadySeconds: 600", ""):             "every release would be rolled back",
		daemonSetWith(rollsBack, "updateStrategy: {type: OnDelete}", ""): "no effect with the update strategy OnDelete",
		as("Deployment"): "no effect: spec.progressDeadlineSeconds applies",
		as("ReplicaSet"): "no effect: it is for DaemonSets, Deployments",
	}
	for _, value := range []string{"", "0", "-1", "+5", "10m", "1.5", "2147483648"} {
		cases[daemonSetWith(deadline(value), "", "")] = "must be a whole number of seconds from 1 to 2147483647"
	}
	wantFindings(t, cases)
}

func TestADaemonSetsColumns(t *testing.T) {
	ds := readOne(t, daemonSetWith("", "", "nodeSelector: {k: v}")).Object
	row := strings.Join(specs.Row(ds, time.Now()), " ")
	wantText(t, "the row", row, "x 0 0 0 0 0 k=v <unknown> c i a=b")
}
