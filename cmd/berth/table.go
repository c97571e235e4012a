package main

import (
	"strings"
	"unicode/utf8"

	"berth/specs"
)

// table prints rows in columns. It remembers its widths, so that the rows of a watch stay in line.
type table struct{ widths []int }

// unknown is in a cell that could not be filled.
const unknown = "<unknown>"

func (t *table) print(s *session, rows [][]string) {
	for _, text := range t.layOut(rows) {
		s.print(text + "\n")
	}
}

func (t *table) layOut(rows [][]string) (lines []string) {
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
