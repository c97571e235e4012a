package registry_test

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	corev1 "k8s.io/api/core/v1"

	"berth/agent/registry"
)

func TestTheFormsOfAnEntry(t *testing.T) {
	auth := func(login string) string { return `"auth": "` + base64.StdEncoding.EncodeToString([]byte(login)) + `"` }
	const notALogin = "[] the auth for r.org is not USER:PASSWORD in base64"
	for entry, want := range map[string]string{
		auth("me:pass:word"):                                "[{r.org me pass:word}] <nil>",
		auth("me:password\n"):                               "[{r.org me password}] <nil>",
		`"auth": "bWU6cA"`:                                  "[{r.org me p}] <nil>",
		`"username": "me", "password": "p", "email": "e"`:   "[{r.org me p}] <nil>",
		`"username": "x", "password": "x", ` + auth("me:p"): "[{r.org me p}] <nil>",
		`"identitytoken": "token", ` + auth("0000:"):        "[{r.org  token}] <nil>",
		"":                     "[] <nil>",
		auth("hunter2"):        notALogin,
		`"auth": "me:hunter2"`: notALogin,
		`"password": hunter2`:  "[] it is not in the format of Docker's config.json",
	} {
		auths := `{"r.org": {` + entry + `}}`
		for key, config := range map[string]string{corev1.DockerConfigJsonKey: `{"credsStore": "desktop", "auths": ` + auths + "}", corev1.DockerConfigKey: auths} {
			if got := fmt.Sprint(registry.InSecret(&corev1.Secret{Data: map[string][]byte{key: []byte(config)}})); got != want {
				t.Errorf("%s: got %s, want %s", config, got, want)
			}
		}
	}
}

func TestAConfigAsPeopleSaveIt(t *testing.T) {
	const config = "{\r\n" + `"auths": {"r.org": {"username": "me", "password": "p"}}` + "\r\n}\r\n"
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(config)
	for text, want := range map[string]int{"": 0, " \r\n": 0, "\uFEFF": 0, "{}": 0, config: 1, "\uFEFF" + config: 1, utf16: 1} {
		if keyring, err := registry.Parse([]byte(text)); len(keyring) != want || err != nil {
			t.Errorf("%q: got %v and %v, want %d credentials", text, keyring, err, want)
		}
	}
}

func TestWhichEntriesCoverAnImage(t *testing.T) {
	var entries []string
	for key := range strings.FieldsSeq(`https://index.docker.io/v1/ docker.io/me/ r.example.org *.example.org r.example.org/team
		http://r.example.org:5000/v2/ local.* [::1]:5000`) {
		entries = append(entries, fmt.Sprintf(`%q: {"username": %[1]q, "password": "p"}`, key))
	}
	keyring, err := registry.Parse([]byte(`{"auths": {` + strings.Join(entries, ",") + "}}"))
	if err != nil {
		t.Fatal(err)
	}
	for image, want := range map[string]string{
		"docker.io/me/app":            "docker.io/me/ https://index.docker.io/v1/",
		"registry-1.docker.io/mean/a": "https://index.docker.io/v1/",
		"r.example.org/team-a/app":    "r.example.org/team r.example.org *.example.org",
		"R.example.org/app":           "r.example.org *.example.org",
		"r.example.org:5000/team/app": "http://r.example.org:5000/v2/",
		"[::1]:5000/app":              "[::1]:5000",
		"local.test/app":              "local.*",
		"local:5000/app":              "",
		"example.org/app":             "",
		"a.r.example.org/app":         "",
		"r.example.org.test/app":      "",
		"other.test/r.example.org":    "",
	} {
		var got []string
		host, repository, _ := strings.Cut(image, "/")
		for _, c := range keyring.For(host, repository) {
			got = append(got, c.Username)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s: got %q, want %q", image, got, want)
		}
	}
}
