package folder

import (
	"slices"

	"berth/internal/kustomize"
	"berth/specs"
)

// An earlier release skipped routes unread, so an upgrade may find refused ones in a file that has always been applied.
// While none of a source's routes is served, their problems hold up only its routes. They hold up all of those, since
// the rest might take the requests of a refused one that has an access rule.

// servesRoutes reports whether the node has a route from a source that is open, and that the source does not close.
func (f *Follower) servesRoutes(s *source) bool {
	for _, kind := range specs.KindsWith((*specs.Kind).IsRouting) {
		records, _ := f.Store.List(kind, "")
		for _, record := range records {
			isSame := func(m specs.Manifest) bool { return specs.KeyOf(m.Object) == specs.KeyOf(record.Object) }
			isOpen := !specs.IsClosed(record.Object) && !slices.ContainsFunc(s.closed, isSame)
			if isOpen && record.FiledIn != "" && kustomize.Within(s.path, record.FiledIn) {
				return true
			}
		}
	}
	return false
}

// holdRoutes lets the rest of a source be applied, whose problems are all about its routes.
func (s *source) holdRoutes() {
	s.manifests = slices.DeleteFunc(s.manifests, func(m specs.Manifest) bool { return specs.KindOf(m.Object).IsRouting() })
	s.routeProblems, s.problems = s.problems, nil
}

func routeProblemsOf(sources []source) (problems specs.Problems) {
	for _, s := range sources {
		problems = append(problems, s.routeProblems...)
	}
	return problems
}
