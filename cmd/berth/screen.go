package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/rivo/uniseg"
	"golang.org/x/term"

	"berth/specs"
)

// colour is a parameter of the terminal's SGR sequence.
type colour string

const (
	plain  colour = ""
	bold   colour = "1"
	faint  colour = "2"
	red    colour = "31"
	green  colour = "32"
	yellow colour = "33"
)

// span is a piece of a line.
type span struct {
	colour colour
	text   string
}

// screen is a terminal with a frame at its end that can be drawn again. A nil screen is a pipe.
//
// It never hides the cursor or sets a mode, and it writes whole frames, so no signal can leave
// the terminal in a bad state.
type screen struct {
	out *session
	// frame is what was drawn last.
	frame string
}

func (s *session) screen() *screen {
	if !term.IsTerminal(int(os.Stdout.Fd())) || os.Getenv("TERM") == "dumb" {
		return nil
	}
	return &screen{out: s}
}

// size is asked anew each time, because the window may have changed. A serial console has none.
func (*screen) size() (width, height int) {
	width, height, _ = term.GetSize(int(os.Stdout.Fd()))
	if width == 0 || height == 0 {
		return 80, 24
	}
	return width, height
}

// paint makes a text safe to print, and colours it for those who want that.
func (sc *screen) paint(c colour, text string) string {
	text = specs.Printable(text)
	if sc == nil || c == plain || text == "" || os.Getenv("NO_COLOR") != "" {
		return text
	}
	return "\x1b[" + string(c) + "m" + text + "\x1b[0m"
}

// fit paints a line, and cuts it off short of the last column, where some terminals would wrap.
func (sc *screen) fit(line ...span) string {
	var out strings.Builder
	width, _ := sc.size()
	room := width - 1
	for _, piece := range line {
		text := specs.Printable(piece.text)
		if sc != nil {
			text, room = clip(text, room)
		}
		out.WriteString(sc.paint(piece.colour, text))
	}
	return out.String()
}

// clip returns as much of a text as fits in some columns, and how many are left.
func clip(text string, room int) (string, int) {
	if width := uniseg.StringWidth(text); width <= room {
		return text, room - width
	}
	const mark = ".."
	end := 0
	for letters, used := uniseg.NewGraphemes(text), len(mark); letters.Next() && used+letters.Width() <= room; used += letters.Width() {
		_, end = letters.Positions()
	}
	return text[:end] + mark[:max(min(len(mark), room), 0)], 0
}

// keep leaves the frame where it is. The next one is drawn below.
func (sc *screen) keep() {
	if sc != nil {
		sc.frame = ""
	}
}

// draw replaces the frame. The cursor cannot go back beyond the top of the window, so lines
// that do not fit are left out.
func (sc *screen) draw(lines [][]span) {
	if sc == nil {
		return
	}
	_, height := sc.size()
	var frame strings.Builder
	for _, line := range lines[:min(len(lines), height-1)] {
		frame.WriteString(sc.fit(line...) + "\x1b[K\n")
	}
	if frame.String() == sc.frame {
		return
	}
	back := ""
	if drawn := strings.Count(sc.frame, "\n"); drawn > 0 {
		back = fmt.Sprintf("\r\x1b[%dA", drawn)
	}
	sc.frame = frame.String()
	sc.out.print(back + sc.frame + "\x1b[J")
}
