// Package policies keeps the kernel's packet filter in step with the NetworkPolicies, namespaces and pods.
//
// Labels come from the store's changes, so an edit waits for no pod worker. Addresses come from the workers, so a
// pod's start waits for no commit.
package policies

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"sync"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"berth/agent/internal/changefeed"
	"berth/internal/netpolicy"
	"berth/specs"
	"berth/store"
)

// Filter is the host's packet filter. See nft.Table.
type Filter interface {
	Replace(*netpolicy.Ruleset, []netpolicy.Element) error
	Update(added, removed []netpolicy.Element) error
	Watch(ctx context.Context, changed func()) error
	ForgetConnections(netip.Addr) error
}

// Node is what an enforcer needs of the agent. Both calls return at once.
type Node interface {
	Warn(about specs.Object, reason, message string)
	SetProblem(reason string, messages ...string)
}

// Parts holds an enforcer's dependencies.
type Parts struct {
	// Filter may be nil. Then no pod starts while there is a policy.
	Filter Filter
	// ServiceRange has the addresses of the node's DNS server.
	ServiceRange netip.Prefix
	Log          *zap.Logger
}

// Enforcer implements pod.Policies and changefeed.Subscriber. Its methods change the desired state, and Run applies it.
type Enforcer struct {
	Parts
	node  Node
	table table // belongs to Run
	wake  chan struct{}

	// mu is never held during a call of the filter.
	mu         sync.Mutex
	policies   map[specs.Key]*networkingv1.NetworkPolicy
	namespaces netpolicy.Namespaces // only those with labels beside their name
	pods       map[types.UID]*corev1.Pod
	addresses  map[types.UID]netip.Addr
	owners     map[netip.Addr]types.UID
	next       *batch
}

// New returns an enforcer that leaves the host as it is until Run.
func New(node Node, parts Parts) *Enforcer {
	parts.Filter = cmp.Or[Filter](parts.Filter, noFilter{})
	return &Enforcer{
		node:       node,
		table:      table{filter: parts.Filter, serviceRange: parts.ServiceRange},
		Parts:      parts,
		wake:       make(chan struct{}, 1),
		policies:   map[specs.Key]*networkingv1.NetworkPolicy{},
		namespaces: netpolicy.Namespaces{},
		pods:       map[types.UID]*corev1.Pod{},
		addresses:  map[types.UID]netip.Addr{},
		owners:     map[netip.Addr]types.UID{},
		next:       newBatch(),
	}
}

// Load gives a new enforcer the stored objects.
func (e *Enforcer) Load(objects *store.Store) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, kind := range []*specs.Kind{specs.NetworkPolicies, specs.Namespaces, specs.Pods} {
		records, _ := objects.List(kind, "")
		for _, record := range records {
			e.record(store.Change{Key: specs.KeyOf(record.Object), After: record.Object})
		}
	}
	e.enqueueAll()
}

// Notify implements changefeed.Subscriber. The changes of one commit reach the kernel together, so a policy that denies
// is never in force without the one that was applied with it to allow.
func (e *Enforcer) Notify(_ context.Context, batch changefeed.Batch) {
	e.mu.Lock()
	defer e.mu.Unlock()
	batch.Each(e.record)
}

func (e *Enforcer) record(change store.Change) {
	switch change.Key.Kind {
	case specs.NetworkPolicies:
		policy, _ := change.After.(*networkingv1.NetworkPolicy)
		e.recordPolicy(change.Key, policy)
	case specs.Namespaces:
		e.recordNamespace(change.Key.Name, change.After)
	case specs.Pods:
		e.recordPod(change)
	}
}

func (e *Enforcer) recordPolicy(key specs.Key, policy *networkingv1.NetworkPolicy) {
	old := e.policies[key]
	if policy == nil {
		delete(e.policies, key)
	} else {
		e.policies[key] = policy
	}
	if old != policy && (old == nil || policy == nil || !equality.Semantic.DeepEqual(old.Spec, policy.Spec)) {
		e.enqueueAll()
	}
}

func (e *Enforcer) recordNamespace(name string, namespace specs.Object) {
	var own labels.Set
	if namespace != nil {
		own = maps.Clone(namespace.GetLabels())
		delete(own, corev1.LabelMetadataName)
	}
	if maps.Equal(own, e.namespaces[name]) {
		return
	}
	e.namespaces[name] = own
	if len(own) == 0 {
		delete(e.namespaces, name)
	}
	if len(e.policies) > 0 {
		e.enqueueAll()
	}
}

func (e *Enforcer) recordPod(change store.Change) {
	pod, exists := change.After.(*corev1.Pod)
	if change.Before != nil && (!exists || pod.UID != change.Before.GetUID()) {
		delete(e.pods, change.Before.GetUID())
		e.enqueuePod(change.Before.GetUID())
	}
	if !exists {
		return
	}
	old := e.pods[pod.UID]
	e.pods[pod.UID] = pod
	if old == nil || !maps.Equal(old.Labels, pod.Labels) { // a pod's ports cannot change
		e.enqueuePod(pod.UID)
	}
}

// batch is the changes that reach the kernel together.
type batch struct {
	// all says that the rules must be compiled and written anew.
	all       bool
	addresses sets.Set[netip.Addr]

	done chan struct{}
	err  error
}

func newBatch() *batch { return &batch{addresses: sets.New[netip.Addr](), done: make(chan struct{})} }

func (e *Enforcer) enqueueAll() {
	e.next.all = true
	e.wakeRun()
}

func (e *Enforcer) enqueuePod(uid types.UID) {
	if address, ok := e.addresses[uid]; ok && len(e.policies) > 0 {
		e.next.addresses.Insert(address)
		e.wakeRun()
	}
}

func (e *Enforcer) wakeRun() {
	select {
	case e.wake <- struct{}{}:
	default:
	}
}
