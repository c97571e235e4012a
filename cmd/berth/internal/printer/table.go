package printer

import (
	"io"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"berth/cmd/berth/internal/human"
	"berth/specs"
)

// Table prints rows in columns. It remembers its widths, so that the rows of a watch stay in line.
type Table struct{ widths []int }

// Print prints rows in columns.
func (t *Table) Print(w io.Writer, rows [][]string) {
	for _, text := range t.Lines(rows) {
		write(w, text+"\n")
	}
}

// Lines returns a line for each row.
func (t *Table) Lines(rows [][]string) (lines []string) {
	const gap, narrowest = 3, 3
	for _, row := range rows {
		for i := range row {
			row[i] = specs.Printable(row[i])
			if i == len(t.widths) {
				t.widths = append(t.widths, narrowest)
			}
			t.widths[i] = max(t.widths[i], utf8.RuneCountInString(row[i]))
		}
	}
	for _, row := range rows {
		var line strings.Builder
		for i, cell := range row {
			line.WriteString(cell + strings.Repeat(" ", t.widths[i]+gap-utf8.RuneCountInString(cell)))
		}
		lines = append(lines, strings.TrimRight(line.String(), " "))
	}
	return lines
}

// Layout says which columns a table of objects has.
type Layout struct {
	Wide, NoHeaders, ShowLabels, AllNamespaces bool
	// WithKind puts the kind before each name.
	WithKind bool
	// Endpoints returns the cell of a Service that the Service itself cannot fill.
	Endpoints func(service specs.Object) string
}

// Print prints a table for each run of objects of one kind.
func (l Layout) Print(w io.Writer, objects []specs.Object) {
	for len(objects) > 0 {
		kind := specs.KindOf(objects[0])
		n := slices.IndexFunc(objects, func(obj specs.Object) bool { return specs.KindOf(obj) != kind })
		if n < 0 {
			n = len(objects)
		}
		new(Table).Print(w, l.Rows(objects[:n], !l.NoHeaders))
		objects = objects[n:]
		if len(objects) > 0 && !l.NoHeaders {
			write(w, "\n")
		}
	}
}

// Rows lays out one or more objects of one kind.
func (l Layout) Rows(objects []specs.Object, withHeader bool) (rows [][]string) {
	kind := specs.KindOf(objects[0])
	columns := kind.Columns
	add := func(namespace string, cell func(int) string, labels string) {
		var row []string
		if l.AllNamespaces && !kind.NodeWide {
			row = append(row, namespace)
		}
		for i, column := range columns {
			if column.Priority == 0 || l.Wide {
				row = append(row, cell(i))
			}
		}
		if l.ShowLabels {
			row = append(row, labels)
		}
		rows = append(rows, row)
	}
	if withHeader {
		add("NAMESPACE", func(i int) string { return strings.ToUpper(columns[i].Name) }, "LABELS")
	}
	for _, obj := range objects {
		cells := specs.Row(obj, time.Now())
		if kind == specs.Services {
			cells[specs.EndpointsColumn] = l.Endpoints(obj)
		}
		add(obj.GetNamespace(), func(i int) string {
			if l.WithKind && columns[i].Format == "name" {
				return specs.Ref(obj)
			}
			return cells[i]
		}, labels.FormatLabels(obj.GetLabels()))
	}
	return rows
}

// EventRows lays out events as "berth events" shows them.
func (l Layout) EventRows(events []specs.Object, withHeader bool) (rows [][]string) {
	add := func(cells ...string) {
		if !l.AllNamespaces {
			cells = cells[1:]
		}
		rows = append(rows, cells)
	}
	if withHeader {
		add("NAMESPACE", "LAST SEEN", "TYPE", "REASON", "OBJECT", "MESSAGE")
	}
	for _, obj := range events {
		e := obj.(*corev1.Event)
		about := e.InvolvedObject.Kind + "/" + e.InvolvedObject.Name
		add(e.Namespace, human.LastSeen(e), e.Type, e.Reason, about, strings.TrimSpace(e.Message))
	}
	return rows
}
