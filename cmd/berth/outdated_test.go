package main

import (
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"berth/agent/agenttest"
	"berth/agent/pod"
)

// TestOutdatedPods has one more command: "built IMAGE" puts another build on the node than imports and pulls bring.
func TestOutdatedPods(t *testing.T) {
	params := scriptsIn(t, "testdata/outdated")
	params.Cmds["built"] = func(ts *testscript.TestScript, _ bool, args []string) {
		ts.Value("node").(*agenttest.Node).Runtime.Do(func(w *agenttest.World) {
			w.Images[args[0]] = pod.Image{Name: args[0], Digest: "sha256:0123456789abcdef", Imported: true}
		})
	}
	testscript.Run(t, params)
}
