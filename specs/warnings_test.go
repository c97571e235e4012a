package specs_test

import (
	"strings"
	"testing"

	"berth/specs"
)

func TestOnlyALossIsAWarningAndItSaysWhatFollows(t *testing.T) {
	const claim = "kind: PersistentVolumeClaim, apiVersion: v1, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}"
	for document, want := range map[string]string{
		"kind: ServiceAccount, apiVersion: v1":                                     "",
		"kind: PodDisruptionBudget, apiVersion: policy/v1":                         "",
		"kind: PodDisruptionBudget, apiVersion: policy/v1beta1":                    "Note: skipped: it changes nothing",
		"kind: PodSecurityPolicy, apiVersion: policy/v1beta1":                      "Note: skipped: it changes nothing",
		"kind: Role, apiVersion: iam.example.com/v1":                               "Warning: skipped: no controller",
		"kind: VolumeAttributesClass, apiVersion: storage.k8s.io/v1":               "Warning: skipped: no controller",
		"kind: HorizontalPodAutoscaler, apiVersion: autoscaling/v2beta2":           "Warning: skipped: nothing will scale",
		"kind: ResourceQuota, apiVersion: v1":                                      "Warning: a ResourceQuota is not enforced",
		"kind: CiliumNetworkPolicy, apiVersion: cilium.io/v2":                      "the traffic that it forbids will pass",
		"kind: SealedSecret, apiVersion: bitnami.com/v1alpha1":                     "'berth create secret generic a -n shop ",
		"kind: Certificate, apiVersion: cert-manager.io/v1, spec: {secretName: b}": "'berth create secret tls b -n shop ",

		"kind: ExternalSecret, apiVersion: external-secrets.io/v1, spec: {target: {name: b}}":      `the Secret "b", and pods that use it will wait`,
		"kind: StorageClass, apiVersion: storage.k8s.io/v1, provisioner: p, reclaimPolicy: Retain": "deleting a claim deletes its data",

		claim + "@, finalizers: [kubernetes.io/pvc-protection]": "",
		claim + "@, finalizers: [example.com/backup]":           "a deletion will not wait for example.com/backup",

		claim + "@, annotations: {berth/backup-data: 'false'}":                     "",
		claim + "@, annotations: {berth/backup-data: 'no'}":                        `it is "no", not "false"`,
		claim + "@, annotations: {berth/backup-date: 'false'}":                     "did you mean berth/backup-data?",
		claim + "@, annotations: {berth.io/rollback-data: 'true'}":                 "did you mean berth/rollback-data?",
		claim + "@, annotations: {berth/rollback-data: 'true'}":                    "it is for the Deployment or StatefulSet",
		claim + "@, annotations: {berth/restore-data: a, example.com/closed: a}":   "",
		"kind: Secret, apiVersion: v1@, annotations: {berth/backup-data: 'false'}": "it is for claims",

		"kind: Pod, apiVersion: v1, spec: {containers: [{name: a, image: a}], serviceAccountName: a, nodeSelector: {a: b}}": "",
	} {
		fields, metadata, _ := strings.Cut(document, "@")
		var r specs.Reader
		r.Read("", strings.NewReader("{"+fields+", metadata: {name: a, namespace: shop"+metadata+"}}"))
		must(t, r.Err())
		var got string
		for _, note := range r.Notes {
			got += "Note: " + note.Message
		}
		for _, warning := range r.Warnings {
			got += "Warning: " + warning.Message
		}
		if !strings.Contains(got, want) || (got == "") != (want == "") {
			t.Errorf("%s: got %q, want %q", document, got, want)
		}
	}
}

func TestKindsWithoutEffectAreValidated(t *testing.T) {
	const rbac = "apiVersion: rbac.authorization.k8s.io/v1, "
	for document, want := range map[string]string{
		rbac + "kind: Role, rules: [{resources: [pods], apiGroups: ['']}]":                                      "rules[0].verbs",
		rbac + "kind: ClusterRoleBinding, roleRef: {kind: Role, name: a}":                                       "roleRef.kind",
		"apiVersion: policy/v1, kind: PodDisruptionBudget, spec: {minAvailable: x}":                             "spec.minAvailable",
		"apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, spec: {scaleTargetRef: {kind: A, name: a}}": "spec.maxReplicas",
		"apiVersion: storage.k8s.io/v1, kind: StorageClass":                                                     "provisioner",
		"apiVersion: v1, kind: ServiceAccount, imagePullSecret: [{name: registry}]":                             "imagePullSecret",
	} {
		wantProblem(t, "{metadata: {name: a}, "+document+"}", want)
	}
	wantProblem(t, "{"+rbac+"kind: ClusterRole, metadata: {name: a/b}}", "metadata.name")
}
