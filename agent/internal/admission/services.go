package admission

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"berth/rollout"
	"berth/specs"
	"berth/store"
)

// assignAddresses is rollout.AssignAddresses for every Service but that of the node's DNS server, whose spec stays the
// node's. It is not refused, so that a dump of another node or of a cluster can be applied. old may be nil.
func (a Admitter) assignAddresses(tx *store.Tx, next, old *corev1.Service) ([]string, field.ErrorList) {
	if specs.KeyOf(next) != specs.NodeDNSKey() || old != nil && !specs.IsNodeDNS(old) {
		return rollout.AssignAddresses(tx, next, old, a.ServiceRange)
	}
	specs.Default(next)
	asked := next.Spec
	specs.MakeNodeDNS(next, a.ServiceRange)
	if !equality.Semantic.DeepEqual(asked, next.Spec) {
		return []string{"its spec is ignored: this Service leads to the node's own DNS server"}, nil
	}
	return nil, nil
}

// admitEndpoints makes Endpoints or an EndpointSlice the user's own, even if the agent wrote them before.
func admitEndpoints(tx *store.Tx, next specs.Object) (warnings []string) {
	if !specs.KindOf(next).ListsEndpoints() {
		return nil
	}
	next.SetOwnerReferences(slices.DeleteFunc(next.GetOwnerReferences(), specs.IsServiceController))
	record, exists := tx.Get(specs.ServiceOfEndpoints(next))
	if exists && !specs.FollowsEndpoints(record.Object.(*corev1.Service)) {
		const format = "it has no effect while the Service %q has endpoints of its own, by a selector for example"
		return []string{fmt.Sprintf(format, record.Object.GetName())}
	}
	return nil
}
