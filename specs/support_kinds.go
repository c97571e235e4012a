package specs

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

type kindRule struct {
	level  supportLevel
	reason string
}

var (
	meaningless   = kindRule{ignored, "it has no meaning on one host"}
	otherWorkload = kindRule{skippable, "berth does not run this kind of workload"}
	noAutoscaling = kindRule{warned, "nothing will scale or resize the workload"}
	noRouting     = kindRule{warned, "no traffic will be routed by its rules"}
	noController  = kindRule{warned, "no controller here acts on it"}
)

// otherKinds gives a support level to the kinds that berth knows of but does not take from users.
// They are matched by name alone, so a skipped kind may have any apiVersion. The table of kinds takes precedence.
var otherKinds = map[string]kindRule{
	"APIService":                     meaningless,
	"CSIDriver":                      meaningless,
	"ClusterRole":                    meaningless,
	"ClusterRoleBinding":             meaningless,
	"ControllerRevision":             meaningless,
	"CustomResourceDefinition":       meaningless,
	"Event":                          meaningless,
	"GatewayClass":                   meaningless,
	"IngressClass":                   meaningless,
	"Lease":                          meaningless,
	"Node":                           meaningless,
	"PodDisruptionBudget":            meaningless,
	"PodSecurityPolicy":              meaningless,
	"PodTemplate":                    meaningless,
	"PriorityClass":                  meaningless,
	"Role":                           meaningless,
	"RoleBinding":                    meaningless,
	"RuntimeClass":                   meaningless,
	"ServiceAccount":                 meaningless,
	"StorageClass":                   meaningless,
	"HorizontalPodAutoscaler":        noAutoscaling,
	"VerticalPodAutoscaler":          noAutoscaling,
	"GRPCRoute":                      noRouting,
	"TCPRoute":                       noRouting,
	"TLSRoute":                       noRouting,
	"UDPRoute":                       noRouting,
	"LimitRange":                     {warned, "its limits will not be enforced"},
	"ResourceQuota":                  {warned, "its limits will not be enforced"},
	"MutatingWebhookConfiguration":   noController,
	"ValidatingWebhookConfiguration": noController,
	"AdvancedCronJob":                otherWorkload,
	"BroadcastJob":                   otherWorkload,
	"UnitedDeployment":               otherWorkload,
	"DeploymentConfig":               otherWorkload,
	"Rollout":                        otherWorkload,
}

var retiredVersions = []string{"extensions/v1beta1", "apps/v1beta1", "apps/v1beta2"}

// classify returns the stored kind that a document is, or else what to do with it.
func classify(meta metav1.TypeMeta) (*Kind, kindRule, *field.Error) {
	apiVersion := field.NewPath("apiVersion")
	kindPath := field.NewPath("kind")
	if meta.Kind == "" {
		return nil, kindRule{}, field.Required(kindPath, "is this file a Kubernetes manifest?")
	}
	kind, ourName := findKind(func(k *Kind) bool { return k.Kind == meta.Kind && !k.Internal })
	if rule, ok := otherKinds[meta.Kind]; ok && !ourName {
		return nil, rule, nil
	}
	if ourName && kind.serves(meta.APIVersion) {
		return kind, kindRule{}, nil
	}

	version, err := schema.ParseGroupVersion(meta.APIVersion)
	_, ourGroup := findKind(func(k *Kind) bool {
		return k.Group == version.Group && (!k.sharesGroup || suggest(meta.Kind, []string{k.Kind}) != "")
	})
	// A custom resource may share the name of a core kind, as Knative's Service does.
	custom := err == nil && !ourGroup && strings.Contains(version.Group, ".") && (!ourName || !kind.HasPodTemplate())
	switch {
	case ourName && meta.APIVersion == "":
		return nil, kindRule{}, field.Required(apiVersion, "use "+kind.APIVersion())
	case ourName && kind.skipsRetired && (version.Group == kind.Group || version.Group == "extensions"):
		return nil, kindRule{warned, "no traffic will be routed by this version; use " + kind.APIVersion()}, nil
	case ourName && slices.Contains(retiredVersions, meta.APIVersion):
		detail := "this version is retired; use " + kind.APIVersion()
		return nil, kindRule{}, field.Invalid(apiVersion, meta.APIVersion, detail)
	case ourName && !custom:
		detail := fmt.Sprintf("a %s has apiVersion %s", kind.Kind, kind.APIVersion())
		return nil, kindRule{}, field.Invalid(apiVersion, meta.APIVersion, detail)
	case custom:
		return nil, noController, nil
	}
	known := slices.Sorted(maps.Keys(otherKinds))
	for _, kind := range Kinds() {
		known = append(known, kind.Kind)
	}
	return nil, kindRule{}, field.Invalid(kindPath, meta.Kind, "unknown kind"+suggest(meta.Kind, known))
}
