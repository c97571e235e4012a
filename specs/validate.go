package specs

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

var (
	metadataPath = field.NewPath("metadata")
	specPath     = field.NewPath("spec")
	templatePath = specPath.Child("template")
)

// Validate checks a defaulted object. It returns an error for everything that is invalid or that berth cannot run, and
// a warning for everything that berth ignores.
func Validate(obj Object) (errs field.ErrorList, warnings []string) {
	errs = slices.Concat(ValidateMetadata(obj), KindOf(obj).rules.validate(obj),
		validateProgressDeadline(obj), validateRollbackData(obj))
	refused, warnings := checkSupport(obj)
	errs = append(errs, refused...)
	if IsClosed(obj) {
		errs = slices.DeleteFunc(errs, isUnenforced)
		warnings = append(warnings, "it answers every request with 403, because of the annotation "+ClosedAnnotation)
	}
	return errs, slices.Concat(warnings, KindOf(obj).rules.warnings(obj), singleHostWarnings(obj),
		misspeltAnnotationWarnings(obj), dataAnnotationWarnings(obj))
}

// ValidateMetadata checks an object's name, namespace, labels, annotations and owners.
func ValidateMetadata(obj Object) field.ErrorList {
	// The applied manifest is bounded by MaxObjectBytes, not by the limit on annotations.
	if _, ok := obj.GetAnnotations()[LastAppliedAnnotation]; ok {
		obj = Copy(obj)
		delete(obj.GetAnnotations(), LastAppliedAnnotation)
	}
	kind := KindOf(obj)
	validateName := validation.NameIsDNSSubdomain
	if kind.validateName != nil {
		validateName = kind.validateName
	}
	return validation.ValidateObjectMetaAccessor(obj, !kind.NodeWide, validateName, metadataPath)
}
