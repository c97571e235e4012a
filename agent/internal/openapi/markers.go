package openapi

import (
	_ "embed"
	"encoding/json"
	"reflect"
	"strconv"
	"strings"

	"k8s.io/kube-openapi/pkg/validation/spec"
)

// markers are what comments such as "+listType=map" say of a type or a field. Reflection cannot see them.
type markers map[string]string

const (
	listTypeMarker = "listType"
	listKeysMarker = "listMapKeys" // separated by commas
	mapTypeMarker  = "mapType"
	defaultMarker  = "default" // as JSON
	requiredMarker = "required"
)

// markerTable has a line for each type or field whose markers are not the implied ones. TestMarkers writes it.
//
//go:embed markers.txt
var markerTable string

// readMarkers returns the table's markers by the name of a type, or the path of a field.
func readMarkers() map[string]markers {
	table := map[string]markers{}
	for line := range strings.Lines(markerTable) {
		words := strings.Fields(line)
		if len(words) == 0 || words[0] == "#" {
			continue
		}
		table[words[0]] = markers{}
		for _, word := range words[1:] {
			name, value, _ := strings.Cut(word, "=")
			table[words[0]][name] = value
		}
	}
	return table
}

// impliedMarkers returns the markers that most fields of this type and with these tags have.
func (f field) impliedMarkers() markers {
	implied := markers{requiredMarker: strconv.FormatBool(!f.omitsEmpty)}
	switch kind := f.Type.Kind(); {
	case kind == reflect.Slice && f.Type.Elem().Kind() != reflect.Uint8:
		implied[listTypeMarker] = "atomic"
		if key := f.Tag.Get("patchMergeKey"); key != "" {
			implied[listTypeMarker], implied[listKeysMarker] = "map", key
		}
	case f.omitsEmpty:
	case kind == reflect.String:
		implied[defaultMarker] = `""`
	case kind == reflect.Int32, kind == reflect.Int64:
		implied[defaultMarker] = "0"
	}
	return implied
}

func (m markers) applyTo(s *spec.Schema) {
	if listType := m[listTypeMarker]; listType != "" {
		s.AddExtension(listTypeExtension, listType)
	}
	if keys := m[listKeysMarker]; keys != "" {
		var untyped []any // as in untypedKinds
		for key := range strings.SplitSeq(keys, ",") {
			untyped = append(untyped, key)
		}
		s.AddExtension(listKeysExtension, untyped)
	}
	if mapType := m[mapTypeMarker]; mapType != "" {
		s.AddExtension(mapTypeExtension, mapType)
	}
	if value := m[defaultMarker]; value != "" {
		_ = json.Unmarshal([]byte(value), &s.Default) // TestMarkers writes only JSON
	}
}
