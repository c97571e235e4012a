package kustomize

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

func writeFiles(t *testing.T, files map[string]string) string {
	t.Helper()
	root := t.TempDir()
	for name, text := range files {
		path := filepath.Join(root, name)
		err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o700))
		if err != nil {
			t.Fatal(err)
		}
	}
	return root
}

func TestKustomizeIsPreferredToKubectl(t *testing.T) {
	const script = "#!/bin/sh\necho \"${0##*/} $* in ${PWD##*/}\""
	root := writeFiles(t, map[string]string{"a/kubectl": script, "b/kustomize": script, "--help/Kustomization": ""})
	for path, want := range map[string]string{
		root + "/a":                "kubectl kustomize . in --help\n",
		root + "/a:" + root + "/b": "kustomize build . in --help\n",
	} {
		t.Setenv("PATH", path)
		tool, err := FindTool()
		if err != nil {
			t.Fatal(err)
		}
		if got, err := tool.Render(t.Context(), root+"/--help"); err != nil || string(got) != want {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
	t.Setenv("PATH", root)
	if _, err := FindTool(); !errors.Is(err, ErrNoTool) {
		t.Errorf("got %v with no tool", err)
	}
}

func TestAFailedRenderHasNoOutputAndSaysWhy(t *testing.T) {
	for script, want := range map[string]string{
		"echo half; printf '# Warning: old\\nError: no\\n such file\\n' >&2; exit 1": "kustomization: no such file",
		"echo half; exit 3":                   "exit status 3",
		"head -c 40000000 /dev/zero":          "its output is more than 32 MiB",
		"yes x | head -c 1000000 >&2; exit 1": "x x",
	} {
		root := writeFiles(t, map[string]string{"kustomize": "#!/bin/sh\n" + script})
		output, err := Tool{root + "/kustomize", "build"}.Render(t.Context(), root)
		if output != nil || err == nil || !strings.HasSuffix(err.Error(), want) || len(err.Error()) > 2*maxStderrBytes {
			t.Errorf("%s: got %d bytes and %.200v; want %q", script, len(output), err, want)
		}
	}
}

func TestAToolThatHangsIsKilledWithItsChildren(t *testing.T) {
	const script = "#!/bin/sh\nsleep 600 &\necho $! >child.new\nmv child.new child\nwait"
	root := writeFiles(t, map[string]string{"kustomize": script})
	ctx, cancel := context.WithCancelCause(t.Context())
	var child []byte
	go func() {
		defer cancel(errTimeout)
		for ; len(child) == 0 && ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
			child, _ = os.ReadFile(root + "/child")
		}
	}()
	if _, err := (Tool{root + "/kustomize", "build"}).Render(ctx, root); !errors.Is(err, errTimeout) {
		t.Fatal(err)
	}
	// The pipes have closed, and a process gives up its memory before its files.
	if command, _ := os.ReadFile("/proc/" + strings.TrimSpace(string(child)) + "/cmdline"); len(command) > 0 {
		t.Errorf("%q still runs", command)
	}
}

func TestInspectFindsEveryInput(t *testing.T) {
	root := writeFiles(t, map[string]string{
		"app/Kustomization": `
Resources: [web.yaml, ../base, "https://example.com/remote"]
patches: [{path: patches/a b.yaml}]
secretGenerator: [{name: s, files: [key=.secrets/key], literals: [ROOT=/, UP=..]}]
transformers:
- plugin.yaml
- ../plugins
- |
  kind: PatchTransformer
  path: inline.patch`,
		"app/web.yaml":               "",
		"app/plugin.yaml":            "a: b\n---\n{kind: PatchTransformer, path: plugin.patch}",
		"base/kustomization.yml":     "configMapGenerator: [{name: c, envs: [c.env]}]",
		"plugins/kustomization.yaml": "resources: [shared.yaml]",
		"plugins/shared.yaml":        "{kind: PatchTransformer, path: shared.patch}",
	})
	tree := Inspect(root + "/app")
	for _, name := range []string{
		"app/Kustomization", "app/web.yaml", "app/patches/a b.yaml", "app/.secrets/key",
		"app/plugin.yaml", "app/plugin.patch", "app/inline.patch", "app/shared.patch",
		"base/kustomization.yml", "base/c.env", "plugins/shared.yaml",
	} {
		if !slices.Contains(tree.Inputs, filepath.Join(root, name)) {
			t.Errorf("%s is not among the inputs %v", name, tree.Inputs)
		}
	}
	if slices.Contains(tree.Inputs, "/") || slices.Contains(tree.Inputs, root) || tree.Incomplete || tree.Err != nil ||
		!slices.Contains(tree.Bases, root+"/base") || !slices.Equal(tree.Resources, []string{root + "/app/web.yaml"}) {
		t.Errorf("got %+v", tree)
	}
}

func TestInspectHasLimits(t *testing.T) {
	var values strings.Builder
	for i := range maxInputs {
		values.WriteString("- " + strconv.Itoa(i) + "\n")
	}
	for want, text := range map[string]string{
		"is more than 1 MiB":     strings.Repeat("#", maxFileBytes+1),
		"more than 20000 values": "crds:\n" + values.String(),
	} {
		err := Inspect(writeFiles(t, map[string]string{"kustomization.yaml": text})).Err
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
