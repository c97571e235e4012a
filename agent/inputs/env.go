package inputs

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"berth/specs"
)

// Environment is a container's variables. The zero value has none.
type Environment struct {
	names   []string // in the order in which they were last set
	values  map[string]string
	size    int // of the values
	secrets []string
	under   *Shared
}

// Shared is variables that many containers have beneath their own. It is never changed.
type Shared struct {
	list   []string
	values map[string]string
}

// Share returns the variables as they are now.
func (e *Environment) Share() *Shared { return &Shared{e.List(), maps.Clone(e.values)} }

// Over returns an environment that begins with some shared variables, which may be nil.
func Over(shared *Shared) *Environment { return &Environment{under: shared} }

func (e *Environment) lookup(name string) (string, bool) {
	value, ok := e.values[name]
	if !ok && e.under != nil {
		value, ok = e.under.values[name]
	}
	return value, ok
}

// maxBytes is more than the kernel gives a process for its variables and arguments. Expansion
// stops there: forty variables that each repeat the one before twice would fill any memory.
const maxBytes = 8 << 20

// Set gives a variable a value.
func (e *Environment) Set(name, value string) {
	if _, again := e.values[name]; again {
		e.names = slices.DeleteFunc(e.names, func(other string) bool { return other == name })
	} else if e.values == nil {
		e.values = map[string]string{}
	}
	e.size += len(value) - len(e.values[name])
	e.names = append(e.names, name)
	e.values[name] = value
}

// List returns the variables as NAME=VALUE.
func (e *Environment) List() (list []string) {
	if e.under != nil {
		list = slices.Clone(e.under.list)
	}
	for _, name := range e.names {
		if e.under != nil && e.under.values[name] != "" {
			list = slices.DeleteFunc(list, func(shared string) bool { return strings.HasPrefix(shared, name+"=") })
		}
		list = append(list, name+"="+e.values[name])
	}
	return list
}

var variableReference = regexp.MustCompile(`\$\$|\$\([^)]*\)`)

// Expand replaces $(NAME) and turns $$ into $. A reference to nothing stays as it is, for a shell to see.
func (e *Environment) Expand(text string) string { return e.expand(text, new(maxBytes-e.size)) }

func (e *Environment) expand(text string, room *int) string {
	return variableReference.ReplaceAllStringFunc(text, func(match string) string {
		if match == "$$" {
			return "$"
		}
		if value, ok := e.lookup(match[2 : len(match)-1]); ok && *room >= 0 {
			*room -= len(value)
			return value
		}
		return match
	})
}

// ExpandAll expands each of some words.
func (e *Environment) ExpandAll(words []string) (expanded []string) {
	room := maxBytes
	for _, word := range words {
		expanded = append(expanded, e.expand(word, &room))
	}
	return expanded
}

// ExpandPath expands a subPathExpr. A variable without a value is an error, because the pod would get more of
// the volume than was meant.
func (e *Environment) ExpandPath(expression string) (string, error) {
	for _, match := range variableReference.FindAllString(expression, -1) {
		name, ok := strings.CutPrefix(strings.TrimSuffix(match, ")"), "$(")
		if value, _ := e.lookup(name); ok && value == "" {
			return "", fmt.Errorf("missing value for %s", name)
		}
	}
	return e.Expand(expression), nil
}

// Redact takes the values that came from Secrets out of a message, which may quote a command or a path.
func (e *Environment) Redact(message string) string {
	var pairs []string
	// The longest comes first, as one may begin with another.
	longestFirst := func(a, b string) int { return len(b) - len(a) }
	for _, secret := range slices.SortedFunc(slices.Values(e.secrets), longestFirst) {
		quoted := strconv.Quote(secret)
		pairs = append(pairs, quoted[1:len(quoted)-1], "[secret]", secret, "[secret]")
	}
	return strings.NewReplacer(pairs...).Replace(message)
}

// Literals returns a container's variables as a probe's command sees them: one whose value does not
// stand in the spec is empty.
func Literals(c *corev1.Container) *Environment {
	var env Environment
	for _, variable := range c.Env {
		env.Set(variable.Name, env.Expand(variable.Value))
	}
	return &env
}

