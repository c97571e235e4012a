package manifest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"berth/cmd/berth/internal/clitest"
	"berth/specs"
)

func TestOnlyWhatWasChosenIsLeft(t *testing.T) {
	pod := clitest.Object(t, specs.Pods, `{metadata: {name: a, uid: u, resourceVersion: "7"}, status: {phase: Running},
		spec: {restartPolicy: Never, containers: [{name: a, image: "a:1"}]}}`)
	doc, err := WithoutStatus(WithoutServerMetadata(pod))
	clitest.Must(t, err)
	clitest.Equal(t, string(WithoutDefaults(doc, specs.Pods)),
		`{"apiVersion":"v1","kind":"Pod","metadata":{"name":"a"},"spec":{"containers":[{"image":"a:1","name":"a"}],"restartPolicy":"Never"}}`)
	clitest.Equal(t, pod.GetUID(), "u")
}

func TestASourceReadsStdinRefusesURLsAndWarnsOfKustomizations(t *testing.T) {
	folder := t.TempDir()
	clitest.Must(t, os.WriteFile(filepath.Join(folder, "kustomization.yaml"), nil, 0o600))
	var warnings string
	source := Source{
		Paths: []string{"-", "https://example.com/a.yaml", folder},
		Stdin: strings.NewReader(clitest.Web),
		Warn:  func(warning string) { warnings += warning },
	}
	var reader specs.Reader
	clitest.Must(t, source.Read(t.Context(), &reader))
	clitest.Equal(t, specs.Ref(reader.Manifests[0].Object), "deployment.apps/web")
	clitest.Equal(t, reader.Problems[0].Message, "berth fetches no URLs; use 'curl -fsSL URL | berth apply -f -'")
	clitest.Equal(t, warnings, fmt.Sprintf("the folder %q has a kustomization, which -f ignores; to render it, use -k", folder))
}
