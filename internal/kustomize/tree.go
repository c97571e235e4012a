package kustomize

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	yamltree "go.yaml.in/yaml/v4"
	"sigs.k8s.io/yaml"
)

const (
	maxFileBytes = 1 << 20
	// maxInputs bounds the work of whoever watches a tree.
	maxInputs = 20000
)

var fileNames = []string{"kustomization.yaml", "kustomization.yml", "Kustomization"}

// IsFile reports whether an entry makes its folder a kustomization. A name in the wrong case does too:
// Kustomize's complaint about that is better than its resources being applied as they are.
func IsFile(entry fs.DirEntry) bool {
	sameName := func(name string) bool { return strings.EqualFold(name, entry.Name()) }
	return !entry.IsDir() && slices.ContainsFunc(fileNames, sameName)
}

// IsRoot reports whether a folder has a kustomization file.
func IsRoot(dir string) bool {
	entries, _ := os.ReadDir(dir) // whoever reads the folder reports the error
	return slices.ContainsFunc(entries, IsFile)
}

// Tree is what can be told of a kustomization and its bases without rendering them. Its paths are absolute.
type Tree struct {
	// Inputs lists every local path that the output may depend on, whether or not it exists.
	Inputs []string
	// Resources lists the files that are named as resources.
	Resources []string
	// Bases lists what it refers to outside its own folder, with symlinks resolved.
	Bases []string
	// Incomplete says that a file is broken or a base is missing, so that it may be meant to have other bases.
	Incomplete bool
	// Component says that it is only for other kustomizations to include.
	Component bool
	// Err is set if it includes itself, or is past a limit.
	Err error
}

// kustomization is the fields of a kustomization file that may name other kustomizations.
type kustomization struct {
	Kind         string   `json:"kind"`
	Resources    []string `json:"resources"`
	Bases        []string `json:"bases"`
	Components   []string `json:"components"`
	Generators   []string `json:"generators"`
	Transformers []string `json:"transformers"`
	Validators   []string `json:"validators"`
}

// Inspect follows the references of the kustomization in a folder. Most mistakes are left for Render to report.
func Inspect(dir string) Tree {
	w := walker{root: Resolve(dir), inputs: map[string]bool{}, visited: map[visit]bool{}}
	w.walk(visit{dir: w.root})
	if len(w.inputs) > maxInputs {
		w.Err = fmt.Errorf("the kustomization and its bases have more than %d values", maxInputs)
	}
	w.Inputs = slices.Sorted(maps.Keys(w.inputs))
	return w.Tree
}

type walker struct {
	Tree
	root    string
	inputs  map[string]bool
	visited map[visit]bool
}

// visit is a kustomization's folder. If its resources are plugins' settings, pluginsOf is the folder that uses them.
type visit struct{ dir, pluginsOf string }

func (w *walker) walk(v visit) {
	if w.visited[v] {
		return
	}
	w.visited[v] = true
	var text []byte
	for _, name := range fileNames {
		path := filepath.Join(v.dir, name)
		w.inputs[path] = true
		text = append(text, w.read(path)...) // Kustomize refuses a folder that has two
	}
	var k kustomization
	if err := yaml.Unmarshal(text, &k); err != nil || len(text) == 0 {
		w.Incomplete = w.Incomplete || len(text) == 0 || bytes.Contains(text, []byte(".."))
		return
	}
	if v.dir == w.root {
		w.Component = k.Kind == "Component"
	}
	w.addValues(v.dir, text)
	for _, name := range slices.Concat(k.Resources, k.Bases, k.Components) {
		w.follow(v.dir, name, v.pluginsOf)
	}
	for _, name := range slices.Concat(k.Generators, k.Transformers, k.Validators) {
		w.addValues(v.dir, []byte(name)) // the settings may be given in place of their file's name
		w.follow(v.dir, name, v.dir)
	}
}

func (w *walker) follow(dir, name, pluginsOf string) {
	if filepath.IsAbs(name) || strings.Contains(name, "\n") || len(w.inputs) > maxInputs {
		return
	}
	path := filepath.Join(dir, name)
	w.inputs[path] = true
	target := Resolve(path)
	if Within(target, w.root) {
		w.Err = fmt.Errorf("the kustomization includes itself: %s refers to %s", dir, name)
		return
	}
	outside := !Within(w.root, target)
	if outside {
		w.Bases = append(w.Bases, target)
	}
	switch info, err := os.Stat(target); {
	case err != nil: // or it is a URL
		w.Incomplete = w.Incomplete || !filepath.IsLocal(name)
	case info.IsDir():
		if outside || IsRoot(target) {
			w.walk(visit{target, pluginsOf})
		}
	case pluginsOf != "":
		w.addValues(pluginsOf, w.read(target))
	default:
		w.Resources = append(w.Resources, path)
	}
}

// read returns nothing for a file that cannot be read.
func (w *walker) read(path string) []byte {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return nil
	}
	if info.Size() > maxFileBytes {
		w.Err = errors.Join(w.Err, fmt.Errorf("%s is more than %d MiB", path, maxFileBytes>>20))
		return nil
	}
	text, _ := os.ReadFile(path)
	return text
}

// addValues takes every value in some YAML for a path. Many fields name files, and each version of Kustomize adds some.
func (w *walker) addValues(dir string, text []byte) {
	for decoder := yamltree.NewDecoder(bytes.NewReader(text)); ; {
		var document yamltree.Node
		if decoder.Decode(&document) != nil {
			return
		}
		w.addNode(dir, &document)
	}
}

func (w *walker) addNode(dir string, node *yamltree.Node) {
	for i, child := range node.Content {
		if node.Kind != yamltree.MappingNode || i%2 == 1 {
			w.addNode(dir, child)
		}
	}
	_, afterKey, _ := strings.Cut(node.Value, "=") // a generator's KEY=FILE
	for _, name := range []string{node.Value, afterKey} {
		if filepath.IsLocal(name) && !strings.Contains(name, "\n") && len(w.inputs) <= maxInputs {
			w.inputs[filepath.Join(dir, name)] = true
		}
	}
}

// Resolve returns a path as Kustomize sees it: absolute, and without symlinks if it exists.
func Resolve(path string) string {
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return path
}

// Within reports whether a path is dir, or lies under it, going by their text.
func Within(dir, path string) bool {
	relative, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(relative)
}
