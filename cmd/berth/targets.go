package main

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"berth/cmd/berth/internal/errlist"
	"berth/cmd/berth/internal/manifest"
	"berth/cmd/berth/internal/target"
	"berth/specs"
)

// How a session turns its flags and arguments into objects.

// namespace is the one that the command works in, or "" for all.
func (s *session) namespace() string {
	if s.Bool("all-namespaces") {
		return ""
	}
	return cmp.Or(s.String("namespace"), "default")
}

// hasManifests reports whether the command line has -f or -k.
func (s *session) hasManifests() bool {
	return len(s.StringSlice("filename")) > 0 || s.IsSet("kustomize")
}

// readManifests reads what -f or -k names into a reader.
func (s *session) readManifests(reader *specs.Reader) error {
	reader.Namespace = s.String("namespace")
	reader.Recursive = s.Bool("recursive")
	reader.SkipHooks = true
	source := manifest.Source{Paths: s.StringSlice("filename"), Stdin: s.App.Reader, Warn: s.warn}
	if s.IsSet("kustomize") {
		if s.IsSet("filename") || reader.Recursive {
			return usageError(s.Context, "-k does not go with -f or -R")
		}
		source.Kustomization = new(s.String("kustomize"))
	}
	return source.Read(s.ctx, reader)
}

// targets reads TYPE[,TYPE] [NAME...] or TYPE/NAME..., with -f, -k, -l and their like.
func (s *session) targets(words []string) (t target.Set, err error) {
	options := target.Options{
		Namespace:   s.namespace(),
		Labels:      s.String("selector"),
		Fields:      s.String("field-selector"),
		HasSelector: s.IsSet("selector") || s.IsSet("field-selector"),
		All:         s.Bool("all"),
	}
	switch chosen := len(words) > 0 || s.IsSet("selector"); {
	case options.All && options.HasSelector:
		return t, usageError(s.Context, "--all does not go with a selector")
	case s.IsSet("kustomize") && chosen:
		return t, usageError(s.Context, "-k does not go with a type, a name or a selector")
	case s.hasManifests() && chosen:
		return t, usageError(s.Context, "-f does not go with a type, a name or a selector")
	case s.hasManifests():
		reader := specs.Reader{NamesOnly: true, SkipUnsupported: true}
		if err := s.readManifests(&reader); err != nil {
			return t, err
		}
		t = target.InManifests(reader.Manifests)
		t.Keys = append(t.Keys, s.existing(reader.SkippedHooks)...)
		return t, reader.Err()
	}
	t, err = target.Parse(words, options)
	if mistake, ok := errors.AsType[target.UsageError](err); ok {
		return t, usageError(s.Context, "%s", mistake)
	}
	return t, err
}

// existing drops the keys of objects that the agent is known not to have.
func (s *session) existing(keys []specs.Key) []specs.Key {
	return slices.DeleteFunc(keys, func(key specs.Key) bool {
		_, err := s.agent.Get(s.ctx, key)
		return apierrors.IsNotFound(err)
	})
}

func (s *session) fetch(t target.Set) ([]specs.Object, error) {
	return t.Fetch(s.ctx, s.agent, s.Bool("ignore-not-found"))
}

// forEach does something to each object that words mean, and goes on after a failure.
func (s *session) forEach(words []string, do func(specs.Object) error) error {
	t, err := s.targets(words)
	if err != nil {
		return err
	}
	objects, err := s.fetch(t)
	return s.visit(t, objects, err, do)
}

// explicitTargets is targets, but takes a whole kind only with --all or a selector.
func (s *session) explicitTargets(words []string) (target.Set, error) {
	t, err := s.targets(words)
	selected := s.Bool("all") || s.String("selector") != "" || s.String("field-selector") != ""
	if err == nil && len(t.Queries) > 0 && !selected {
		err = usageError(s.Context,
			"resource(s) were provided, but no name was specified: give one, a selector or --all")
	}
	return t, err
}

// changeEach is forEach for a command that changes objects, and so takes only explicitTargets.
func (s *session) changeEach(words []string, do func(specs.Object) error) error {
	t, err := s.explicitTargets(words)
	if err != nil {
		return err
	}
	objects, err := s.fetch(t)
	return s.visit(t, target.NamespacesLast(objects), err, do)
}

func (s *session) visit(t target.Set, objects []specs.Object, fetchErr error, do func(specs.Object) error) error {
	var errs errlist.List
	errs.Add(fetchErr)
	for _, obj := range objects {
		errs.Add(do(obj))
	}
	if len(objects) == 0 && fetchErr == nil && len(t.Queries) > 0 {
		s.printNoneFound(t.Kinds()...)
	}
	return errs.Err()
}

// splitChanges divides the arguments into the objects and the changes that follow them.
func (s *session) splitChanges(isChange func(string) bool, example string) (objects, changes []string, err error) {
	words := s.Args().Slice()
	i := slices.IndexFunc(words, isChange)
	if i < 0 || slices.ContainsFunc(words[i:], func(word string) bool { return !isChange(word) }) {
		return nil, nil, usageError(s.Context, "give the objects first, and then at least one change such as %s", example)
	}
	return words[:i], words[i:], nil
}

// namedNode returns the node, unless one of the names is another's.
func (s *session) namedNode(names []string) (*corev1.Node, error) {
	if s.Bool("watch") || s.IsSet("selector") || s.IsSet("field-selector") || s.hasManifests() {
		return nil, errors.New("there is one node, which this command neither watches nor selects")
	}
	node, err := s.agent.Node(s.ctx)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		if name != node.Name {
			return nil, apierrors.NewNotFound(corev1.Resource("nodes"), name)
		}
	}
	return node, nil
}

// resolveObject returns the object that POD or TYPE/NAME names.
func (s *session) resolveObject(ref string) (found specs.Object, err error) {
	if !strings.Contains(ref, "/") {
		ref = "pod/" + ref
	}
	err = s.forEach([]string{ref}, func(obj specs.Object) error {
		found = obj
		return nil
	})
	return found, err
}

// resolvePod returns the pod that POD or TYPE/NAME stands for.
func (s *session) resolvePod(ref string) (*corev1.Pod, error) {
	obj, err := s.resolveObject(ref)
	if err != nil {
		return nil, err
	}
	pod, _, err := target.Pod(s.ctx, s.agent, obj)
	return pod, err
}

// resolveContainer returns the container that was named, or else the pod's default one.
func (s *session) resolveContainer(pod *corev1.Pod, named string) string {
	if named != "" {
		return named
	}
	name, notice := target.DefaultContainer(pod)
	if notice != "" && !s.Bool("quiet") && !s.Bool("all-pods") { // there, each line names its container
		s.notice(notice)
	}
	return name
}
