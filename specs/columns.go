package specs

import (
	"cmp"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/duration"
)

// None fills a cell that has no value.
const None = "<none>"

// columns defines a table's columns from two comma-separated lists: the default ones, and those that -o wide adds.
func columns(always, wide string) (defined []metav1.TableColumnDefinition) {
	for priority, names := range []string{always, wide} {
		for name := range strings.FieldsFuncSeq(names, func(r rune) bool { return r == ',' }) {
			column := metav1.TableColumnDefinition{Name: name, Type: "string", Priority: int32(priority)}
			if name == "Name" {
				column.Format = "name"
			}
			defined = append(defined, column)
		}
	}
	return defined
}

// Row returns an object's cells, one for each of its kind's Columns.
func Row(obj Object, now time.Time) []string { return KindOf(obj).rules.row(obj, now) }

// Selectable returns the fields of an object that a field selector can test.
func Selectable(obj Object) fields.Set {
	set := fields.Set{"metadata.name": obj.GetName(), "metadata.namespace": obj.GetNamespace()}
	maps.Copy(set, KindOf(obj).rules.selectable(obj))
	return set
}

// Age says how long ago something was, as in "3m20s".
func Age(then metav1.Time, now time.Time) string {
	if then.IsZero() {
		return "<unknown>"
	}
	return duration.HumanDuration(now.Sub(then.Time))
}

func count(n int32) string { return strconv.Itoa(int(n)) }

func phaseCell[Phase ~string](meta metav1.ObjectMeta, phase Phase) string {
	if meta.DeletionTimestamp != nil {
		return "Terminating"
	}
	return string(phase)
}

func firstFew(items []string) string {
	const shown = 3
	if len(items) > shown {
		return fmt.Sprintf("%s + %d more...", strings.Join(items[:shown], ","), len(items)-shown)
	}
	return cmp.Or(strings.Join(items, ","), None)
}
