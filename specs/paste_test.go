package specs_test

import (
	"strings"
	"testing"
)

func TestPasteErrorsAreNamedWithTheirLine(t *testing.T) {
	const (
		fence, tabs, nbsp = "Markdown fence", "not tabs", "non-breaking space"
		config            = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\ndata:\n"
		makefile          = config + "  Makefile: |\n    ```\n    all:\n    \ttrue\n    \u00a0\n"
	)
	for name, test := range map[string]struct{ text, line, cause string }{
		"tabs throughout":          {webWith("  ", "\t"), "line 4:", tabs},
		"a tab after spaces":       {webWith("        image", "    \timage"), "line 14:", tabs},
		"a tab after text":         {config + "  a: |\n    text\n\tb: c\n", "line 8:", tabs},
		"no-break spaces":          {webWith("  ", "\u00a0\u00a0"), "line 4:", nbsp},
		"as a browser has them":    {webWith("  ", "\u00a0 "), "line 4:", nbsp},
		"with sound syntax":        {config + "\u00a0\u00a0a: b\n", "line 6:", nbsp},
		"after a dash":             {webWith("- name", "-\u00a0name"), "line 13:", nbsp},
		"in a second document":     {web + "---\n" + config + "\u3000a: b\n", "line 25:", nbsp},
		"in JSON":                  {"{\n\u00a0\"kind\": \"Pod\"\n}", "line 2:", nbsp},
		"a fence":                  {"```yaml\n" + web + "```\n", "line 1:", fence},
		"a fence of tildes":        {"~~~yaml\n" + web + "~~~\n", "line 1:", fence},
		"a fence after a sentence": {"Try this\n\n```\n" + web + "```\n", "line 3:", fence},
		"a fence around JSON":      {"```json\n" + asJSON(web) + "\n```\n", "line 1:", fence},
		"the end of a fence":       {web + "```\n", "line 19:", fence},
		"a comment in JSON":        {"{\n  // why\n  \"kind\": \"Pod\"\n}", "line 2:", "JSON has no comments"},
		"none, in JSON with tabs":  {"{\n\t\"a\": [],\n\t\"b\": []\n\t\"c\": []\n}", "line 4:", "expected ',' or '}'"},
		"U+0085":                   {config + "  a: \"b\u0085c\"\n", "line 6:", `write it as \u0085`},
		"DEL":                      {config + "  a: b\x7f\n", "line 6:", "U+007F"},
		"none, in text":            {makefile + "  b: c: d\n", "line 11:", "not allowed in this context"},
		"none, with sound syntax":  {makefile + "dta: {}\n", "dta:", "unknown field"},
	} {
		got := lines(read(test.text).Problems)
		if len(got) != 1 || !strings.Contains(got[0], test.line) || !strings.Contains(got[0], test.cause) {
			t.Errorf("%s: got %q, want %s and %s", name, got, test.line, test.cause)
		}
	}
	readOne(t, makefile)
}
