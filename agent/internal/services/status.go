package services

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/agent/traffic"
	"berth/specs"
	"berth/store"
)

// publishedCondition is on a Service for as long as it lacks a port.
const publishedCondition = "Published"

// RecordStatus stores what the router has done for a Service.
func RecordStatus(tx *store.Tx, report traffic.Report) {
	record, ok := tx.Get(report.Key)
	if !ok || record.Object.GetUID() != report.UID {
		return
	}
	s := record.Object.(*corev1.Service).DeepCopy()
	s.Status.LoadBalancer = report.LoadBalancer
	if report.Pending == "" {
		meta.RemoveStatusCondition(&s.Status.Conditions, publishedCondition)
	} else {
		meta.SetStatusCondition(&s.Status.Conditions, metav1.Condition{
			Type:               publishedCondition,
			Status:             metav1.ConditionFalse,
			Reason:             traffic.PortUnavailable,
			Message:            report.Pending,
			LastTransitionTime: tx.Now.Timestamp(),
		})
	}
	if !specs.Equal(s, record.Object) {
		record.Object = s
		tx.Put(record)
	}

	wanted := endpointObjects(tx, s, report.Subsets)
	for _, old := range tx.Owned(s.UID) {
		key := specs.KeyOf(old.Object)
		isWanted := slices.ContainsFunc(wanted, func(obj specs.Object) bool { return specs.KeyOf(obj) == key })
		if specs.IsDiagnostic(old.Object) && !isWanted {
			tx.Remove(key)
		}
	}
	for _, obj := range wanted {
		upsert(tx, obj)
	}
}

func upsert(tx *store.Tx, obj specs.Object) {
	record, exists := tx.Get(specs.KeyOf(obj))
	if !exists {
		tx.Create(specs.Record{Object: obj})
		return
	}
	obj.SetUID(record.Object.GetUID())
	obj.SetCreationTimestamp(record.Object.GetCreationTimestamp())
	obj.SetResourceVersion(record.Object.GetResourceVersion())
	if !specs.Equal(obj, record.Object) {
		record.Object = obj
		tx.Put(record)
	}
}

// endpointObjects shows a Service's endpoints in those of Kubernetes' two forms that users have not written for it.
// They are for people: nothing is routed by them.
func endpointObjects(tx *store.Tx, s *corev1.Service, subsets []corev1.EndpointSubset) []specs.Object {
	if s.Spec.Type == corev1.ServiceTypeExternalName {
		return nil
	}
	endpoints := specs.Endpoints.New().(*corev1.Endpoints)
	endpoints.ObjectMeta = ownedBy(s, s.Name, s.Labels)
	endpoints.Subsets = subsets
	if !specs.FollowsEndpoints(s) {
		return append(endpointSlices(tx, s, subsets), endpoints)
	}
	applied, exists := tx.Get(specs.KeyOf(endpoints))
	switch {
	case exists && !specs.IsDiagnostic(applied.Object):
		return endpointSlices(tx, s, specs.SubsetsOf(applied.Object))
	case len(subsets) > 0:
		return []specs.Object{endpoints}
	}
	return nil
}

func ownedBy(s *corev1.Service, name string, labels map[string]string) metav1.ObjectMeta {
	owner := metav1.NewControllerRef(s, specs.Services.GroupVersionKind)
	return metav1.ObjectMeta{
		Name: name, Namespace: s.Namespace, Labels: labels, OwnerReferences: []metav1.OwnerReference{*owner},
	}
}

// endpointSlices returns a slice for each subset and address family. They are numbered, around the names of users' own.
func endpointSlices(tx *store.Tx, s *corev1.Service, subsets []corev1.EndpointSubset) (all []specs.Object) {
	number := -1
	nextName := func() string {
		for {
			number++
			key := specs.EndpointSlices.Key(s.Namespace, fmt.Sprint(s.Name, "-", number))
			if record, taken := tx.Get(key); !taken || specs.IsDiagnostic(record.Object) {
				return key.Name
			}
		}
	}
	for _, subset := range subsets {
		for _, family := range []discoveryv1.AddressType{discoveryv1.AddressTypeIPv4, discoveryv1.AddressTypeIPv6} {
			if slice := sliceOf(subset, family); len(slice.Endpoints) > 0 {
				slice.ObjectMeta = ownedBy(s, nextName(), map[string]string{discoveryv1.LabelServiceName: s.Name})
				all = append(all, slice)
			}
		}
	}
	return all
}

func sliceOf(subset corev1.EndpointSubset, family discoveryv1.AddressType) *discoveryv1.EndpointSlice {
	slice := specs.EndpointSlices.New().(*discoveryv1.EndpointSlice)
	slice.AddressType = family
	for _, port := range subset.Ports {
		slice.Ports = append(slice.Ports, discoveryv1.EndpointPort{
			Name:        &port.Name,
			Protocol:    &port.Protocol,
			Port:        &port.Port,
			AppProtocol: port.AppProtocol,
		})
	}
	for i, address := range slices.Concat(subset.Addresses, subset.NotReadyAddresses) {
		if strings.Contains(address.IP, ":") != (family == discoveryv1.AddressTypeIPv6) {
			continue
		}
		endpoint := discoveryv1.Endpoint{
			Addresses:  []string{address.IP},
			TargetRef:  address.TargetRef,
			Conditions: discoveryv1.EndpointConditions{Ready: new(i < len(subset.Addresses))},
		}
		if address.Hostname != "" {
			endpoint.Hostname = &address.Hostname
		}
		slice.Endpoints = append(slice.Endpoints, endpoint)
	}
	return slice
}
