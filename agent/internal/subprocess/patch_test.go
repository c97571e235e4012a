package subprocess

import (
	"os"
	"strings"
	"syscall"
	"testing"
)

func TestAPatchIsAppliedAndSurvivesARestartWithoutAnAgent(t *testing.T) {
	t.Parallel()
	p, endAgent := startAgent(t, newHost(t))
	first := startGreeter(t, p)
	rest := strings.Repeat(".", 50)
	must(t, p.Set(t.Context(), greeting{"a" + rest}))
	for _, letter := range strings.Split("bcdefghijk", "") { // the file is written anew now and then
		must(t, p.Patch(t.Context(), greeting{letter + rest}, greeting{letter}))
		if got := greetingAt(first.Address); got != letter+rest {
			t.Fatalf("after the patch %q, a client gets %q", letter, got)
		}
	}
	saved, err := os.ReadFile(p.folder().state())
	must(t, err)
	if !strings.HasSuffix(string(saved), `{"Text":"k"}`) || len(saved) > 2*len(`{"Text":"k"}`+rest) {
		t.Errorf("the state's file has %s", saved)
	}
	endAgent()
	must(t, appendTo(p.folder().state(), []byte(`{"Text":"`)))
	must(t, syscall.Kill(first.PID, syscall.SIGKILL))
	if got := successorOf(t, p, first).Text; got != "k"+rest {
		t.Errorf("the successor has %q", got)
	}
}
