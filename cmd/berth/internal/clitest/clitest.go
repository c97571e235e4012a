// Package clitest has what the tests of the CLI's packages share: objects from YAML, and an agent on a fake runtime.
package clitest

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"sigs.k8s.io/yaml"

	"berth/agent/agenttest"
	"berth/agent/client"
	"berth/specs"
)

// Web is a Deployment with two pods.
const Web = `{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: 2,
  selector: {matchLabels: {app: web}},
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: app, image: "example.com/app:v1"}]}}}}`

// Must ends a test if there is an error.
func Must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Equal fails a test unless it got what it wants.
func Equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got:\n%v\nwant:\n%v", got, want)
	}
}

// Object decodes an object as it is written, with its status, and fills in its defaults.
func Object(t *testing.T, kind *specs.Kind, text string) specs.Object {
	t.Helper()
	obj := kind.New()
	Must(t, yaml.UnmarshalStrict([]byte(text), obj))
	specs.Default(obj)
	return obj
}

// Node is a fake node and a client of its agent.
type Node struct {
	*agenttest.Node
	Client *client.Client
	Pipe   *agenttest.Pipe
	t      *testing.T
}

// OnNode runs a test on a fake node, with a fake clock.
func OnNode(t *testing.T, test func(*testing.T, Node)) {
	synctest.Test(t, func(t *testing.T) {
		pipe := agenttest.NewPipe()
		node := Node{Node: agenttest.NewNode(t.TempDir()), Client: client.New(pipe.Dial), Pipe: pipe, t: t}
		Must(t, node.Start(pipe))
		t.Cleanup(func() {
			node.Client.Close()
			Must(t, node.Stop())
		})
		test(t, node)
	})
}

// Apply applies manifests and lets ten seconds pass. It returns the first object as it is then.
func (n Node) Apply(manifests ...string) specs.Object {
	n.t.Helper()
	var reader specs.Reader
	reader.Read("test", strings.NewReader(strings.Join(manifests, "\n---\n")))
	Must(n.t, reader.Err())
	results, err := n.Client.Apply(n.t.Context(), reader.Manifests)
	Must(n.t, err)
	time.Sleep(10 * time.Second)
	obj, err := n.Client.Get(n.t.Context(), specs.KeyOf(results[0].Object))
	Must(n.t, err)
	return obj
}
