package specs

import (
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"
	utilvalidation "k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
)

// checks collects the errors of one object. This file has the checks that any kind may use.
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

func optionalMatches[T ~string](c *checks, path *field.Path, value *T, format func(string) []string) {
	if value != nil {
		c.matches(path, string(*value), format)
	}
}

func notNegative[T int32 | int64](c *checks, path *field.Path, value *T) {
	c.atLeast(path, int64(ptr.Deref(value, 0)), 0)
}

func (c *checks) atMost(path *field.Path, value, most int64, when string) {
	if value > most {
		c.add(field.Invalid(path, value, fmt.Sprintf("must be %d or less %s", most, when)))
	}
}

func (c *checks) maxItems(path *field.Path, items, most int) {
	if items > most {
		c.add(field.TooMany(path, items, most))
	}
}

// someItems checks the length of a list that may not be empty.
func (c *checks) someItems(path *field.Path, items, most int) {
	if items == 0 {
		c.add(field.Required(path, ""))
	}
	c.maxItems(path, items, most)
}

// exactlyOne checks that one alternative is given in a struct whose pointers are alternatives.
func exactlyOne[T corev1.VolumeSource | corev1.PersistentVolumeSource | corev1.VolumeProjection | corev1.EnvFromSource |
	corev1.EnvVarSource | corev1.ProbeHandler | corev1.LifecycleHandler](
	c *checks, path *field.Path, choice T, among string,
) {
	given := 0
	for _, value := range jsonFields(reflect.ValueOf(choice)) {
		if value.Kind() == reflect.Pointer && !value.IsNil() {
			given++
		}
	}
	if given != 1 {
		c.add(field.Required(path, "give exactly one of "+among))
	}
}

func (c *checks) labelSelector(path *field.Path, selector *metav1.LabelSelector) {
	c.add(metavalidation.ValidateLabelSelector(selector, metavalidation.LabelSelectorValidationOptions{}, path)...)
}

func (c *checks) port(path *field.Path, port intstr.IntOrString) {
	if port.Type == intstr.String {
		c.matches(path, port.StrVal, utilvalidation.IsValidPortName)
		return
	}
	for _, message := range utilvalidation.IsValidPortNum(int(port.IntVal)) {
		c.add(field.Invalid(path, port.IntVal, message))
	}
}

func (c *checks) optionalPort(path *field.Path, port *int32) {
	if port != nil {
		c.port(path, intstr.FromInt32(*port))
	}
}

func isAddress(text string) []string {
	if ip, err := netip.ParseAddr(text); err != nil || ip.Zone() != "" {
		return []string{"must be an IP address"}
	}
	return nil
}

// unchanged refuses a change of a top-level field.
func unchanged[T comparable](name string, next, old T) field.ErrorList {
	if next != old {
		return field.ErrorList{field.Invalid(field.NewPath(name), next, "field is immutable")}
	}
	return nil
}
