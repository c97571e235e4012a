package services

import (
	"fmt"
	"slices"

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

	wanted := endpointObjects(s, report.Subsets)
	for _, old := range tx.Owned(s.UID) {
		key := specs.KeyOf(old.Object)
		isWanted := slices.ContainsFunc(wanted, func(obj specs.Object) bool { return specs.KeyOf(obj) == key })
		if key.Kind.Diagnostic && !isWanted {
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

// endpointObjects shows a Service's endpoints in both of Kubernetes' forms. They are for people:
// nothing is routed by them.
func endpointObjects(s *corev1.Service, subsets []corev1.EndpointSubset) []specs.Object {
	if len(s.Spec.Selector) == 0 || s.Spec.Type == corev1.ServiceTypeExternalName {
		return nil
	}
	owners := []metav1.OwnerReference{*metav1.NewControllerRef(s, specs.Services.GroupVersionKind)}
	endpoints := specs.Endpoints.New().(*corev1.Endpoints)
	endpoints.ObjectMeta = metav1.ObjectMeta{
		Name:            s.Name,
		Namespace:       s.Namespace,
		Labels:          s.Labels,
		OwnerReferences: owners,
	}
	endpoints.Subsets = subsets
	objects := []specs.Object{endpoints}
	for i, subset := range subsets {
		slice := specs.EndpointSlices.New().(*discoveryv1.EndpointSlice)
		slice.ObjectMeta = metav1.ObjectMeta{
			Name:            fmt.Sprint(s.Name, "-", i),
			Namespace:       s.Namespace,
			Labels:          map[string]string{discoveryv1.LabelServiceName: s.Name},
			OwnerReferences: owners,
		}
		slice.AddressType = discoveryv1.AddressTypeIPv4
		for _, port := range subset.Ports {
			slice.Ports = append(slice.Ports, discoveryv1.EndpointPort{
				Name:        &port.Name,
				Protocol:    &port.Protocol,
				Port:        &port.Port,
				AppProtocol: port.AppProtocol,
			})
		}
		for i, address := range slices.Concat(subset.Addresses, subset.NotReadyAddresses) {
			slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
				Addresses:  []string{address.IP},
				TargetRef:  address.TargetRef,
				Conditions: discoveryv1.EndpointConditions{Ready: new(i < len(subset.Addresses))},
			})
		}
		objects = append(objects, slice)
	}
	return objects
}
