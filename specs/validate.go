package specs

import (
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/util/sets"
	utilvalidation "k8s.io/apimachinery/pkg/util/validation"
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
	return errs, slices.Concat(warnings, KindOf(obj).rules.warnings(obj), singleHostWarnings(obj))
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

// checks collects the errors of one object.
type checks struct{ errs field.ErrorList }

func (c *checks) add(errs ...*field.Error) { c.errs = append(c.errs, errs...) }

func (c *checks) atLeast(path *field.Path, value, least int64) {
	if value < least {
		c.add(field.Invalid(path, value, "must be "+strconv.FormatInt(least, 10)+" or more"))
	}
}

func (c *checks) required(path *field.Path, value string) {
	if value == "" {
		c.add(field.Required(path, ""))
	}
}

// matches requires a value, and adds the errors of one of apimachinery's format checks.
func (c *checks) matches(path *field.Path, value string, format func(string) []string) {
	c.required(path, value)
	if value == "" {
		return
	}
	for _, message := range format(value) {
		c.add(field.Invalid(path, value, message))
	}
}

func oneOf[T ~string](c *checks, path *field.Path, value T, allowed ...T) {
	if !slices.Contains(allowed, value) {
		c.add(field.NotSupported(path, value, allowed))
	}
}

// unique checks that a value has not been seen before.
func (c *checks) unique(path *field.Path, value string, seen sets.Set[string]) {
	if value != "" && seen.Has(value) {
		c.add(field.Duplicate(path, value))
	}
	seen.Insert(value)
}

// nameIsLabel checks that an object's name is a DNS label.
func (c *checks) nameIsLabel(name string) {
	if len(utilvalidation.IsDNS1123Subdomain(name)) == 0 { // or else it has been refused already
		c.matches(metadataPath.Child("name"), name, utilvalidation.IsDNS1123Label)
	}
}
