// Package target works out which objects a command line means, and fetches them.
package target

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"berth/agent/client"
	"berth/cmd/berth/internal/errlist"
	"berth/specs"
)

// UsageError is a mistake in the command line, which the command's help explains.
type UsageError string

func (e UsageError) Error() string { return string(e) }

// Options is the flags that choose objects.
type Options struct {
	// Namespace is empty for all namespaces.
	Namespace string
	// Labels and Fields are selectors. HasSelector says that either flag was given, even if empty.
	Labels, Fields string
	HasSelector    bool
	All            bool
}

// Set is the objects that a command line means: named ones, or all of some kinds that match.
type Set struct {
	Keys    []specs.Key
	Queries []client.Query
}

// Parse reads TYPE[,TYPE] [NAME...] or TYPE/NAME... from the arguments.
func Parse(words []string, o Options) (t Set, err error) {
	switch {
	case len(words) == 0:
		return t, UsageError("say what to work on, such as 'deployment/web'; the types are " + kindNames())
	case strings.Contains(words[0], "/"):
		t, err = byRef(words, o.Namespace)
	default:
		t, err = byType(words[0], words[1:], o)
	}
	switch {
	case err != nil || len(t.Keys) == 0:
	case o.HasSelector || o.All:
		err = errors.New("name cannot be provided when a selector or --all is specified")
	case o.Namespace == "" && !NodeWide(t.Kinds()):
		err = errors.New("a resource cannot be retrieved by name across all namespaces")
	case slices.ContainsFunc(t.Keys, hasBadName):
		err = UsageError("give either TYPE NAME... or TYPE/NAME..., with no name left empty")
	}
	return t, err
}

func hasBadName(k specs.Key) bool {
	return k.Name == "" || k.Name == "." || k.Name == ".." || strings.Contains(k.Name, "/")
}

// InManifests returns the objects that some manifests name, each once.
func InManifests(manifests []specs.Manifest) (t Set) {
	for _, m := range manifests {
		if key := specs.KeyOf(m.Object); !slices.Contains(t.Keys, key) {
			t.Keys = append(t.Keys, key)
		}
	}
	return t
}

func byRef(refs []string, namespace string) (t Set, err error) {
	for _, ref := range refs {
		word, name, ok := strings.Cut(ref, "/")
		if !ok {
			return t, UsageError(fmt.Sprintf("%q needs its type too, as in %q", ref, refs[0]))
		}
		kind, err := KindNamed(word)
		if err != nil {
			return t, err
		}
		t.Keys = append(t.Keys, kind.Key(namespace, name))
	}
	return t, nil
}

func byType(types string, names []string, o Options) (t Set, err error) {
	var kinds []*specs.Kind
	for word := range strings.SplitSeq(types, ",") {
		if word == "all" {
			kinds = append(kinds, specs.KindsWith(func(k *specs.Kind) bool { return k.InAll })...)
			continue
		}
		kind, err := KindNamed(word)
		if err != nil {
			return t, err
		}
		kinds = append(kinds, kind)
	}
	for _, kind := range kinds {
		for _, name := range names {
			t.Keys = append(t.Keys, kind.Key(o.Namespace, name))
		}
		if len(names) == 0 {
			query := client.Query{Kind: kind, Namespace: o.Namespace, Labels: o.Labels, Fields: o.Fields}
			t.Queries = append(t.Queries, query)
		}
	}
	return t, nil
}

// KindNamed is specs.KindNamed, with kubectl's error for an unknown type.
func KindNamed(word string) (*specs.Kind, error) {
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

// Kinds lists the kinds of the objects in the set.
func (t Set) Kinds() (kinds []*specs.Kind) {
	for _, key := range t.Keys {
		kinds = append(kinds, key.Kind)
	}
	for _, query := range t.Queries {
		kinds = append(kinds, query.Kind)
	}
	return slices.Compact(kinds)
}

// NodeWide reports whether none of the kinds is namespaced.
func NodeWide(kinds []*specs.Kind) bool {
	return !slices.ContainsFunc(kinds, func(kind *specs.Kind) bool { return !kind.NodeWide })
}

// Fetch returns the targets that exist. With an error about those that do not, it still returns the rest.
func (t Set) Fetch(ctx context.Context, agent *client.Client, ignoreNotFound bool) ([]specs.Object, error) {
	var objects []specs.Object
	var missing errlist.List
	for _, key := range t.Keys {
		obj, err := agent.Get(ctx, key)
		switch {
		case err == nil:
			objects = append(objects, obj)
		case !apierrors.IsNotFound(err):
			return nil, err
		case !ignoreNotFound:
			missing.Add(err)
		}
	}
	for _, query := range t.Queries {
		listed, err := agent.List(ctx, query)
		if err != nil {
			return nil, err
		}
		objects = append(objects, listed...)
	}
	return objects, missing.Err()
}

// NamespacesLast moves namespaces to the end. Deleting one deletes its contents, and is refused while it has claims.
func NamespacesLast(objects []specs.Object) []specs.Object {
	var namespaces, others []specs.Object
	for _, obj := range objects {
		if specs.KindOf(obj) == specs.Namespaces {
			namespaces = append(namespaces, obj)
		} else {
			others = append(others, obj)
		}
	}
	return append(others, namespaces...)
}

// IsSingle reports whether some arguments name exactly one object, as TYPE/NAME or TYPE NAME.
func IsSingle(words []string) bool {
	if len(words) == 1 {
		return strings.Contains(words[0], "/")
	}
	return len(words) == 2 && !strings.ContainsAny(words[0], "/,")
}

// NodeNames reports whether a command line is about nodes, which are not in the table of
// kinds, and returns their names.
func NodeNames(words []string) (names []string, ok bool) {
	if len(words) == 0 {
		return nil, false
	}
	kind, name, named := strings.Cut(words[0], "/")
	names = slices.Clone(words[1:])
	if named {
		names = append(names, name)
	}
	return names, slices.Contains([]string{"nodes", "node", "no"}, strings.ToLower(kind))
}
