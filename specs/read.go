package specs

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Limits on what is read. Both count YAML aliases as expanded.
const (
	MaxApplyBytes  = 32 << 20
	MaxObjectBytes = 3 << 20
)

// Reader gathers the manifests of one apply, and everything that is wrong with them.
type Reader struct {
	// Namespace is for objects that name none. If it is set, an object that names another is refused.
	Namespace       string
	Recursive       bool
	SkipUnsupported bool
	// SkipInvalid, if it is set, says whether to skip an invalid object of a kind that is stored without effect.
	SkipInvalid func(Key) bool
	// NamesOnly reads manifests just to learn which objects they name, as delete does.
	NamesOnly bool
	// SkipHooks leaves out a rendered chart's tests and the hooks that no install or upgrade runs.
	SkipHooks bool

	Manifests []Manifest // those without problems
	Problems  Problems
	Warnings  Problems
	// Notes are about Helm's hooks, and what is left out with no loss.
	Notes Problems
	// Closed has the routes that are refused only for their access rules, each with ClosedAnnotation added.
	Closed []Manifest
	// SkippedHooks names what SkipHooks has left out. Earlier releases applied it, so it may exist.
	SkippedHooks []Key

	size, values, objects int
	// stopped says that a limit on the whole apply has been reported, and nothing more is read.
	stopped     bool
	seen        map[Key]string
	aboutRoutes map[Problem]bool
}

// Err returns the problems found so far, or nil.
func (r *Reader) Err() error {
	if len(r.Problems) == 0 {
		return nil
	}
	return r.Problems
}

// Objects counts the objects read so far, even those that were skipped or refused.
func (r *Reader) Objects() int { return r.objects }

// ReadPath reads a file, or the manifests in a folder in the order of their names.
func (r *Reader) ReadPath(path string) {
	file, err := os.Open(path)
	if err != nil {
		r.unreadable(path, err)
		return
	}
	defer func() { _ = file.Close() }() // opened for reading only
	if info, err := file.Stat(); err == nil && info.IsDir() {
		r.readFolder(path)
		return
	}
	r.Read(path, file)
}

func (r *Reader) readFolder(folder string) {
	entries, err := os.ReadDir(folder)
	if err != nil {
		r.unreadable(folder, err)
	}
	for _, entry := range entries {
		switch name := entry.Name(); {
		case !r.withinLimits(folder):
			return
		case IsHidden(name):
		case entry.IsDir():
			if r.Recursive {
				r.readFolder(filepath.Join(folder, name))
			}
		case IsManifestName(name):
			r.ReadPath(filepath.Join(folder, name))
		}
	}
}

// IsHidden reports whether an entry of a folder is skipped, as .git, editors' locks and macOS's ._ files are.
func IsHidden(name string) bool { return strings.HasPrefix(name, ".") }

// IsManifestName reports whether a file in a folder is read. Editors' backups have other endings.
func IsManifestName(name string) bool {
	extension := strings.ToLower(filepath.Ext(name))
	isKustomization := strings.EqualFold(name, "kustomization"+extension)
	return slices.Contains([]string{".yaml", ".yml", ".json"}, extension) && !isKustomization
}

func (r *Reader) unreadable(source string, err error) {
	r.Problems = append(r.Problems, Unreadable(source, err))
}

// Unreadable is the problem of a file or folder that could not be read.
func Unreadable(source string, err error) Problem {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return Problem{Source: source, Message: err.Error()}
}

// Read reads YAML or JSON documents. source names them in problems.
func (r *Reader) Read(source string, in io.Reader) {
	if r.stopped {
		return
	}
	remaining := MaxApplyBytes - r.size
	decoded := transform.NewReader(in, unicode.BOMOverride(transform.Nop))
	text, err := io.ReadAll(io.LimitReader(decoded, int64(remaining)+1))
	if err != nil {
		r.unreadable(source, err)
		return
	}
	r.size += len(text)
	for section := range sections(text) {
		if !r.withinLimits(source) {
			return
		}
		r.section(source, section)
	}
	r.withinLimits(source)
}

func (r *Reader) section(source string, s section) {
	before := len(r.Problems)
	documents, problem := s.documents()
	if problem != nil {
		problem.Source = source
		r.Problems = append(r.Problems, *problem)
		if strings.HasPrefix(problem.Message, ErrTooLarge.Error()) { // each may take a second to measure
			r.stop()
		}
		return
	}
	expanded, values := 0, 0
	for _, document := range documents {
		expanded += len(document)
		values += measureJSON(document).values
	}
	r.size += max(expanded-len(s.text), 0) // it counts as the larger of its text and its expansion
	r.values += max(values, 1)
	for _, document := range documents {
		r.document(Problem{Source: source, Line: s.line}, document, header{})
	}
	if len(r.Problems) == before || r.stopped {
		return
	}
	if cause := s.findUnicodeIndentation(); cause != nil { // the other problems follow from this one
		cause.Source = source
		r.Problems = append(r.Problems[:before], *cause)
	}
}

// withinLimits reports whether reading may go on. It adds a problem when a limit is first exceeded.
func (r *Reader) withinLimits(source string) bool {
	var limit error
	switch {
	case r.stopped:
		return false
	case len(r.Problems) > MaxProblems:
		r.Problems = slices.Clone(r.Problems[:MaxProblems])
		limit = errTooManyProblems
	case r.size > MaxApplyBytes:
		limit = errTooManyBytes
	case r.values > maxApplyValues:
		limit = errTooManyValues
	case r.objects > MaxApplyObjects:
		limit = errTooManyObjects
	default:
		return true
	}
	r.Problems = append(r.Problems, Problem{Source: source, Message: limit.Error()})
	r.stop()
	return false
}

// stop ends the reading at a limit. It drops the manifests so far, because they are incomplete.
func (r *Reader) stop() { r.stopped, r.Manifests, r.Closed = true, nil, nil }

// keep adds a manifest that has no problems of its own.
func (r *Reader) keep(m Manifest) {
	key := KeyOf(m.Object)
	if r.seen == nil {
		r.seen = map[Key]string{}
	}
	if earlier, ok := r.seen[key]; ok && !r.NamesOnly {
		message := fmt.Sprintf("also given earlier, in %s; the later one counts", earlier)
		r.Warnings = append(r.Warnings, m.Place.WithMessage("", message))
	}
	r.seen[key] = m.Place.Source
	r.Manifests = append(r.Manifests, m)
}

func (r *Reader) namespaceFor(given string) (string, error) {
	if given != "" && r.Namespace != "" && given != r.Namespace {
		return "", fmt.Errorf("is %q, but the namespace asked for is %q", given, r.Namespace)
	}
	return cmp.Or(given, r.Namespace, "default"), nil
}
