package specs

import (
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	nodev1 "k8s.io/api/node/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
)

// A class changes nothing for the objects that name it, and they need not find it.
var (
	PriorityClasses = define(
		nodeWide(storedKind(schedulingv1.SchemeGroupVersion.WithKind("PriorityClass"), "priorityclasses", "pc",
			"Value,Global-Default")),
		rules[*schedulingv1.PriorityClass]{
			setDefaults: func(c *schedulingv1.PriorityClass) {
				orDefault(&c.PreemptionPolicy, corev1.PreemptLowerPriority)
			},
			row: func(c *schedulingv1.PriorityClass, now time.Time) []string {
				return storedRow(c.ObjectMeta, now, count(c.Value), strconv.FormatBool(c.GlobalDefault))
			},
		})
	StorageClasses = define(
		nodeWide(storedKind(storagev1.SchemeGroupVersion.WithKind("StorageClass"), "storageclasses", "sc",
			"Provisioner,ReclaimPolicy,Default")),
		rules[*storagev1.StorageClass]{
			setDefaults: defaultStorageClass,
			validate:    func(c *storagev1.StorageClass) field.ErrorList { return given(provisionerPath, c.Provisioner) },
			warnings:    storageClassWarnings,
			row:         storageClassRow,
		})
	IngressClasses = define(
		nodeWide(storedKind(networkingv1.SchemeGroupVersion.WithKind("IngressClass"), "ingressclasses", "",
			"Controller")),
		rules[*networkingv1.IngressClass]{
			validate: func(c *networkingv1.IngressClass) field.ErrorList {
				return given(specPath.Child("controller"), c.Spec.Controller)
			},
			row: func(c *networkingv1.IngressClass, now time.Time) []string {
				return storedRow(c.ObjectMeta, now, c.Spec.Controller)
			},
		})
	RuntimeClasses = define(
		nodeWide(storedKind(nodev1.SchemeGroupVersion.WithKind("RuntimeClass"), "runtimeclasses", "", "Handler")),
		rules[*nodev1.RuntimeClass]{
			validate: func(c *nodev1.RuntimeClass) field.ErrorList { return given(field.NewPath("handler"), c.Handler) },
			row: func(c *nodev1.RuntimeClass, now time.Time) []string {
				return storedRow(c.ObjectMeta, now, c.Handler)
			},
		})
)

const defaultStorageClassAnnotation = "storageclass.kubernetes.io/is-default-class"

var provisionerPath = field.NewPath("provisioner")

func given(path *field.Path, value string) field.ErrorList {
	var c checks
	c.required(path, value)
	return c.errs
}

func defaultStorageClass(c *storagev1.StorageClass) {
	orDefault(&c.ReclaimPolicy, corev1.PersistentVolumeReclaimDelete)
	orDefault(&c.VolumeBindingMode, storagev1.VolumeBindingImmediate)
}

func storageClassRow(c *storagev1.StorageClass, now time.Time) []string {
	isDefault := c.Annotations[defaultStorageClassAnnotation] == "true"
	policy := string(ptr.Deref(c.ReclaimPolicy, ""))
	return storedRow(c.ObjectMeta, now, c.Provisioner, policy, strconv.FormatBool(isDefault))
}

// storageClassWarnings is for the one setting on which somebody may stake their data.
func storageClassWarnings(c *storagev1.StorageClass) []string {
	const noProvisioner = "kubernetes.io/no-provisioner" // its claims get volumes, whose folders are always kept
	if *c.ReclaimPolicy != corev1.PersistentVolumeReclaimRetain || c.Provisioner == noProvisioner {
		return nil
	}
	return []string{"reclaimPolicy is ignored: deleting a claim deletes its data, unless it has a PersistentVolume"}
}
