package main

import (
	"context"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"berth/agent/agenttest"
	"berth/agent/client"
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

func TestTheListOfImagesIsNotWaitedForLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		silent := client.New(func(context.Context) (net.Conn, error) {
			conn, _ := net.Pipe()
			return conn, nil
		})
		began := time.Now()
		images := (&session{ctx: t.Context(), agent: silent}).currentImages()
		if waited := time.Since(began); len(images) > 0 || waited != time.Second {
			t.Errorf("got %v after %v", images, waited)
		}
	})
}
