package main

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/specs"
)

// sheet writes the aligned, indented lines of a description.
type sheet struct {
	out    *tabwriter.Writer
	indent string
}

func (s *session) sheet(fill func(sheet)) {
	out := tabwriter.NewWriter(s, 0, 8, 2, ' ', 0)
	fill(sheet{out: out})
	_ = out.Flush() // the session keeps the error
}

func (p sheet) row(cells ...string) {
	for i := range cells {
		cells[i] = specs.Printable(cells[i])
	}
	_, _ = p.out.Write([]byte(p.indent + strings.Join(cells, "\t") + "\n"))
}

func (p sheet) field(name, value string) { p.row(name+":", cmp.Or(value, specs.None)) }

// optional writes a field only if it has a value.
func (p sheet) optional(name, value string) {
	if value != "" {
		p.field(name, value)
	}
}

func (p sheet) time(name string, t metav1.Time) {
	if !t.IsZero() {
		p.field(name, t.Local().Format(time.RFC1123Z))
	}
}

// list writes a field with a line for each value.
func (p sheet) list(name string, values []string) {
	if len(values) == 0 {
		p.field(name, "")
	}
	for i, value := range values {
		if i == 0 {
			p.row(name+":", value)
		} else {
			p.row("", value)
		}
	}
}

func (p sheet) pairs(name, between string, pairs map[string]string) {
	var lines []string
	for _, key := range slices.Sorted(maps.Keys(pairs)) {
		if key != specs.LastAppliedAnnotation {
			lines = append(lines, key+between+pairs[key])
		}
	}
	p.list(name, lines)
}

// section writes a heading and returns the sheet for what is under it.
func (p sheet) section(name string) sheet {
	p.row(name + ":")
	return p.indented()
}

func (p sheet) indented() sheet { return sheet{p.out, p.indent + "  "} }

// table writes a section of rows under a header.
func (p sheet) table(name string, header []string, rows [][]string) {
	if len(rows) == 0 {
		p.field(name, "")
		return
	}
	inner := p.section(name)
	rules := make([]string, len(header))
	for i, title := range header {
		rules[i] = strings.Repeat("-", len(title))
	}
	for _, row := range append([][]string{header, rules}, rows...) {
		inner.row(row...)
	}
	_ = p.out.Flush() // so that what follows is aligned on its own
}
