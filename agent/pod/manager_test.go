package pod_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"berth/agent/agenttest"
	"berth/agent/pod"
	"berth/specs"
)

// onePod is a node and its Services, as far as a worker needs them before the runtime has been listed.
type onePod struct {
	pod.Node
	pod.Traffic
	stored *corev1.Pod
	offer  func()
	events chan string
}

func (n *onePod) Get(specs.Key) (specs.Record, bool) { return specs.Record{Object: n.stored}, true }
func (n *onePod) Now() specs.Now                     { return specs.Now{} }
func (n *onePod) Report(pod.Report)                  {}
func (n *onePod) Offer(pod.Endpoint)                 { n.offer() }

func (n *onePod) Event(_ *corev1.Pod, eventType, reason, _ string) {
	n.events <- eventType + " " + reason
}

func (n *onePod) Await(context.Context, types.UID) (time.Time, error) { return time.Time{}, nil }

// newManager returns a manager whose one pod has a sandbox from an earlier agent.
func newManager(t *testing.T, log *zap.Logger, offer func()) (*pod.Manager, *onePod) {
	node := &onePod{stored: specs.Pods.New().(*corev1.Pod), offer: offer, events: make(chan string, 100)}
	node.stored.UID = "uid"
	sandboxes := &agenttest.Sandboxes{}
	if _, err := sandboxes.Ensure(node.stored); err != nil {
		t.Fatal(err)
	}
	m := pod.NewManager(node, node, pod.Parts{Runtime: agenttest.NewRuntime(), Sandboxes: sandboxes, Log: log})
	t.Cleanup(m.Wait)
	return m, node
}

// An offer of a host port can take a walk of /proc.
func TestASlowOfferDoesNotLockTheManager(t *testing.T) {
	var m *pod.Manager
	m, node := newManager(t, zap.NewNop(), func() {
		woken := make(chan struct{})
		go func() {
			m.Wake("another")
			close(woken)
		}()
		select {
		case <-woken:
		case <-time.After(10 * time.Second):
			t.Error("no worker can be woken during an offer")
		}
	})
	m.Sync(t.Context(), node.stored)
}

func TestAPanicInSyncIsLoggedWithItsStack(t *testing.T) {
	core, logs := observer.New(zap.ErrorLevel)
	m, node := newManager(t, zap.New(core), func() { panic("a bug") })
	m.Sync(t.Context(), node.stored)
	if event := <-node.events; event != "Warning InternalError" {
		t.Errorf("got the event %q", event)
	}
	fields := logs.All()[0].ContextMap()
	if fields["panic"] != "a bug" || !strings.Contains(fields["stack"].(string), "onePod).Offer") {
		t.Errorf("logged %v", fields)
	}
}
