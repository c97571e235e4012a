package status

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/rivo/uniseg"

	"berth/cmd/berth/internal/printer"
	"berth/cmd/berth/internal/terminal"
)

// section is a table with its header, and the command that lists all of it.
type section struct {
	rows    [][]string
	command string
}

// page prints lines, and counts what is left of the window.
type page struct {
	out    io.Writer
	screen *terminal.Screen
	room   int
}

func (p *page) print(text string) { _, _ = io.WriteString(p.out, text) }

// line prints a line in full, however many it takes on the screen.
func (p *page) line(spans ...terminal.Span) {
	var text strings.Builder
	length := 0
	for _, piece := range spans {
		text.WriteString(p.screen.Paint(piece.Color, piece.Text))
		length += uniseg.StringWidth(piece.Text)
	}
	width, _ := p.screen.Size()
	p.room -= max((length+width-1)/width, 1)
	p.print(text.String() + "\n")
}

// tables prints the sections that have rows. Each leaves room for the first rows of those after it.
func (p *page) tables(sections []section) {
	sections = slices.DeleteFunc(sections, func(sec section) bool { return len(sec.rows) == 1 })
	for i, sec := range sections {
		reserved := 0
		for _, later := range sections[i+1:] {
			reserved += min(len(later.rows), 3) + 1
		}
		p.table(sec, p.room-reserved)
	}
}

// table prints as much of a section as there is room for, and at least its first row.
func (p *page) table(sec section, room int) {
	lines := new(printer.Table).Lines(sec.rows)
	if shown := max(room-2, 2); len(lines) > shown+1 {
		lines = append(lines[:shown], fmt.Sprintf("and %d more; see '%s'", len(lines)-shown, sec.command))
	}
	p.print("\n" + p.screen.Fit(terminal.Bold.Span(lines[0])) + "\n")
	for _, line := range lines[1:] {
		p.print(p.screen.Fit(terminal.Plain.Span(line)) + "\n")
	}
	p.room -= len(lines) + 1
}