// Environment adds a container's variables to env: those of envFrom, and then those of env, each of which can
// refer to the earlier ones.
func (s Source) Environment(c *corev1.Container, env *Environment) error {
	for _, from := range c.EnvFrom {
		kind, name, optional := specs.Secrets, "", (*bool)(nil)
		if ref := from.ConfigMapRef; ref != nil {
			kind, name, optional = specs.ConfigMaps, ref.Name, ref.Optional
		} else {
			name, optional = from.SecretRef.Name, from.SecretRef.Optional
		}
		data, err := s.text(kind, name, optional)
		if err != nil {
			return err
		}
		for _, key := range slices.Sorted(maps.Keys(data)) {
			env.setFrom(kind, from.Prefix+key, data[key])
		}
	}
	for _, variable := range c.Env {
		var err error
		switch from := variable.ValueFrom; {
		case from == nil:
			env.Set(variable.Name, env.Expand(variable.Value))
		case from.FieldRef != nil:
			env.Set(variable.Name, s.field(from.FieldRef.FieldPath))
		case from.ResourceFieldRef != nil:
			env.Set(variable.Name, s.resource(from.ResourceFieldRef, c.Name))
		case from.ConfigMapKeyRef != nil:
			err = s.setFromKey(env, variable.Name, specs.ConfigMaps, corev1.SecretKeySelector(*from.ConfigMapKeyRef))
		case from.SecretKeyRef != nil:
			err = s.setFromKey(env, variable.Name, specs.Secrets, *from.SecretKeyRef)
		}
		if err != nil {
			return err
		}
	}
	if env.size > maxBytes {
		return errors.New("the variables are too large for a process; mount large values as files")
	}
	for _, name := range env.names {
		if strings.ContainsRune(env.values[name], 0) {
			return fmt.Errorf("the value of the variable %s contains a NUL byte; mount it as a file", name)
		}
		if !utf8.ValidString(env.values[name]) { // containerd would change it
			return fmt.Errorf("the value of the variable %s is not UTF-8; mount it as a file", name)
		}
	}
	return nil
}

// text is data without a ConfigMap's binaryData, which is for files alone.
func (s Source) text(kind *specs.Kind, name string, optional *bool) (map[string][]byte, error) {
	if record, ok := s.Get(kind.Key(s.Pod.Namespace, name)); ok && kind == specs.ConfigMaps {
		return specs.DataOf(&corev1.ConfigMap{Data: record.Object.(*corev1.ConfigMap).Data}), nil
	}
	return s.data(kind, name, optional)
}

func (s Source) setFromKey(env *Environment, variable string, kind *specs.Kind, ref corev1.SecretKeySelector) error {
	data, err := s.text(kind, ref.Name, ref.Optional)
	if value, ok := data[ref.Key]; ok {
		env.setFrom(kind, variable, value)
	} else if err == nil && !ptr.Deref(ref.Optional, false) {
		err = fmt.Errorf("couldn't find key %s in %s %s/%s", ref.Key, kind.Kind, s.Pod.Namespace, ref.Name)
	}
	return err
}

func (e *Environment) setFrom(kind *specs.Kind, name string, value []byte) {
	e.Set(name, string(value))
	if secret := strings.TrimSpace(string(value)); kind == specs.Secrets && secret != "" {
		e.secrets = append(e.secrets, secret)
	}
}

// MetadataUsed returns a digest of what a container takes from its pod's labels and annotations when it starts,
// including the two annotations that ask for a restart. It is empty if the container takes nothing.
func MetadataUsed(pod *corev1.Pod, c *corev1.Container) string {
	used := []string{pod.Annotations[specs.RestartedAtAnnotation], pod.Annotations[specs.ConfigHashAnnotation]}
	for _, variable := range c.Env {
		from := variable.ValueFrom
		if from != nil && from.FieldRef != nil && strings.HasSuffix(from.FieldRef.FieldPath, "]") {
			used = append(used, Source{Pod: pod}.field(from.FieldRef.FieldPath))
		}
	}
	if strings.Join(used, "") == "" {
		return ""
	}
	return specs.Digest(fmt.Sprintf("%q", used), 13)
}
