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
	"ControllerRevision":             meaningless,
	"CustomResourceDefinition":       meaningless,
	"Event":                          meaningless,
	"GatewayClass":                   meaningless,
	"Lease":                          meaningless,
	"Node":                           meaningless,
	"PodSecurityPolicy":              meaningless,
	"PodTemplate":                    meaningless,
	"VerticalPodAutoscaler":          noAutoscaling,
	"GRPCRoute":                      noRouting,
	"TCPRoute":                       noRouting,
	"TLSRoute":                       noRouting,
	"UDPRoute":                       noRouting,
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
		sharesGroup := k.sharesGroup || k.storedOnly
		return k.Group == version.Group && (!sharesGroup || suggest(meta.Kind, []string{k.Kind}) != "")
	})
	// A custom resource may share the name of a core kind, as Knative's Service does.
	custom := err == nil && !ourGroup && strings.Contains(version.Group, ".") && (!ourName || !kind.HasPodTemplate())
	switch {
	case ourName && kind.storedOnly && (!custom || version.Group == kind.Group):
		return nil, kindRule{warned, "it would have no effect, and is stored only as " + kind.APIVersion()}, nil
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
