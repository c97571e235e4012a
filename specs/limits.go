package specs

import (
	"encoding/json"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/util/validation/field"
)

// A limit on bytes does not bound memory: two bytes of YAML become a few hundred bytes of parse tree, and an empty
// container a struct of that size. So values are counted too. Each scalar, key, list and map is one value.
const (
	// MaxApplyObjects bounds the objects of one apply, including skipped ones.
	MaxApplyObjects   = 10_000
	maxApplyValues    = 500_000
	maxDocumentValues = 300_000
	maxDocumentDepth  = 100
	// The patch libraries hold a copy of each level. No field of an object is half as deep.
	maxRequestDepth    = 32
	maxPatchOperations = 1000
	// maxEntries bounds the entries of all lists and maps in an object.
	maxEntries = 20_000
	// maxMergedEntries is the longest list that apply merges by its keys, which takes quadratic time.
	maxMergedEntries = 500
	// MaxProblems is how many problems are reported at once.
	MaxProblems = 1000
)

// Limits on what is stored. An existing object has a higher limit than a new one, so that every accepted object can
// still be edited after it has gained defaults, a status and the last-applied annotation.
const (
	// MaxStoredBytes bounds an object as the API sends it.
	MaxStoredBytes   = maxCreatedBytes + 1<<20
	maxCreatedBytes  = 4 * MaxObjectBytes
	maxStoredEntries = 3 * maxEntries
	// maxNewPodsBytes and maxPodsBytes bound a workload's template times its replicas.
	maxNewPodsBytes = 32 << 20
	maxPodsBytes    = maxNewPodsBytes + 4<<20
)

// ErrTooLarge is wrapped by the error about an input that is past a limit.
var ErrTooLarge = errors.New("too large")

var (
	errTooManyBytes = fmt.Errorf("%w: the limits are 3 MiB for one object and 32 MiB for one apply, "+
		"with YAML aliases expanded", ErrTooLarge)
	errTooManyObjects = fmt.Errorf("%w: one apply may have %d objects", ErrTooLarge, MaxApplyObjects)
	errTooManyValues  = fmt.Errorf("%w: one document may have %d keys and values, and one apply or request %d",
		ErrTooLarge, maxDocumentValues, maxApplyValues)
	errTooManyEntries = fmt.Errorf("%w: the lists and maps of one object may have %d entries together",
		ErrTooLarge, maxEntries)
	errTooDeep = fmt.Errorf("%w: lists and maps may be nested %d deep in a manifest, and %d deep in a request",
		ErrTooLarge, maxDocumentDepth, maxRequestDepth)
	errTooManyOperations = fmt.Errorf("%w: a JSON patch may have %d operations", ErrTooLarge, maxPatchOperations)
	errTooManyProblems   = fmt.Errorf("there are more problems; only the first %d are listed", MaxProblems)
)

// documentSize is the size of a document as JSON.
type documentSize struct{ bytes, values, depth int }

// check returns the error for the limit on one document that e exceeds, if any.
func (e documentSize) check() error {
	switch {
	case e.bytes > MaxApplyBytes:
		return errTooManyBytes
	case e.values > maxDocumentValues:
		return errTooManyValues
	case e.depth > maxDocumentDepth:
		return errTooDeep
	}
	return nil
}

// CheckJSON refuses the body of a request that would take too much memory to decode. It does not check the syntax.
func CheckJSON(data []byte) error {
	switch e := measureJSON(data); {
	case e.values > maxApplyValues:
		return errTooManyValues
	case e.depth > maxRequestDepth:
		return errTooDeep
	}
	return nil
}

// FirstErrors cuts a list of errors down to as many as are reported at once.
func FirstErrors(errs field.ErrorList) field.ErrorList { return errs[:min(len(errs), MaxProblems)] }

// checkStoredSize refuses an object that could not be sent back for an edit. old is nil for a new object.
func checkStoredSize(next, old Object) field.ErrorList {
	limit := MaxStoredBytes
	if old == nil {
		limit = maxCreatedBytes
	}
	if Size(next) <= limit/2 { // Size counts all text, and the field names add less than as much again
		return nil
	}
	if data, _ := json.Marshal(next); len(data) <= limit { // an API type cannot fail
		return nil
	}
	return field.ErrorList{field.Forbidden(metadataPath, fmt.Sprintf(
		"too large: with its defaults and its applied manifest, an object may come to %d MiB of JSON", limit>>20))}
}

// checkPodsSize refuses a workload whose pods would not fit in one commit. old is nil for a new one.
func checkPodsSize(next, old Object) field.ErrorList {
	measure := func(workload Object) (pods, each int64) {
		template, _ := PodTemplateOf(workload)
		return int64(PodCountsOf(workload).Desired), int64(Size(template))
	}
	pods, each := measure(next)
	limit := int64(maxNewPodsBytes)
	if old != nil {
		if oldPods, oldEach := measure(old); pods <= oldPods {
			limit = max(maxPodsBytes, oldPods*oldEach)
		}
	}
	if pods*each <= limit {
		return nil
	}
	return field.ErrorList{field.Invalid(podCountPath(next), pods, fmt.Sprintf(
		"too large: each pod takes %d KiB for its template, and the pods of one workload may take %d MiB together",
		each>>10, maxNewPodsBytes>>20))}
}
