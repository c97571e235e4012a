package policies

import (
	"errors"
	"net/netip"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"berth/internal/netpolicy"
	"berth/specs"
	"berth/store"
)

// willingFilter takes every change.
type willingFilter struct{ noFilter }

func (willingFilter) Replace(*netpolicy.Ruleset, []netpolicy.Element) error { return nil }
func (willingFilter) Update(_, _ []netpolicy.Element) error                 { return nil }

func add(e *Enforcer, obj specs.Object) { e.record(store.Change{Key: specs.KeyOf(obj), After: obj}) }

// isolating returns an enforcer with a pod "old" that a policy isolates, and a pod "new" that none does.
func isolating(filter Filter) *Enforcer {
	e := New(nil, Parts{Filter: filter})
	add(e, &networkingv1.NetworkPolicy{
		ObjectMeta: metav1.ObjectMeta{Namespace: "old"},
		Spec:       networkingv1.NetworkPolicySpec{PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeIngress}},
	})
	for _, name := range []string{"old", "new"} {
		add(e, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: name, UID: types.UID(name)}})
	}
	return e
}

func TestAReusedAddressBelongsToItsNewPodAlone(t *testing.T) {
	e, address := isolating(willingFilter{}), netip.MustParseAddr("10.87.0.2")
	for _, step := range []struct {
		name            string
		do              func()
		known, isolated bool
	}{
		{"the old pod starts", func() { e.SetAddress("old", address) }, true, true},
		{"the new pod gets its address", func() { e.SetAddress("new", address) }, true, false},
		{"the old pod reports again", func() { e.SetAddress("old", address) }, true, false},
		{"the old pod ends", func() { e.Remove("old") }, true, false},
		{"the new pod ends", func() { e.Remove("new") }, false, false},
	} {
		step.do()
		if err := e.flush(); err != nil {
			t.Fatal(err)
		}
		has := func(set string) bool {
			return e.table.elements[address].Has(netpolicy.Element{Set: set, Address: address})
		}
		if has(netpolicy.KnownPods) != step.known || has(netpolicy.IngressIsolated) != step.isolated {
			t.Errorf("after %s: %v", step.name, e.table.elements[address])
		}
	}
}

func TestWhatCannotBeEnforcedIsAnError(t *testing.T) {
	e := isolating(nil)
	if err := e.flush(); !errors.Is(err, errNoFilter) {
		t.Errorf("without a filter: %v", err)
	}
	e.SetAddress("unheard-of", netip.MustParseAddr("10.87.0.2"))
	if err := e.Await(t.Context(), "unheard-of", true); !errors.Is(err, errUnknownPod) {
		t.Errorf("for a pod without labels: %v", err)
	}
}
