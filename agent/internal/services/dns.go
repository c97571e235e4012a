package services

import (
	"net/netip"

	corev1 "k8s.io/api/core/v1"

	"berth/rollout"
	"berth/specs"
	"berth/store"
)

// EnsureNodeDNS stores the Service of the node's DNS server if it is missing, or has its address from another range.
// The server does not depend on it: the Service only gives it a name.
func EnsureNodeDNS(tx *store.Tx, serviceRange netip.Prefix) {
	key := specs.NodeDNSKey()
	record, exists := tx.Get(key)
	if !exists {
		if !rollout.IsNamespaceTerminating(tx, key.Namespace) {
			s := specs.Services.New().(*corev1.Service)
			specs.MakeNodeDNS(s, serviceRange)
			rollout.Perform(tx, rollout.EnsureNamespace(tx, key.Namespace))
			tx.Create(specs.Record{Object: s})
		}
		return
	}
	s := record.Object.(*corev1.Service)
	if address, _ := specs.DNSAddresses(serviceRange); specs.IsNodeDNS(s) && s.Spec.ClusterIP != address.String() {
		s = s.DeepCopy()
		specs.MakeNodeDNS(s, serviceRange)
		record.Object = s
		tx.Put(record)
	}
}
