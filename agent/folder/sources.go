package folder

import (
	"bytes"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"berth/internal/kustomize"
	"berth/specs"
)

// source is a manifest file, a Kustomize tree, or a path that cannot be read. If it has failed, it asks for nothing.
type source struct {
	path string
	tree *tree
	// optional marks a path that cannot be read and may be anything, such as a dangling symlink.
	optional  bool
	unmounted bool

	manifests          []specs.Manifest
	problems, warnings specs.Problems
	// closed is specs.Reader.Closed.
	closed []specs.Manifest
	// routeProblems hold up only its routes.
	routeProblems specs.Problems
	// skippedHooks is specs.Reader.SkippedHooks.
	skippedHooks []specs.Key
}

func (s source) failed() bool { return s.unmounted || len(s.problems) > 0 }

// maxFolderBytes bounds the manifests of all sources, which are held at once both as JSON and decoded.
const maxFolderBytes = 5 * specs.MaxApplyBytes / 2

// fitInto returns the bytes that the source takes. One that needs more than there is room for fails, and takes none.
func (s *source) fitInto(room int) (size int) {
	for _, manifest := range s.manifests {
		size += len(manifest.JSON) + specs.Size(manifest.Object)
	}
	if size <= room {
		return size
	}
	s.manifests = nil
	s.problems = append(s.problems, specs.Problem{Source: s.path, Message: fmt.Sprintf(
		"too large: the folder's manifests may take %d MiB of memory together", maxFolderBytes>>20)})
	return 0
}

func (s source) inputs() []string {
	if s.tree == nil {
		return []string{s.path}
	}
	return append([]string{s.path}, s.tree.Inputs...)
}

// readSources reads what is to be applied, in the order of the paths. It also returns
// the paths that it has left out as the bases of kustomizations, for the next checkpoint.
func (f *Follower) readSources(ctx context.Context, listed []source, disks *disks, before checkpoint) (
	sources []source, bases []string,
) {
	filed := f.filedPaths()
	hasObjects := func(s source) bool {
		return slices.ContainsFunc(filed, func(path string) bool { return kustomize.Within(s.path, path) })
	}
	for _, path := range append(filed, filepath.Clean(f.Path)) {
		if !disks.check(path) {
			sources = append(sources, source{path: path, unmounted: true})
		}
	}
	referred, incomplete := basesOf(listed)
	room := maxFolderBytes
	for _, s := range listed {
		switch {
		case !disks.check(s.inputs()...):
			s = source{path: s.path, unmounted: true}
		case s.optional && !hasObjects(s):
			continue
		case s.failed():
		case s.tree != nil && s.tree.Err != nil:
			s.problems = specs.Problems{{Source: s.path, Message: s.tree.Err.Error()}}
		case s.tree != nil && s.tree.Component || isBase(s.path, referred):
			bases = append(bases, s.path)
			continue
		case s.tree != nil && !s.tree.Incomplete && incomplete != "" && !hasObjects(s):
			s.problems = specs.Problems{{
				Source: s.path, Message: "it is not applied until " + incomplete + " is valid, whose base it may be",
			}}
		default:
			f.readSource(ctx, &s)
			room -= s.fitInto(room)
			sources = append(sources, s.tree.emptyResources()...)
		}
		sources = append(sources, s)
		// Nobody may be there to see that a route's new access rule is refused, so the route must not stay open.
		if len(s.closed) > 0 {
			closed := source{path: s.path, manifests: s.closed}
			room -= closed.fitInto(room)
			sources = append(sources, closed)
		}
	}
	f.holdMovedClaims(sources, before)
	sources, held := f.holdFormerBases(sources, before.Bases)
	bases = append(bases, held...)
	slices.SortStableFunc(sources, func(a, b source) int {
		return slices.Compare(strings.Split(a.path, "/"), strings.Split(b.path, "/"))
	})
	slices.Sort(bases)
	return sources, slices.Compact(bases)
}

// filedPaths lists the paths in the folder that the node's objects came from.
func (f *Follower) filedPaths() (paths []string) {
	for _, record := range f.followed() {
		if kustomize.Within(f.Path, record.FiledIn) {
			paths = append(paths, record.FiledIn)
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

func (f *Follower) readSource(ctx context.Context, s *source) {
	reader := specs.Reader{SkipUnsupported: f.SkipUnsupported, SkipInvalid: f.isNew, SkipHooks: true}
	empty := "it has no manifest; to remove its objects, remove the file"
	if s.tree == nil {
		reader.ReadPath(s.path)
	} else {
		output, err := s.tree.render(ctx)
		if err != nil {
			s.problems = specs.Problems{{Source: s.path, Message: err.Error()}}
			return
		}
		reader.Read(s.path, bytes.NewReader(output))
		empty = "the kustomization renders no manifest; to remove its objects, remove its files"
	}
	s.manifests, s.problems = reader.Manifests, reader.Problems
	s.warnings = slices.Concat(reader.Warnings, reader.Notes)
	s.closed, s.skippedHooks = reader.Closed, reader.SkippedHooks
	if len(s.manifests)+len(s.problems)+len(s.warnings) == 0 {
		s.problems = specs.Problems{{Source: s.path, Message: empty}}
	}
	if reader.OnlyRoutesRefused() && !f.servesRoutes(s) {
		s.holdRoutes()
	}
}

// isNew keeps a mistake in an object that the node has never had, and that has no effect, from holding up its file.
// An earlier release skipped such objects unread.
func (f *Follower) isNew(key specs.Key) bool {
	_, exists := f.Store.Get(key)
	return !exists
}
