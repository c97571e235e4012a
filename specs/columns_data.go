package specs

import (
	"cmp"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/utils/ptr"
)

var (
	namespaceColumns = columns("Name,Status,Age", "")
	configMapColumns = columns("Name,Data,Age", "")
	secretColumns    = columns("Name,Type,Data,Age", "")
	claimColumns     = columns("Name,Status,Volume,Capacity,Access Modes,StorageClass,Age", "")
	volumeColumns    = columns("Name,Capacity,Access Modes,Reclaim Policy,Status,Claim,StorageClass,Age", "Path")
)

func namespaceRow(n *corev1.Namespace, now time.Time) []string {
	return []string{n.Name, phaseCell(n.ObjectMeta, n.Status.Phase), Age(n.CreationTimestamp, now)}
}

func configMapRow(c *corev1.ConfigMap, now time.Time) []string {
	return []string{c.Name, strconv.Itoa(len(c.Data) + len(c.BinaryData)), Age(c.CreationTimestamp, now)}
}

func secretRow(s *corev1.Secret, now time.Time) []string {
	return []string{s.Name, string(s.Type), strconv.Itoa(len(s.Data)), Age(s.CreationTimestamp, now)}
}

func secretFields(s *corev1.Secret) fields.Set { return fields.Set{"type": string(s.Type)} }

func claimRow(c *corev1.PersistentVolumeClaim, now time.Time) []string {
	return []string{
		c.Name, phaseCell(c.ObjectMeta, c.Status.Phase), cmp.Or(c.Spec.VolumeName, None), c.Status.Capacity.Storage().String(),
		modesCell(c.Spec.AccessModes), cmp.Or(ptr.Deref(c.Spec.StorageClassName, ""), None), Age(c.CreationTimestamp, now),
	}
}

func volumeRow(v *corev1.PersistentVolume, now time.Time) []string {
	claim := None
	if ref := v.Spec.ClaimRef; ref != nil {
		claim = ref.Namespace + "/" + ref.Name
	}
	return []string{
		v.Name, v.Spec.Capacity.Storage().String(), modesCell(v.Spec.AccessModes), string(v.Spec.PersistentVolumeReclaimPolicy),
		phaseCell(v.ObjectMeta, v.Status.Phase), claim, cmp.Or(v.Spec.StorageClassName, None), Age(v.CreationTimestamp, now), FolderOf(v),
	}
}

func phaseCell[Phase ~string](meta metav1.ObjectMeta, phase Phase) string {
	if meta.DeletionTimestamp != nil {
		return "Terminating"
	}
	return string(phase)
}

func modesCell(modes []corev1.PersistentVolumeAccessMode) string {
	short := map[corev1.PersistentVolumeAccessMode]string{
		corev1.ReadWriteOnce: "RWO", corev1.ReadOnlyMany: "ROX", corev1.ReadWriteMany: "RWX", corev1.ReadWriteOncePod: "RWOP",
	}
	var names []string
	for _, mode := range modes {
		names = append(names, short[mode])
	}
	return strings.Join(names, ",")
}
