package specs

import (
	"encoding/json"
	"fmt"

	jsonpatch "github.com/evanphx/json-patch/v5"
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
	merged := []byte(edit(manifest.JSON, func(doc members) {
		doc["metadata"] = edit(doc["metadata"], func(metadata members) {
			metadata["annotations"] = edit(metadata["annotations"], func(annotations members) {
				annotations[LastAppliedAnnotation] = quote(string(manifest.JSON) + "\n")
			})
		})
	}))
	if current != nil {
		var err error
		if merged, err = mergeThreeWays(current, merged); err != nil {
			return nil, fmt.Errorf("merging with the last applied manifest: %w", err)
		}
	}
	next, errs := KindOf(manifest.Object).Decode(merged)
	return next, errs.ToAggregate()
}

func mergeThreeWays(current Object, modified []byte) ([]byte, error) {
	live, err := json.Marshal(current)
	if err != nil {
		return nil, err
	}
	schema, err := strategicpatch.NewPatchMetaFromStruct(current)
	if err != nil {
		return nil, err
	}
	original := []byte(current.GetAnnotations()[LastAppliedAnnotation])
	patch, err := strategicpatch.CreateThreeWayMergePatch(original, modified, live, schema, true)
	if err != nil {
		return nil, err
	}
	return strategicpatch.StrategicMergePatchUsingLookupPatchMeta(live, patch, schema)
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
		options := jsonpatch.NewApplyOptions()
		options.AccumulatedCopySizeLimit = MaxObjectBytes
		return operations.ApplyWithOptions(live, options)
	default:
		return nil, fmt.Errorf("unknown patch type %q", patchType)
	}
}
