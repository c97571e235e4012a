package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"berth/agent/client"
	"berth/specs"
)

// targets is the objects that a command line means: named ones, or all of some kinds that match.
type targets struct {
	keys    []specs.Key
	queries []client.Query
}

// targets reads TYPE[,TYPE] [NAME...] or TYPE/NAME..., with -f, -k, -l and their like.
func (s *session) targets(words []string) (t targets, err error) {
	files := s.hasManifests()
	switch {
	case s.Bool("all") && (s.IsSet("selector") || s.IsSet("field-selector")):
		return t, usageError(s.Context, "--all does not go with a selector")
	case s.IsSet("kustomize") && (len(words) > 0 || s.IsSet("selector")):
		return t, usageError(s.Context, "-k does not go with a type, a name or a selector")
	case files && (len(words) > 0 || s.IsSet("selector")):
		return t, usageError(s.Context, "-f does not go with a type, a name or a selector")
	case files:
		return s.targetsInFiles()
	case len(words) == 0:
		return t, usageError(s.Context, "say what to work on, such as 'deployment/web'; the types are %s", kindNames())
	case strings.Contains(words[0], "/"):
		t, err = s.targetsByRef(words)
	default:
		t, err = s.targetsByType(words[0], words[1:])
	}
	switch {
	case err != nil || len(t.keys) == 0:
	case s.IsSet("selector") || s.IsSet("field-selector") || s.Bool("all"):
		err = errors.New("name cannot be provided when a selector or --all is specified")
	case s.namespace() == "" && !nodeWide(t.kinds()):
		err = errors.New("a resource cannot be retrieved by name across all namespaces")
	case slices.ContainsFunc(t.keys, func(k specs.Key) bool {
		return k.Name == "" || k.Name == "." || k.Name == ".." || strings.Contains(k.Name, "/")
	}):
		err = usageError(s.Context, "give either TYPE NAME... or TYPE/NAME..., with no name left empty")
	}
	return t, err
}

func (s *session) targetsInFiles() (t targets, err error) {
	reader := specs.Reader{NamesOnly: true, SkipUnsupported: true}
	if err := s.readManifests(&reader); err != nil {
		return t, err
	}
	for _, manifest := range reader.Manifests {
		if key := specs.KeyOf(manifest.Object); !slices.Contains(t.keys, key) {
			t.keys = append(t.keys, key)
		}
	}
	return t, reader.Err()
}

func (s *session) targetsByRef(refs []string) (t targets, err error) {
	for _, ref := range refs {
		word, name, ok := strings.Cut(ref, "/")
		if !ok {
			return t, usageError(s.Context, "%q needs its type too, as in %q", ref, refs[0])
		}
		kind, err := kindNamed(word)
		if err != nil {
			return t, err
		}
		t.keys = append(t.keys, kind.Key(s.namespace(), name))
	}
	return t, nil
}

func (s *session) targetsByType(types string, names []string) (t targets, err error) {
	var kinds []*specs.Kind
	for word := range strings.SplitSeq(types, ",") {
		if word == "all" {
			kinds = append(kinds, slices.DeleteFunc(specs.Kinds(), func(k *specs.Kind) bool { return !k.InAll })...)
			continue
		}
		kind, err := kindNamed(word)
		if err != nil {
			return t, err
		}
		kinds = append(kinds, kind)
	}
	for _, kind := range kinds {
		for _, name := range names {
			t.keys = append(t.keys, kind.Key(s.namespace(), name))
		}
		if len(names) == 0 {
			t.queries = append(t.queries, client.Query{Kind: kind, Namespace: s.namespace(), Labels: s.String("selector"), Fields: s.String("field-selector")})
		}
	}
	return t, nil
}

func kindNamed(word string) (*specs.Kind, error) {
	kind, ok := specs.KindNamed(word)
	if !ok {
		return nil, fmt.Errorf("the server doesn't have a resource type %q; it has %s", word, kindNames())
	}
	return kind, nil
}

func kindNames() string {
	var names []string
	for _, kind := range specs.Kinds() {
		names = append(names, kind.Resource)
	}
	return strings.Join(names, ", ")
}

func (t targets) kinds() (kinds []*specs.Kind) {
	for _, key := range t.keys {
		kinds = append(kinds, key.Kind)
	}
	for _, query := range t.queries {
		kinds = append(kinds, query.Kind)
	}
	return slices.Compact(kinds)
}

// fetch returns the targets that exist. With an error about those that do not, it still returns the rest.
func (s *session) fetch(t targets) ([]specs.Object, error) {
	var objects []specs.Object
	var missing failures
	for _, key := range t.keys {
		obj, err := s.agent.Get(s.ctx, key)
		switch {
		case err == nil:
			objects = append(objects, obj)
		case !apierrors.IsNotFound(err):
			return nil, err
		case !s.Bool("ignore-not-found"):
			missing.add(err)
		}
	}
	for _, query := range t.queries {
		listed, err := s.agent.List(s.ctx, query)
		if err != nil {
			return nil, err
		}
		objects = append(objects, listed...)
	}
	return objects, missing.err()
}

// each does something to the objects that words mean, going on after a failure.
// A command that changes things takes a whole kind only with --all or a selector, and comes to namespaces last.
func (s *session) each(words []string, changes bool, do func(specs.Object) error) error {
	t, err := s.targets(words)
	if err != nil {
		return err
	}
	if changes && len(t.queries) > 0 && !s.Bool("all") && s.String("selector") == "" && s.String("field-selector") == "" {
		return usageError(s.Context, "resource(s) were provided, but no name was specified: give one, a selector or --all")
	}
	var errs failures
	objects, err := s.fetch(t)
	errs.add(err)
	if changes { // a namespace that is deleted takes its contents along, and is refused while it has claims
		isNamespace := func(obj specs.Object) bool { return specs.KindOf(obj) == specs.Namespaces }
		namespaces := slices.DeleteFunc(slices.Clone(objects), func(obj specs.Object) bool { return !isNamespace(obj) })
		objects = append(slices.DeleteFunc(objects, isNamespace), namespaces...)
	}
	for _, obj := range objects {
		errs.add(do(obj))
	}
	if len(objects) == 0 && err == nil && len(t.queries) > 0 {
		s.nothingFound(t.kinds()...)
	}
	return errs.err()
}
