package specs

import (
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// BuiltInClass is the name of the node's own StorageClass and IngressClass.
const BuiltInClass = "berth"

// NewBuiltInClass returns the default class of StorageClasses or of IngressClasses. Charts look for them.
func NewBuiltInClass(kind *Kind) Object {
	obj := kind.New()
	obj.SetName(BuiltInClass)
	obj.SetLabels(map[string]string{managedByLabel: "berth"})
	switch class := obj.(type) {
	case *storagev1.StorageClass:
		metav1.SetMetaDataAnnotation(&class.ObjectMeta, defaultStorageClassAnnotation, "true")
		class.Provisioner = "berth/folder"
		class.AllowVolumeExpansion = new(true)
	case *networkingv1.IngressClass:
		metav1.SetMetaDataAnnotation(&class.ObjectMeta, networkingv1.AnnotationIsDefaultIngressClass, "true")
		class.Spec.Controller = "berth/ingress"
	}
	Default(obj)
	return obj
}

// IsBuiltIn reports whether the node has made an object unasked, and would make it again: its DNS server's Service,
// its classes, and a default ServiceAccount that nobody has edited.
func IsBuiltIn(obj Object) bool {
	switch obj := obj.(type) {
	case *storagev1.StorageClass, *networkingv1.IngressClass:
		return obj.GetName() == BuiltInClass && obj.GetLabels()[managedByLabel] == "berth"
	case *corev1.ServiceAccount:
		settings := len(obj.Labels) + len(obj.Annotations) + len(obj.Secrets) + len(obj.ImagePullSecrets)
		return obj.Name == DefaultServiceAccount && settings == 0 && obj.AutomountServiceAccountToken == nil
	}
	return IsNodeDNS(obj)
}
