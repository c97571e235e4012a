package configdata

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"berth/cmd/berth/internal/clitest"
)

func TestEnvFilesAsPeopleSaveThem(t *testing.T) {
	t.Setenv("FROM_OUTSIDE", "x")
	const both = `map["A":"é" "B":"b=c"]`
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("A=é\r\nB=b=c\r\n")
	clitest.Must(t, err)
	for text, want := range map[string]string{
		"A=é\nB=b=c":                           both,
		"\ufeffA=é\r\n\r\nB=b=c\r\n":           both,
		"A=é\rB=b=c\r":                         both,
		wide:                                   both,
		"# note\n \n\texport A=é\n  B = b=c\n": both,
		"":                                     "map[]",
		"A=\nB= b\nC=a#b\nFROM_OUTSIDE":        `map["A":"" "B":" b" "C":"a#b" "FROM_OUTSIDE":"x"]`,
		`A="hunter2"`:                          `line 1: quotes, a # and spaces at the end are kept as part of the value, as kubectl keeps them map["A":"\"hunter2\""]`,
		"A=1\nA=hunter2":                       `line 2: the key "A" was given before`,
		"A=1\n\nhunter2":                       "line 3: there is no =, and no variable of this name is set",
		"A: hunter2":                           "line 1: expected KEY=VALUE, where a key has only letters, digits, '-', '_' and '.'",
		"hunter2+/==":                          "line 1: expected KEY=VALUE, where a key has only letters, digits, '-', '_' and '.'",
		"A=\xe9":                               "line 1: this is not UTF-8 text; save the file as UTF-8",
	} {
		path, e, got := filepath.Join(t.TempDir(), "env"), Entries{}, ""
		clitest.Must(t, os.WriteFile(path, []byte(text), 0o600))
		if err := e.addEnvFile(path, func(warning string) { got += warning + " " }); err != nil {
			got = err.Error()
		} else {
			got += fmt.Sprintf("%q", e)
		}
		got = strings.ReplaceAll(got, path+": ", "")
		if got != want {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}

func TestSourcesAreMergedAndAllErrorsReported(t *testing.T) {
	folder := t.TempDir()
	clitest.Must(t, os.WriteFile(filepath.Join(folder, "a.conf"), []byte("x"), 0o600))
	got, err := Sources{Literals: []string{"B=b=c"}, Files: []string{folder}}.Read(nil)
	clitest.Must(t, err)
	clitest.Equal(t, fmt.Sprintf("%s", got), "map[B:b=c a.conf:x]")

	_, err = Sources{Literals: []string{"A=1", "A=hunter2"}, Files: []string{"key=" + folder}}.Read(nil)
	clitest.Equal(t, fmt.Sprint(err), "--from-literal number 2: the key \"A\" was given before\n"+folder+" is a folder, so it cannot be given one key")
}

func TestDockerConfig(t *testing.T) {
	got, err := DockerConfig("example.com", "me", "pw", "")
	clitest.Must(t, err)
	clitest.Equal(t, string(got), `{"auths":{"example.com":{"username":"me","password":"pw","auth":"bWU6cHc="}}}`)
}
