package terminal

import (
	"fmt"
	"strings"
	"testing"
)

func TestAFrameReplacesTheLastAndFitsTheWindow(t *testing.T) {
	t.Setenv("NO_COLOR", "")
	var out strings.Builder
	screen := New(&out, func() (int, int) { return 6, 3 })
	draw := func(want string, lines ...[]Span) {
		t.Helper()
		out.Reset()
		screen.Draw(lines)
		if out.String() != want {
			t.Errorf("got %q, want %q", &out, want)
		}
	}
	red, long := []Span{Red.Span("a")}, []Span{Plain.Span("abcdefg")}
	draw("\x1b[31ma\x1b[0m\x1b[K\nabc..\x1b[K\n\x1b[J", red, long, red)
	draw("", red, long)
	draw("\r\x1b[2Aabc..\x1b[K\n\x1b[J", long)
	screen.Keep()
	draw("abc..\x1b[K\n\x1b[J", long)
}

func TestAPipeGetsNeitherColorsNorCuts(t *testing.T) {
	var pipe *Screen
	long := strings.Repeat("x", 200)
	if got := pipe.Fit(Red.Span(long)); got != long {
		t.Errorf("got %q", got)
	}
}

func TestClipCountsColumns(t *testing.T) {
	for room, want := range map[int]string{7: "日本語 1", 5: "日.. 0", 1: ". 0", 0: " 0"} {
		text, left := Clip("日本語", room)
		if got := fmt.Sprint(text, " ", left); got != want {
			t.Errorf("in %d columns: got %q, want %q", room, got, want)
		}
	}
}
