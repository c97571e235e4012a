package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"berth/internal/kustomize"
	"berth/specs"
)

// hasManifests reports whether the command line has -f or -k.
func (s *session) hasManifests() bool {
	return len(s.StringSlice("filename")) > 0 || s.IsSet("kustomize")
}

// readManifests reads what -f or -k names into a reader.
func (s *session) readManifests(reader *specs.Reader) error {
	reader.Namespace, reader.Recursive = s.String("namespace"), s.Bool("recursive")
	if s.IsSet("kustomize") {
		return s.readKustomization(reader, s.String("kustomize"))
	}
	for _, path := range s.StringSlice("filename") {
		switch {
		case path == "-":
			reader.Read("<stdin>", s.App.Reader)
		case strings.HasPrefix(path, "http://") || strings.HasPrefix(path, "https://"):
			reader.Problems = append(reader.Problems,
				specs.Problem{Source: path, Message: "berth fetches no URLs; use 'curl -fsSL URL | berth apply -f -'"})
		default:
			s.warnOfKustomizations(path)
			reader.ReadPath(path)
		}
	}
	return nil
}

func (s *session) readKustomization(reader *specs.Reader, dir string) error {
	if s.IsSet("filename") || reader.Recursive {
		return usageError(s.Context, "-k does not go with -f or -R")
	}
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
	output, err := tool.Render(s.ctx, dir)
	if err != nil {
		return fmt.Errorf("%s: %w", dir, err)
	}
	reader.Read(dir, bytes.NewReader(output))
	return nil
}

// warnOfKustomizations names each kustomization whose files -f would read as they are.
func (s *session) warnOfKustomizations(path string) {
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
		s.warnIfKustomization(filepath.Dir(path))
		return
	}
	if s.warnIfKustomization(path) || !s.Bool("recursive") {
		return
	}
	entries, _ := os.ReadDir(path) // the reader reports the error
	for _, entry := range entries {
		if entry.IsDir() && !specs.IsHidden(entry.Name()) {
			s.warnOfKustomizations(filepath.Join(path, entry.Name()))
		}
	}
}

func (s *session) warnIfKustomization(dir string) (warned bool) {
	if !kustomize.IsRoot(dir) {
		return false
	}
	s.warn(fmt.Sprintf("the folder %q has a kustomization, which -f ignores; to render it, use -k", dir))
	return true
}
