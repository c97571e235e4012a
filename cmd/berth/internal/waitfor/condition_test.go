package waitfor

import (
	"fmt"
	"strings"
	"testing"

	"berth/cmd/berth/internal/clitest"
	"berth/specs"
)

func TestConditions(t *testing.T) {
	obj := clitest.Object(t, specs.Pods, `{metadata: {generation: 2, labels: {a.b: c}}, status: {observedGeneration: 1,
  phase: Running, conditions: [{type: Ready, status: "True", observedGeneration: 2}, {type: Old, status: "True"},
    {type: Gate, status: "False", observedGeneration: 2}]}}`)
	for _, c := range [][2]string{
		{"condition=ready", "true"},
		{"condition=Ready=false", "false"},
		{"condition=Gate", "false"},
		{"condition=Gate=FALSE", "true"},
		{"condition=Old", "false"},
		{"condition=Missing=False", "false"},
		{"jsonpath={.status.phase}=Running", "true"},
		{"jsonpath=status.phase='Running'", "true"},
		{"jsonpath={.status.phase}=running", "false"},
		{"jsonpath={.metadata.generation}=2", "true"},
		{`jsonpath={.metadata.labels.a\.b}=c`, "true"},
		{`jsonpath={.status.conditions[?(@.type=="Gate")].status}=False`, "true"},
		{"jsonpath={.status.conditions}", "true"},
		{"jsonpath={.status.podIP}", "false"},
		{"jsonpath={.status.conditions}=x", "nested object or list"},
		{"jsonpath={.status.conditions[*].type}", "more than one value"},
		{"jsonpath={.status.phase}=", "has to have a value"},
		{"jsonpath={.a}=b=c", "format must be"},
		{"jsonpath={.a}{.b}", "not one path"},
		{"jsonpath={.a[}", "error parsing"},
		{"ready", "unrecognized condition"},
	} {
		text, want := c[0], c[1]
		var met bool
		condition, err := Parse(text)
		if err == nil {
			met, err = condition.holds(obj)
		}
		got := fmt.Sprint(met)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
}
