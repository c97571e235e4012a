package proxy

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode"
)

func TestRequestsAreCountedAndLogged(t *testing.T) {
	t.Parallel()
	f := newFixture(t, echoPod(t, "a"))
	f.get("/not-logged")
	eventually(t, "the request has ended", func() bool { return f.countsOf()[1] == 1 })
	f.setBackend(Backend{})
	f.update(func(s *State) { s.Settings.AccessLog = true })
	f.raw("GET /%0A%1B[2J?token=secret HTTP/1.1\nHost: web\nUser-Agent: \"\u009b2J\xff\n\n")
	eventually(t, "the request is logged", func() bool { return f.log.String() != "" })

	line := strings.TrimSuffix(f.log.String(), "\n")
	var entry accessEntry
	if err := json.Unmarshal([]byte(line), &entry); err != nil {
		t.Fatal(err)
	}
	if entry.Status != 503 || entry.Route != "Ingress/default/web" || entry.Client != "127.0.0.1" {
		t.Errorf("the entry is %+v", entry)
	}
	if strings.Contains(line, "secret") || strings.ContainsFunc(line, func(r rune) bool { return !unicode.IsPrint(r) }) {
		t.Errorf("the line is %q", line)
	}
	if got := f.countsOf(); got != [5]uint64{0, 1, 0, 0, 1} {
		t.Errorf("the counts by class are %v", got)
	}
}

func (f *fixture) countsOf() (byClass [5]uint64) {
	for _, r := range f.proxy.Metrics().Routes {
		if r.Source == webSource {
			byClass = r.ByClass
		}
	}
	return byClass
}
