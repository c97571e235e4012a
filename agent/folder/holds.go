package folder

import (
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"berth/internal/kustomize"
	"berth/specs"
)

// These are the sources that are valid, and still not safe to apply.

// holdFormerBases leaves out the bases that no kustomization refers to any more, as long as the
// overlay may only be broken or on its way back. It returns the rest, and the paths that still count as bases.
func (f *Follower) holdFormerBases(sources []source, formerBases []string) (rest []source, held []string) {
	anyFailed := slices.ContainsFunc(sources, source.failed)
	since := f.unreferenced
	f.unreferenced = map[string]time.Time{}
	if anyFailed { // what has failed may be what referred to them
		held = formerBases
	}
	for _, s := range sources {
		switch {
		case s.failed() || !slices.Contains(formerBases, s.path):
		case anyFailed:
			const message = "it was a base, and is not applied by itself until the rest of the folder is valid"
			s = source{path: s.path, problems: specs.Problems{{Source: s.path, Message: message}}}
		case since[s.path].IsZero() || time.Since(since[s.path]) < pruneDelay:
			f.unreferenced[s.path] = since[s.path]
			if since[s.path].IsZero() {
				f.unreferenced[s.path] = time.Now()
			}
			held = append(held, s.path)
			continue
		}
		rest = append(rest, s)
	}
	return rest, held
}

// holdMovedClaims fails each new tree that would leave a used claim behind. That claim was applied from one of the
// tree's files as it stood, and the tree gives it another namespace or name, under which its pods would start empty.
func (f *Follower) holdMovedClaims(sources []source, before checkpoint) {
	if before.accepted {
		return
	}
	claims, _ := f.Store.List(specs.Claims, "")
	for _, claim := range claims {
		key := specs.KeyOf(claim.Object)
		hasManifest := func(s source) bool {
			return slices.ContainsFunc(s.manifests, func(m specs.Manifest) bool { return specs.KeyOf(m.Object) == key })
		}
		if !claim.Followed || claim.Admitted == 0 || slices.ContainsFunc(sources, hasManifest) {
			continue
		}
		for i, s := range sources {
			if !s.renders(kustomize.Resolve(claim.FiledIn)) || slices.Contains(f.filedPaths(), s.path) {
				continue
			}
			sources[i].problems = specs.Problems{{Source: s.path, Message: fmt.Sprintf(
				"it is not applied, because the claim %s/%s was applied from its files without Kustomize, and is not "+
					"among what it renders. Its pods would start without that data. To go on, create the file %s",
				key.Namespace, key.Name, filepath.Join(f.Path, before.marker()))}}
		}
	}
}
