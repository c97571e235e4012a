// Package manifest reads the manifests that -f and -k name, and turns stored objects back into manifests.
package manifest

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"berth/internal/kustomize"
	"berth/specs"
)

// Source is where a command line says that its manifests are.
type Source struct {
	// Paths are files, folders, or "-" for Stdin.
	Paths []string
	// Kustomization, if not nil, is the folder to render instead.
	Kustomization *string
	Stdin         io.Reader
	Warn          func(string)
}

// Read reads the manifests into a reader, which also collects what is wrong with them.
func (s Source) Read(ctx context.Context, reader *specs.Reader) error {
	if s.Kustomization != nil {
		return readKustomization(ctx, reader, *s.Kustomization)
	}
	for _, path := range s.Paths {
		switch {
		case path == "-":
			reader.Read("<stdin>", s.Stdin)
		case strings.HasPrefix(path, "http://") || strings.HasPrefix(path, "https://"):
			reader.Problems = append(reader.Problems,
				specs.Problem{Source: path, Message: "berth fetches no URLs; use 'curl -fsSL URL | berth apply -f -'"})
		default:
			s.warnAboutKustomizations(path, reader.Recursive)
			reader.ReadPath(path)
		}
	}
	return nil
}

func readKustomization(ctx context.Context, reader *specs.Reader, dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return fmt.Errorf("-k takes a folder on this host: %w", err)
	}
	if !slices.ContainsFunc(entries, kustomize.IsFile) {
		return fmt.Errorf("%s has no kustomization.yaml, kustomization.yml or Kustomization; use -f", dir)
	}
	tool, err := kustomize.FindTool()
	if err != nil {
		return fmt.Errorf("%s: %w", dir, err)
	}
	output, err := tool.Render(ctx, dir)
	if err != nil {
		return fmt.Errorf("%s: %w", dir, err)
	}
	reader.Read(dir, bytes.NewReader(output))
	return nil
}

// warnAboutKustomizations names each kustomization whose files -f would read as they are.
func (s Source) warnAboutKustomizations(path string, recursive bool) {
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
		s.warnIfKustomization(filepath.Dir(path))
		return
	}
	if s.warnIfKustomization(path) || !recursive {
		return
	}
	entries, _ := os.ReadDir(path) // the reader reports the error
	for _, entry := range entries {
		if entry.IsDir() && !specs.IsHidden(entry.Name()) {
			s.warnAboutKustomizations(filepath.Join(path, entry.Name()), recursive)
		}
	}
}

func (s Source) warnIfKustomization(dir string) (warned bool) {
	if !kustomize.IsRoot(dir) {
		return false
	}
	s.Warn(fmt.Sprintf("the folder %q has a kustomization, which -f ignores; to render it, use -k", dir))
	return true
}
