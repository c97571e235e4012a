package specs

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/xrash/smetrics"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// members is a JSON object whose values are not decoded yet.
type members map[string]json.RawMessage

// wholeNumber matches an integer that a tool has written as a float, as in "replicas": 3.0.
var wholeNumber = lazyRegexp(`^(-?\d+)\.0+$`)

// hugeExponent matches an exponent that would keep resource.ParseQuantity busy for hours.
var hugeExponent = lazyRegexp(`[eE][-+]?0*[1-9]\d\d`)

const maxQuantityLength = 64

func isOversizedQuantity(text []byte) bool {
	return len(text) > maxQuantityLength || hugeExponent().Match(text)
}

// decoder reads one object.
type decoder struct {
	checks
	remaining int // how many more entries of lists and maps are allowed
}

// fits subtracts a list's or a map's entries from the limit, or adds an error and returns false.
func (c *decoder) fits(path *field.Path, entries int) bool {
	if entries > c.remaining {
		c.add(field.Forbidden(path, errTooManyEntries.Error()))
		return false
	}
	c.remaining -= entries
	return true
}

// Decode reads an object of this kind from JSON. Unlike a JSON library it goes
// on after a mistake, and reports each unknown field and each value of the wrong
// type by its full path. The object holds everything that could be read.
func (k *Kind) Decode(data []byte) (Object, field.ErrorList) { return k.decode(data, maxEntries) }

// DecodeStored is Decode for an edit of a stored object, which has gained entries since it was accepted.
func (k *Kind) DecodeStored(data []byte) (Object, field.ErrorList) {
	return k.decode(data, maxStoredEntries)
}

func (k *Kind) decode(data []byte, entries int) (Object, field.ErrorList) {
	obj := k.New()
	c := decoder{remaining: entries}
	c.decode(nil, bytes.TrimSpace(data), reflect.ValueOf(obj).Elem())
	if got := obj.GetObjectKind().GroupVersionKind(); got.Kind != k.Kind || !k.serves(got.GroupVersion().String()) {
		given := got.GroupVersion().String() + " " + got.Kind
		c.add(field.Invalid(field.NewPath("kind"), given, "must be "+k.APIVersion()+" "+k.Kind))
	}
	if k == Secrets {
		hideValues(c.errs)
	}
	return obj, c.errs
}

func (c *decoder) decode(path *field.Path, raw json.RawMessage, into reflect.Value) {
	switch {
	case string(raw) == "null":
	case into.Kind() == reflect.Pointer:
		into.Set(reflect.New(into.Type().Elem()))
		c.decode(path, raw, into.Elem())
	case into.Type() == reflect.TypeFor[resource.Quantity]() && isOversizedQuantity(raw):
		c.wrongType(path, raw, "must be a quantity such as 500m or 2Gi")
	case isScalar(into.Type()):
		if whole := wholeNumber().FindSubmatch(raw); whole != nil && into.Kind() != reflect.String {
			raw = whole[1]
		}
		if err := json.Unmarshal(raw, into.Addr().Interface()); err != nil {
			c.wrongType(path, raw, expectation(into.Type(), raw, err))
		}
	case into.Kind() == reflect.Slice:
		var items []json.RawMessage
		if json.Unmarshal(raw, &items) != nil {
			c.wrongType(path, raw, "must be a list")
			return
		}
		if !c.fits(path, len(items)) {
			return
		}
		into.Set(reflect.MakeSlice(into.Type(), len(items), len(items)))
		for i, item := range items {
			c.decode(path.Index(i), item, into.Index(i))
		}
	default:
		var given members
		switch {
		case json.Unmarshal(raw, &given) != nil:
			c.wrongType(path, raw, "must be a map of names to values")
		case into.Kind() == reflect.Map:
			c.decodeMap(path, given, into)
		default:
			c.decodeStruct(path, given, into)
		}
	}
}

func (c *decoder) decodeMap(path *field.Path, given members, into reflect.Value) {
	if !c.fits(path, len(given)) {
		return
	}
	into.Set(reflect.MakeMapWithSize(into.Type(), len(given)))
	for _, key := range slices.Sorted(maps.Keys(given)) {
		value := reflect.New(into.Type().Elem()).Elem()
		c.decode(path.Key(key), given[key], value)
		into.SetMapIndex(reflect.ValueOf(key).Convert(into.Type().Key()), value)
	}
}

func (c *decoder) decodeStruct(path *field.Path, given members, into reflect.Value) {
	var known []string
	for name, value := range jsonFields(into) {
		known = append(known, name)
		if raw, ok := given[name]; ok {
			c.decode(path.Child(name), raw, value)
			delete(given, name)
		}
	}
	if !c.fits(path, len(given)) {
		return
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		c.add(field.Forbidden(path.Child(name), unknownField+suggest(name, known)))
	}
}

const unknownField = "unknown field"

// IsUnknownField reports whether an error of Decode is about a field that its kind does not have.
func IsUnknownField(err *field.Error) bool { return strings.HasPrefix(err.Detail, unknownField) }

// suggest returns a "did you mean" hint with the known word closest to a misspelt one, or "".
func suggest(word string, known []string) string {
	best := closest(word, known)
	if best == "" {
		return ""
	}
	return fmt.Sprintf("; did you mean %q?", best)
}

// closest returns the known word that is most like a word, or "" if none is close.
func closest(word string, known []string) string {
	best, bestScore := "", 0.88
	for _, candidate := range known {
		if len(word) > 2*len(candidate) {
			continue
		}
		if score := smetrics.JaroWinkler(strings.ToLower(word), strings.ToLower(candidate), 0.7, 4); score > bestScore {
			best, bestScore = candidate, score
		}
	}
	return best
}

func (c *decoder) wrongType(path *field.Path, raw json.RawMessage, want string) {
	const longest = 60
	if len(raw) > longest {
		c.add(field.TypeInvalid(path, field.OmitValueType{}, want))
		return
	}
	c.add(field.TypeInvalid(path, raw, want))
}

// expectation describes, in a manifest's terms, the value that a field needs.
func expectation(t reflect.Type, raw json.RawMessage, err error) string {
	switch {
	case t == reflect.TypeFor[intstr.IntOrString]():
		return "must be a whole number or text"
	case t.Kind() == reflect.String && (bytes.HasPrefix(raw, []byte("{")) || bytes.HasPrefix(raw, []byte("["))):
		return "must be text"
	case t.Kind() == reflect.String:
		return "must be text; put it in quotes"
	case t.Kind() == reflect.Slice:
		return "must be base64; plain text goes in a Secret's stringData or a ConfigMap's data"
	case t.Kind() == reflect.Bool:
		return "must be true or false, without quotes"
	case t.Kind() == reflect.Int32 || t.Kind() == reflect.Int64:
		return fmt.Sprintf("must be a whole number of %d bits, without quotes", t.Bits())
	default:
		return err.Error()
	}
}
