package specs

import (
	"encoding/json"
	"iter"
	"reflect"
	"strings"
)

// jsonFields yields the fields of an API struct under the names that manifests
// use. The fields of an inlined struct count as its parent's.
func jsonFields(parent reflect.Value) iter.Seq2[string, reflect.Value] {
	return func(yield func(string, reflect.Value) bool) {
		for declared, value := range parent.Fields() {
			name, _, _ := strings.Cut(declared.Tag.Get("json"), ",")
			switch {
			case declared.Anonymous && name == "":
				for name, value := range jsonFields(value) {
					if !yield(name, value) {
						return
					}
				}
			case name != "" && name != "-":
				if !yield(name, value) {
					return
				}
			}
		}
	}
}

// isScalar reports whether a type is written as one value. Quantities, times
// and ports are structs in Go, but they are such values in a manifest.
func isScalar(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Struct:
		return reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]())
	case reflect.Slice:
		return t.Elem().Kind() == reflect.Uint8
	case reflect.Pointer, reflect.Map:
		return false
	default:
		return true
	}
}

// isUnset reports whether a field is empty or zero. A pointer to a zero value counts as set.
func isUnset(v reflect.Value) bool {
	switch {
	case v.Kind() == reflect.Slice || v.Kind() == reflect.Map:
		return v.Len() == 0
	case v.Kind() == reflect.Struct && !isScalar(v.Type()):
		for _, child := range jsonFields(v) {
			if !isUnset(child) {
				return false
			}
		}
		return true
	default:
		return v.IsZero()
	}
}
