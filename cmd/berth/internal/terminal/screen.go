// Package terminal draws coloured, redrawable text on a terminal, and follows the terminal's size.
package terminal

import (
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/rivo/uniseg"
	"golang.org/x/term"

	"berth/specs"
)

// Color is a parameter of the terminal's SGR sequence.
type Color string

// The colours and weights that berth uses.
const (
	Plain  Color = ""
	Bold   Color = "1"
	Faint  Color = "2"
	Red    Color = "31"
	Green  Color = "32"
	Yellow Color = "33"
)

// Span is a piece of a line.
type Span struct {
	Color Color
	Text  string
}

// Span returns a text in this colour.
func (c Color) Span(text string) Span { return Span{c, text} }

// Screen is a terminal whose last lines, the frame, can be drawn again. A nil Screen is a pipe.
//
// It never hides the cursor or sets a mode, and it writes whole frames, so no signal can leave
// the terminal in a bad state.
type Screen struct {
	out  io.Writer
	size func() (width, height int)
	// frame is what was drawn last.
	frame string
}

// New returns a screen that writes to out. The caller's writer must keep any write error.
func New(out io.Writer, size func() (width, height int)) *Screen {
	return &Screen{out: out, size: size}
}

// Stdout returns a screen for out, which leads to standard output, or nil if that is not a capable terminal.
func Stdout(out io.Writer) *Screen {
	fd := int(os.Stdout.Fd())
	if !term.IsTerminal(fd) || os.Getenv("TERM") == "dumb" {
		return nil
	}
	return New(out, func() (width, height int) {
		width, height, _ = term.GetSize(fd)
		return width, height
	})
}

// Size returns the window's present size. A pipe and a serial console have none, and count as 80 by 24.
func (sc *Screen) Size() (width, height int) {
	if sc != nil {
		width, height = sc.size()
	}
	if width == 0 || height == 0 {
		return 80, 24
	}
	return width, height
}

// Paint makes a text safe to print, and colours it unless NO_COLOR is set.
func (sc *Screen) Paint(c Color, text string) string {
	text = specs.Printable(text)
	if sc == nil || c == Plain || text == "" || os.Getenv("NO_COLOR") != "" {
		return text
	}
	return "\x1b[" + string(c) + "m" + text + "\x1b[0m"
}

// Fit paints a line, and cuts it off short of the last column, where some terminals would wrap.
func (sc *Screen) Fit(line ...Span) string {
	var out strings.Builder
	width, _ := sc.Size()
	room := width - 1
	for _, piece := range line {
		text := specs.Printable(piece.Text)
		if sc != nil {
			text, room = Clip(text, room)
		}
		out.WriteString(sc.Paint(piece.Color, text))
	}
	return out.String()
}

// Clip returns as much of a text as fits in some columns, and how many are left.
func Clip(text string, room int) (string, int) {
	if width := uniseg.StringWidth(text); width <= room {
		return text, room - width
	}
	const mark = ".."
	end := 0
	used := len(mark)
	graphemes := uniseg.NewGraphemes(text)
	for graphemes.Next() && used+graphemes.Width() <= room {
		used += graphemes.Width()
		_, end = graphemes.Positions()
	}
	return text[:end] + mark[:max(min(len(mark), room), 0)], 0
}

// Keep leaves the frame where it is. The next one is drawn below.
func (sc *Screen) Keep() {
	if sc != nil {
		sc.frame = ""
	}
}

// Draw replaces the frame. The cursor cannot go back beyond the top of the window, so lines
// that do not fit are left out.
func (sc *Screen) Draw(lines [][]Span) {
	if sc == nil {
		return
	}
	_, height := sc.Size()
	var frame strings.Builder
	for _, line := range lines[:min(len(lines), height-1)] {
		frame.WriteString(sc.Fit(line...) + "\x1b[K\n")
	}
	if frame.String() == sc.frame {
		return
	}
	back := ""
	if drawn := strings.Count(sc.frame, "\n"); drawn > 0 {
		back = fmt.Sprintf("\r\x1b[%dA", drawn)
	}
	sc.frame = frame.String()
	_, _ = io.WriteString(sc.out, back+sc.frame+"\x1b[J")
}
