// Package waitfor waits for objects to meet a condition, as "kubectl wait" does.
package waitfor

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/util/jsonpath"

	"berth/specs"
)

// Condition is a value of --for.
type Condition struct {
	created, deleted bool
	// holds checks an object that exists.
	holds func(specs.Object) (bool, error)
}

// Parse reads create, delete, condition=NAME[=VALUE] or jsonpath={PATH}[=VALUE].
func Parse(text string) (Condition, error) {
	always := func(met bool) func(specs.Object) (bool, error) {
		return func(specs.Object) (bool, error) { return met, nil }
	}
	switch form, argument, _ := strings.Cut(text, "="); {
	case strings.EqualFold(text, "create"):
		return Condition{created: true, holds: always(true)}, nil
	case strings.EqualFold(text, "delete"):
		return Condition{deleted: true, holds: always(false)}, nil
	case strings.EqualFold(form, "condition") && argument != "":
		name, status, _ := strings.Cut(argument, "=")
		return Condition{holds: statusCondition{name, cmp.Or(status, "True")}.holds}, nil
	case strings.EqualFold(form, "jsonpath") && argument != "":
		field, err := parseFieldCondition(argument)
		return Condition{holds: field.holds}, err
	}
	return Condition{}, fmt.Errorf(
		"unrecognized condition: %q; use create, delete, condition=NAME[=VALUE] or jsonpath='{PATH}'[=VALUE]", text)
}

// statusCondition is an entry of status.conditions. Its type and status are compared without regard to case.
type statusCondition struct{ name, status string }

// holds does not trust a condition that was written for an earlier generation of the object.
func (want statusCondition) holds(obj specs.Object) (bool, error) {
	var read struct {
		Status struct {
			ObservedGeneration *int64
			Conditions         []struct {
				Type, Status       string
				ObservedGeneration *int64
			}
		}
	}
	doc, err := json.Marshal(obj)
	if err != nil {
		return false, err
	}
	if err := json.Unmarshal(doc, &read); err != nil {
		return false, err
	}
	for _, c := range read.Status.Conditions {
		if strings.EqualFold(c.Type, want.name) {
			observed := cmp.Or(c.ObservedGeneration, read.Status.ObservedGeneration)
			stale := observed != nil && *observed < obj.GetGeneration()
			return !stale && strings.EqualFold(c.Status, want.status), nil
		}
	}
	return false, nil
}

// fieldCondition is a field that must exist and, unless value is empty, have that value.
type fieldCondition struct {
	path  *jsonpath.JSONPath
	value string
}

func parseFieldCondition(text string) (c fieldCondition, err error) {
	parts := splitAtSingleEquals(text)
	switch {
	case len(parts) > 2 || parts[0] == "":
		return c, errors.New("jsonpath wait format must be --for=jsonpath='{.status.readyReplicas}'=3 " +
			"or --for=jsonpath='{.status.readyReplicas}'")
	case len(parts) == 2 && parts[1] == "":
		return c, errors.New("jsonpath wait has to have a value after equal sign")
	case len(parts) == 2:
		c.value = strings.Trim(parts[1], `'"`)
	}
	path := parts[0] // its braces and its first dot are optional
	if strings.HasPrefix(path, "{") && strings.HasSuffix(path, "}") {
		path = path[1 : len(path)-1]
	}
	if path == "" || strings.ContainsAny(path, "{}") {
		return c, fmt.Errorf("%q is not one path, such as {.status.phase}", parts[0])
	}
	c.path = jsonpath.New("wait").AllowMissingKeys(true)
	if err := c.path.Parse("{." + strings.TrimPrefix(path, ".") + "}"); err != nil {
		return c, fmt.Errorf("error parsing jsonpath %s: %w", parts[0], err)
	}
	return c, nil
}

// splitAtSingleEquals splits at each equals sign that is not in a filter such as [?(@.type=="Ready")].
func splitAtSingleEquals(text string) (parts []string) {
	start, depth := 0, 0
	for i, r := range text {
		switch {
		case r == '[':
			depth++
		case r == ']':
			depth--
		case r == '=' && depth <= 0:
			parts = append(parts, text[start:i])
			start = i + 1
		}
	}
	return append(parts, text[start:])
}

func (want fieldCondition) holds(obj specs.Object) (bool, error) {
	tree, err := runtime.DefaultUnstructuredConverter.ToUnstructured(specs.AsApplied(obj))
	if err != nil {
		return false, err
	}
	found, err := want.path.FindResults(tree)
	switch {
	case err != nil || len(found) == 0 || len(found[0]) == 0:
		return false, err
	case len(found[0]) > 1:
		return false, errors.New("given jsonpath expression matches more than one value")
	case want.value == "":
		return true, nil
	}
	value := found[0][0].Interface()
	if kind := reflect.ValueOf(value).Kind(); kind == reflect.Map || kind == reflect.Slice {
		return false, errors.New("jsonpath leads to a nested object or list which is not supported")
	}
	return strings.TrimSpace(fmt.Sprint(value)) == strings.TrimSpace(want.value), nil
}
