package folder

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"berth/internal/artifact"
	"berth/internal/kustomize"
	"berth/specs"
)

// File is a manifest file or a rendered kustomization, by its path in an artifact.
type File struct {
	Path string `json:"path"`
	Text []byte `json:"text"`
}

// Pack returns an archive of the files that a follower of the folder would read, and of no other.
func Pack(dir string) ([]byte, error) {
	var names []string
	var problems specs.Problems
	dir = kustomize.Resolve(dir)
	for _, s := range (&Follower{Path: dir}).scan().sources {
		name, _ := filepath.Rel(dir, s.path) // the scan has joined them
		switch {
		case s.optional:
		case s.failed():
			problems = append(problems, s.problems...)
		case s.tree == nil:
			names = append(names, name)
		default:
			for _, input := range s.tree.files() {
				input = filepath.Join(name, input)
				if !filepath.IsLocal(input) {
					return nil, specs.Problems{{Source: s.path, Message: outsideBase}}
				}
				names = append(names, input)
			}
		}
	}
	if len(problems) > 0 {
		return nil, problems
	}
	slices.Sort(names)
	return artifact.Pack(dir, slices.Compact(names))
}

const outsideBase = "the kustomization has a base outside the folder"

// files lists the files that a tree may read, relative to its folder.
func (t *tree) files() (names []string) {
	root := kustomize.Resolve(t.dir)
	for _, input := range t.Inputs {
		if info, err := os.Stat(input); err == nil && info.Mode().IsRegular() {
			name, _ := filepath.Rel(root, input) // both are absolute
			names = append(names, name)
		}
	}
	return names
}

// Unpack returns what there is to apply in an archive. It works in a folder under scratch, which it removes.
// An error of the type specs.Problems is in the files. Any other may pass, unless it is artifact.ErrInvalid.
func Unpack(ctx context.Context, archive []byte, scratch string) (files []File, err error) {
	dir, err := os.MkdirTemp(scratch, "berth-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	dir = kustomize.Resolve(dir)
	if err := artifact.Unpack(archive, dir); err != nil {
		return nil, err
	}
	// The scratch folder means nothing to the reader of a message, and differs each time.
	relative := strings.NewReplacer(dir+"/", "", dir, ".").Replace

	sources, problems := sourcesIn(dir)
	for i, p := range problems {
		problems[i].Source, problems[i].Message = relative(p.Source), relative(p.Message)
	}
	if len(problems) > 0 {
		return nil, problems
	}
	room := specs.MaxApplyBytes
	for _, s := range sources {
		file := File{Path: relative(s.path)}
		if s.tree == nil {
			file.Text, err = os.ReadFile(s.path)
		} else {
			file.Text, err = s.tree.render(ctx)
		}
		if err != nil {
			return nil, errors.New(file.Path + ": " + relative(err.Error()))
		}
		room -= len(file.Text)
		if room < 0 {
			message := fmt.Sprintf("too large: the manifests may have %d MiB together", specs.MaxApplyBytes>>20)
			return nil, specs.Problems{{Source: file.Path, Message: message}}
		}
		files = append(files, file)
	}
	return files, nil
}

// sourcesIn lists the files and trees of an unpacked archive that are applied by themselves.
func sourcesIn(dir string) (sources []source, problems specs.Problems) {
	listed := (&Follower{Path: dir}).scan().sources
	bases, _ := basesOf(listed) // a tree that lacks one fails to render
	isOutside := func(path string) bool { return !kustomize.Within(dir, path) }
	for _, s := range listed {
		switch {
		case s.failed():
			problems = append(problems, s.problems...)
		case s.tree != nil && s.tree.Err != nil:
			problems = append(problems, specs.Problem{Source: s.path, Message: s.tree.Err.Error()})
		case s.tree != nil && slices.ContainsFunc(s.tree.Bases, isOutside):
			problems = append(problems, specs.Problem{Source: s.path, Message: outsideBase})
		case s.tree != nil && s.tree.Component || isBase(s.path, bases):
		default:
			sources = append(sources, s)
			for _, empty := range s.tree.emptyResources() {
				problems = append(problems, empty.problems...)
			}
		}
	}
	return sources, problems
}
