package specs

import (
	"encoding/json"
	"fmt"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
)

// Merge returns what an object becomes when a manifest is applied to it.
// current is nil if the object does not exist.
//
// This is the three-way merge of "kubectl apply", recorded in the same
// annotation: a field that the last manifest had and this one lacks is removed,
// and a field that neither names, such as replicas set by "scale", stays.
func Merge(current Object, manifest Manifest) (Object, error) {
	merged := []byte(editAt(manifest.JSON, []string{"metadata", "annotations"}, func(annotations members) {
		annotations[LastAppliedAnnotation] = quote(string(manifest.JSON) + "\n")
	}))
	if current != nil {
		var err error
		if merged, err = mergeThreeWays(current, manifest.Object, merged); err != nil {
			return nil, fmt.Errorf("merging with the last applied manifest: %w", err)
		}
	}
	next, errs := KindOf(manifest.Object).DecodeStored(merged)
	return next, FirstErrors(errs).ToAggregate()
}

func mergeThreeWays(current, wanted Object, modified []byte) ([]byte, error) {
	live, err := json.Marshal(Convert(current, VersionOf(wanted)))
	if err != nil {
		return nil, err
	}
	if VersionOf(AsApplied(current)) != VersionOf(wanted) {
		// The last manifest was in another version, so the merge could not tell which of these fields to remove.
		live = withoutFields(live, []string{"spec"}, KindOf(current).versionedFields)
	}
	schema, err := strategicpatch.NewPatchMetaFromStruct(current)
	if err != nil {
		return nil, err
	}
	original := []byte(current.GetAnnotations()[LastAppliedAnnotation])
	for _, obj := range []Object{current, wanted} {
		live = withoutAmbiguousLists(live, obj)
		original = withoutAmbiguousLists(original, obj)
	}
	patch, err := strategicpatch.CreateThreeWayMergePatch(original, modified, live, schema, true)
	if err != nil {
		return nil, err
	}
	return strategicpatch.StrategicMergePatchUsingLookupPatchMeta(live, patch, schema)
}

// withoutAmbiguousLists removes a list from a document if the same list in obj has duplicate merge keys, or is very
// long. Apply then replaces the list whole. A merge would lose one of port 53/TCP and port 53/UDP.
func withoutAmbiguousLists(document json.RawMessage, obj Object) json.RawMessage {
	if len(document) == 0 {
		return document
	}
	document = withoutFields(document, []string{"spec"}, KindOf(obj).rules.ambiguousLists(obj))
	spec, path, ok := PodSpecOf(obj)
	if !ok {
		return document
	}
	at := strings.Split(path.String(), ".")
	document = withoutFields(document, at, ambiguousPodLists(spec))
	byContainer := map[string][]string{}
	for c := range AllContainers(spec) {
		if lists := ambiguousContainerLists(c); len(lists) > 0 {
			byContainer[c.Name] = append(byContainer[c.Name], lists...)
		}
	}
	if len(byContainer) == 0 {
		return document
	}
	return editAt(document, at, func(spec members) { dropContainerLists(spec, byContainer) })
}

func ambiguousPodLists(spec *corev1.PodSpec) []string {
	ip := func(a corev1.HostAlias) string { return a.IP }
	name := func(s corev1.LocalObjectReference) string { return s.Name }
	topologyKey := func(c corev1.TopologySpreadConstraint) string { return c.TopologyKey }
	return trueKeys(map[string]bool{
		"containers":                len(spec.Containers) > maxMergedEntries,
		"initContainers":            len(spec.InitContainers) > maxMergedEntries,
		"volumes":                   len(spec.Volumes) > maxMergedEntries,
		"hostAliases":               isAmbiguous(spec.HostAliases, ip),
		"imagePullSecrets":          isAmbiguous(spec.ImagePullSecrets, name),
		"topologySpreadConstraints": isAmbiguous(spec.TopologySpreadConstraints, topologyKey),
	})
}

func ambiguousContainerLists(c *corev1.Container) []string {
	return trueKeys(map[string]bool{
		"volumeMounts": len(c.VolumeMounts) > maxMergedEntries,
		"ports":        isAmbiguous(c.Ports, func(p corev1.ContainerPort) int32 { return p.ContainerPort }),
		"env":          isAmbiguous(c.Env, func(v corev1.EnvVar) string { return v.Name }),
	})
}

func trueKeys(set map[string]bool) (keys []string) {
	for key, isTrue := range set {
		if isTrue {
			keys = append(keys, key)
		}
	}
	return keys
}

// withoutFields removes some fields from the JSON object at a path.
func withoutFields(document json.RawMessage, path, names []string) json.RawMessage {
	if len(names) == 0 {
		return document
	}
	return editAt(document, path, func(object members) {
		for _, name := range names {
			delete(object, name)
		}
	})
}

// dropContainerLists removes from each container of a pod spec the lists that byContainer has for its name.
func dropContainerLists(podSpec members, byContainer map[string][]string) {
	for _, group := range []string{"initContainers", "containers"} {
		var containers []members
		if json.Unmarshal(podSpec[group], &containers) != nil {
			continue
		}
		for _, c := range containers {
			var name string
			_ = json.Unmarshal(c["name"], &name) // one without a name matches none
			for _, list := range byContainer[name] {
				delete(c, list)
			}
		}
		podSpec[group], _ = json.Marshal(containers) // every member is valid JSON
	}
}

// isAmbiguous reports whether a list has a duplicate or empty merge key, or is too long to merge. Charts leave an empty
// key for a pull secret that is not set.
func isAmbiguous[T any, K comparable](list []T, key func(T) K) bool {
	var none K
	keys := map[K]bool{none: true}
	for _, entry := range list {
		keys[key(entry)] = true
	}
	return len(keys) <= len(list) || len(list) > maxMergedEntries
}

// Patchable is a pointer to an API struct, whose tags say how its lists merge.
type Patchable interface{ GetName() string }

// PatchTypes lists the kinds of patch that Patch understands.
var PatchTypes = []types.PatchType{types.JSONPatchType, types.MergePatchType, types.StrategicMergePatchType}

// Patch returns an object as JSON with a patch applied.
func Patch(current Patchable, patchType types.PatchType, patch []byte) ([]byte, error) {
	live, err := json.Marshal(current)
	if err != nil {
		return nil, err
	}
	switch patchType {
	case types.StrategicMergePatchType:
		return strategicpatch.StrategicMergePatch(live, patch, current)
	case types.MergePatchType:
		return jsonpatch.MergePatch(live, patch)
	case types.JSONPatchType:
		operations, err := jsonpatch.DecodePatch(patch)
		if err != nil {
			return nil, err
		}
		if len(operations) > maxPatchOperations {
			return nil, errTooManyOperations
		}
		options := jsonpatch.NewApplyOptions()
		options.AccumulatedCopySizeLimit = MaxObjectBytes
		return operations.ApplyWithOptions(live, options)
	default:
		return nil, fmt.Errorf("unknown patch type %q", patchType)
	}
}
