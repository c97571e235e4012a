package pemfile_test

import (
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"berth/internal/pemfile"
)

func TestFilesAsPeopleSaveAndJoinThem(t *testing.T) {
	const block = "-----BEGIN PUBLIC KEY-----\nAAAA\n-----END PUBLIC KEY-----\n"
	const clean = block + block
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"clean":                      clean,
		"CRLF":                       strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":                         strings.ReplaceAll(clean, "\n", "\r"),
		"UTF-16":                     wide,
		"joined, each with a BOM":    "\uFEFF" + block + "\uFEFF" + block,
		"joined without a line end":  strings.TrimSpace(block) + block,
		"the same, and with its BOM": strings.TrimSpace(block) + "\uFEFF" + block,
	} {
		if got := string(pemfile.Normalize([]byte(text))); got != clean {
			t.Errorf("%s: got %q", name, got)
		}
	}
}
