package specs

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
)

// customResource has the fields in which well-known custom resources name the Secret that their operator makes.
type customResource struct {
	Spec struct {
		SecretName string `json:"secretName"`
		Target     struct {
			Name string `json:"name"`
		} `json:"target"`
	} `json:"spec"`
}

// withoutOperator says what follows from skipping a custom resource, and what to do about it.
func withoutOperator(head header, document json.RawMessage, namespace string) string {
	var resource customResource
	_ = json.Unmarshal(document, &resource) // a field of another type reads as absent
	secret := cmp.Or(resource.Spec.Target.Name, resource.Spec.SecretName, head.Metadata.Name)
	create := func(secretType, flags string) string {
		const format = "nothing here will make the Secret %q, and pods that use it will wait until it is made: " +
			"run 'berth create secret %s %s -n %s %s'"
		return fmt.Sprintf(format, secret, secretType, secret, namespace, flags)
	}
	group, _, _ := strings.Cut(head.APIVersion, "/")
	switch head.Kind + "." + group {
	case "ExternalSecret.external-secrets.io", "SealedSecret.bitnami.com", "OnePasswordItem.onepassword.com":
		return create("generic", "--from-literal=KEY=VALUE")
	case "Certificate.cert-manager.io":
		return create("tls", "--cert=FILE --key=FILE")
	case "Cluster.postgresql.cnpg.io":
		return "no database will run, and pods that use its Secrets will wait for them; run Postgres as a StatefulSet"
	}
	return cmp.Or(lostByGroup[group], "no controller here acts on it, so what it asks for will not happen")
}

var lostByGroup = map[string]string{
	"monitoring.coreos.com": "no Prometheus will be set up by it; put its targets or rules in Prometheus's own config",
	"cilium.io":             unenforcedPolicy,
	"projectcalico.org":     unenforcedPolicy,
	"crd.projectcalico.org": unenforcedPolicy,
	"keda.sh":               noAutoscaling.reason,
}

const unenforcedPolicy = "it will not be enforced, so the traffic that it forbids will pass; " +
	"berth enforces only NetworkPolicies"
