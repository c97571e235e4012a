package describe

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/specs"
)

// writer writes the aligned, indented lines of a description.
type writer struct {
	out    *tabwriter.Writer
	indent string
}

// aligned gives fill a writer, and flushes its columns to out.
func aligned(out io.Writer, fill func(writer)) {
	columns := tabwriter.NewWriter(out, 0, 8, 2, ' ', 0)
	fill(writer{out: columns})
	_ = columns.Flush() // the caller's writer keeps the error
}

func (w writer) row(cells ...string) {
	for i := range cells {
		cells[i] = specs.Printable(cells[i])
	}
	_, _ = w.out.Write([]byte(w.indent + strings.Join(cells, "\t") + "\n"))
}

func (w writer) field(name, value string) { w.row(name+":", cmp.Or(value, specs.None)) }

// optional writes a field only if it has a value.
func (w writer) optional(name, value string) {
	if value != "" {
		w.field(name, value)
	}
}

func (w writer) time(name string, t metav1.Time) {
	if !t.IsZero() {
		w.field(name, t.Local().Format(time.RFC1123Z))
	}
}

// list writes a field with a line for each value.
func (w writer) list(name string, values []string) {
	if len(values) == 0 {
		w.field(name, "")
	}
	for i, value := range values {
		if i == 0 {
			w.row(name+":", value)
		} else {
			w.row("", value)
		}
	}
}

func (w writer) pairs(name, between string, pairs map[string]string) {
	var lines []string
	for _, key := range slices.Sorted(maps.Keys(pairs)) {
		if key != specs.LastAppliedAnnotation {
			lines = append(lines, key+between+pairs[key])
		}
	}
	w.list(name, lines)
}

// section writes a heading and returns the writer for what is under it.
func (w writer) section(name string) writer {
	w.row(name + ":")
	return w.indented()
}

func (w writer) indented() writer { return writer{w.out, w.indent + "  "} }

// table writes a section of rows under a header.
func (w writer) table(name string, header []string, rows [][]string) {
	if len(rows) == 0 {
		w.field(name, "")
		return
	}
	inner := w.section(name)
	rules := make([]string, len(header))
	for i, title := range header {
		rules[i] = strings.Repeat("-", len(title))
	}
	for _, row := range append([][]string{header, rules}, rows...) {
		inner.row(row...)
	}
	_ = w.out.Flush() // so that what follows is aligned on its own
}

func (w writer) heading(name string) {
	w.row()
	w.row(name)
	w.row("====")
}

// optionalValue writes a field only if it is set.
func optionalValue[T ~int32 | ~bool | ~string](w writer, name string, value *T) {
	if value != nil {
		w.field(name, fmt.Sprint(*value))
	}
}
