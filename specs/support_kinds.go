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
	noEffect      = kindRule{ignored, "it changes nothing on one host"}
	otherWorkload = kindRule{skippable, "berth does not run this kind of workload"}
	noAutoscaling = kindRule{warned, "nothing will scale or resize the workload, so it keeps its own settings"}
	noRouting     = kindRule{warned, "no traffic will be routed by its rules; a LoadBalancer Service publishes a port"}
	noWebhooks    = kindRule{warned, "its webhooks will never be called, so objects are stored as they are written"}
	noNewAPIs     = kindRule{warned, "its API will not be served, so whatever uses that will fail"}
	noImport      = kindRule{warned, "its data will not be there; a snapshot can only be taken of a claim"}
	// needsOperator is for custom resources, whose reason depends on the document. See withoutOperator.
	needsOperator = kindRule{level: warned}
)

// otherKinds gives a support level to the kinds that berth knows of but does not take from users.
// They are matched by name alone, so a skipped kind may have any apiVersion. The table of kinds takes precedence.
var otherKinds = map[string]kindRule{
	"APIService":                     noNewAPIs,
	"CSIDriver":                      noEffect,
	"ControllerRevision":             noEffect,
	"CustomResourceDefinition":       noNewAPIs,
	"Event":                          noEffect,
	"GatewayClass":                   noEffect,
	"Lease":                          noEffect,
	"Node":                           noEffect,
	"PodSecurityPolicy":              noEffect,
	"PodTemplate":                    noEffect,
	"VolumeSnapshotClass":            noEffect,
	"VolumeSnapshotContent":          noImport,
	"VerticalPodAutoscaler":          noAutoscaling,
	"GRPCRoute":                      noRouting,
	"TCPRoute":                       noRouting,
	"TLSRoute":                       noRouting,
	"UDPRoute":                       noRouting,
	"MutatingWebhookConfiguration":   noWebhooks,
	"ValidatingWebhookConfiguration": noWebhooks,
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
		return nil, otherVersionOf(kind), nil
	case ourName && meta.APIVersion == "":
		return nil, kindRule{}, field.Required(apiVersion, "use "+kind.APIVersion())
	case ourName && kind.retiredLoss != "" && (version.Group == kind.Group || version.Group == "extensions"):
		return nil, kindRule{warned, kind.retiredLoss + " by this version; use " + kind.APIVersion()}, nil
	case ourName && slices.Contains(retiredVersions, meta.APIVersion):
		detail := "this version is retired; use " + kind.APIVersion()
		return nil, kindRule{}, field.Invalid(apiVersion, meta.APIVersion, detail)
	case ourName && !custom:
		detail := fmt.Sprintf("a %s has apiVersion %s", kind.Kind, kind.APIVersion())
		return nil, kindRule{}, field.Invalid(apiVersion, meta.APIVersion, detail)
	case custom:
		return nil, needsOperator, nil
	}
	known := slices.Sorted(maps.Keys(otherKinds))
	for _, kind := range Kinds() {
		known = append(known, kind.Kind)
	}
	return nil, kindRule{}, field.Invalid(kindPath, meta.Kind, "unknown kind"+suggest(meta.Kind, known))
}

// otherVersionOf is for a manifest of a kind that is only stored, in a version that is not served.
func otherVersionOf(kind *Kind) kindRule {
	stored := "berth stores it only as " + kind.APIVersion()
	switch kind {
	case Autoscalers:
		return kindRule{warned, noAutoscaling.reason + "; " + stored}
	case DisruptionBudgets, PriorityClasses, IngressClasses:
		return kindRule{ignored, noEffect.reason + ", and " + stored}
	}
	return kindRule{warned, "nothing will come of it; " + stored}
}
