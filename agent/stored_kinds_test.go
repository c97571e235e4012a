package agent_test

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"

	"berth/specs"
)

func TestBuiltInObjectsComeBackAndLetTheirNamespaceGo(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(coreYAML("ConfigMap", "c, namespace: lab", ""))
		account := specs.ServiceAccounts.Key("lab", "default")
		for _, key := range []specs.Key{account, specs.StorageClasses.Key("", "berth"), specs.IngressClasses.Key("", "berth")} {
			first, err := h.api.Get(h.t.Context(), key)
			h.must(err)
			h.delete(first)
			second, err := h.api.Get(h.t.Context(), key)
			h.must(err)
			equal(h, "whether it is new and built in", second.GetUID() != first.GetUID() && specs.IsBuiltIn(second), true)
		}
		h.wantNoWrites(time.Hour)

		lab, _ := h.Store.Get(specs.Namespaces.Key("", "lab"))
		h.delete(lab.Object)
		_, hasAccount := h.Store.Get(account)
		_, hasNamespace := h.Store.Get(specs.KeyOf(lab.Object))
		equal(h, "whether anything is left", hasAccount || hasNamespace, false)
	})
}

func TestAServiceAccountGivesItsPodsPullSecrets(t *testing.T) {
	onHost(t, func(h *host) {
		h.requireLogin()
		h.apply(podYAML("early", v1, "serviceAccountName: app"))
		h.apply(coreYAML("ServiceAccount", "app", "imagePullSecrets: [{name: login}]"))
		h.pass(100 * time.Second)
		h.wantPods("v1 ImagePullBackOff")
		h.apply(coreYAML("Secret", "login",
			`type: kubernetes.io/dockerconfigjson, stringData: {.dockerconfigjson: '{"auths": {"example.com": {"username": "me", "password": "pw"}}}'}`))
		h.wantPods("v1 Running")

		for range 2 { // what a pod was given does not keep its manifest from being applied again
			h.apply(podYAML("late", v1, "serviceAccountName: app"),
				podYAML("own", v1, "serviceAccountName: app", "imagePullSecrets: [{name: own}]"))
		}
		equal(h, "a later pod's", h.pod("late").Spec.ImagePullSecrets, []corev1.LocalObjectReference{{Name: "login"}})
		equal(h, "a pod's own", h.pod("own").Spec.ImagePullSecrets, []corev1.LocalObjectReference{{Name: "own"}})
	})
}

func TestABudgetHasObservedItsGeneration(t *testing.T) {
	onHost(t, func(h *host) {
		for i, amount := range []string{"1", "50%"} {
			h.apply("{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: b}, spec: {minAvailable: " + amount + "}}")
			budget := h.get(specs.DisruptionBudgets, "b").(*policyv1.PodDisruptionBudget)
			equal(h, "generations", [2]int64{budget.Generation, budget.Status.ObservedGeneration}, [2]int64{int64(i + 1), int64(i + 1)})
		}
	})
}

func TestAWorkloadWithARoleIsToldThatItHasNoAPI(t *testing.T) {
	const rbac = "{apiVersion: rbac.authorization.k8s.io/v1, metadata: {name: 'app:reader'}, "
	role := rbac + "kind: Role, rules: [{apiGroups: [''], resources: [pods], verbs: [get]}]}"
	binding := rbac + "kind: RoleBinding, roleRef: {kind: Role, name: 'app:reader'}, subjects: [{kind: ServiceAccount, name: app}]}"
	pod := podYAML("p", v1, "serviceAccountName: app")
	const lost = ` no Kubernetes API to use the Role "app:reader" with`
	for name, test := range map[string]struct {
		manifests []string
		want      string
	}{
		"the workload last": {[]string{role, binding, pod}, "the pods of pod/p have" + lost},
		"the binding last":  {[]string{pod, role, binding}, "the pods of pod/p have" + lost},
		"the role last":     {[]string{binding, pod, role}, "the pods of pod/p have" + lost},
		"an empty role":     {[]string{rbac + "kind: Role}", binding, pod}, ""},
		"another account":   {[]string{role, binding, podYAML("p", v1)}, ""},
		"no token":          {[]string{role, binding, coreYAML("ServiceAccount", "app", "automountServiceAccountToken: false"), pod}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			onHost(t, func(h *host) {
				var got string
				for _, manifest := range test.manifests {
					equal(h, "an early warning", got, "")
					got = h.warningsOf(manifest)
				}
				if !strings.Contains(got, test.want) || (got == "") != (test.want == "") {
					h.t.Errorf("got the warning %q, want %q", got, test.want)
				}
			})
		})
	}
}

func TestTheFolderSkipsOnlyANewInvalidObjectWithoutEffect(t *testing.T) {
	onHost(t, func(h *host) {
		misspelt := coreYAML("ServiceAccount", "app", "imagePullSecret: []")
		h.file("web.yaml", misspelt, deploymentYAML("web", "v1", 1))
		h.wantPods("v1 Running")
		h.file("web.yaml", coreYAML("ServiceAccount", "app", ""), deploymentYAML("web", "v1", 1))
		h.file("web.yaml", misspelt, deploymentYAML("web", "v2", 1))
		h.pass(time.Hour)
		h.wantPods("v1 Running")
		h.get(specs.ServiceAccounts, "app")
	}, withFolder)
}
