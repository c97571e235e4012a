package specs

import (
	"cmp"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// DefaultServiceAccount is in every namespace, and is that of the pods that name no other.
const DefaultServiceAccount = "default"

// ServiceAccounts give their pods imagePullSecrets. They have no token, and a pod runs even if its own is missing.
var ServiceAccounts = define(
	storedKind(corev1.SchemeGroupVersion.WithKind("ServiceAccount"), "serviceaccounts", "sa", "Secrets"),
	rules[*corev1.ServiceAccount]{row: serviceAccountRow})

func serviceAccountRow(a *corev1.ServiceAccount, now time.Time) []string {
	return storedRow(a.ObjectMeta, now, strconv.Itoa(len(a.Secrets)))
}

// ServiceAccountOf names the account under which a pod runs.
func ServiceAccountOf(namespace string, spec *corev1.PodSpec) Key {
	return ServiceAccounts.Key(namespace, cmp.Or(spec.ServiceAccountName, DefaultServiceAccount))
}

// WithAccountPullSecrets returns a pod that has no imagePullSecrets with those of its ServiceAccount.
// It leaves its argument unchanged, and may return it.
func WithAccountPullSecrets(pod *corev1.Pod, get func(Key) (Record, bool)) *corev1.Pod {
	if len(pod.Spec.ImagePullSecrets) > 0 {
		return pod
	}
	record, _ := get(ServiceAccountOf(pod.Namespace, &pod.Spec))
	account, exists := record.Object.(*corev1.ServiceAccount)
	if !exists || len(account.ImagePullSecrets) == 0 {
		return pod
	}
	completed := *pod
	completed.Spec.ImagePullSecrets = account.ImagePullSecrets
	return &completed
}
