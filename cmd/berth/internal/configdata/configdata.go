// Package configdata builds the data of a ConfigMap or a Secret from literals, files and env files.
// No error or warning of it quotes a value, or text that may be one.
package configdata

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"berth/cmd/berth/internal/errlist"
)

// Entries is the data of a ConfigMap or a Secret.
type Entries map[string][]byte

// Sources is the values of --from-literal, --from-file and --from-env-file.
type Sources struct{ Literals, Files, EnvFiles []string }

// Read gathers the entries of all sources, and reports all their errors together.
func (s Sources) Read(warn func(string)) (Entries, error) {
	e := Entries{}
	var errs errlist.List
	for i, literal := range s.Literals {
		if err := e.addPair(strings.Cut(literal, "=")); err != nil {
			errs.Add(fmt.Errorf("--from-literal number %d: %w", i+1, err))
		}
	}
	for _, source := range s.Files {
		errs.Add(e.addPath(source, warn))
	}
	for _, path := range s.EnvFiles {
		errs.Add(e.addEnvFile(path, warn))
	}
	return e, errs.Err()
}

func (e Entries) addPair(key, value string, paired bool) error {
	_, taken := e[key]
	switch {
	case !paired || len(validation.IsConfigMapKey(key)) > 0:
		return errors.New("expected KEY=VALUE, where a key has only letters, digits, '-', '_' and '.'")
	case taken:
		return fmt.Errorf("the key %q was given before", key)
	}
	e[key] = []byte(value)
	return nil
}

func (e Entries) addPath(source string, warn func(string)) error {
	key, path, named := strings.Cut(source, "=")
	if !named {
		key, path = filepath.Base(source), source
	}
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return e.addFile(key, path)
	}
	if named {
		return fmt.Errorf("%s is a folder, so it cannot be given one key", path)
	}
	files, err := os.ReadDir(path)
	var errs errlist.List
	errs.Add(err)
	for _, file := range files {
		if inner := filepath.Join(path, file.Name()); file.Type().IsRegular() {
			errs.Add(e.addFile(file.Name(), inner))
		} else {
			warn(inner + " is left out: it is not a regular file")
		}
	}
	return errs.Err()
}

func (e Entries) addFile(key, path string) error {
	if reasons := validation.IsConfigMapKey(key); len(reasons) > 0 {
		return fmt.Errorf("%s: %q cannot be a key, which has only letters, digits, '-', '_' and '.'; "+
			"give one with --from-file=KEY=PATH", path, key)
	}
	value, err := ReadFile(path)
	if err != nil {
		return err
	}
	if err := e.addPair(key, string(value), true); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// ReadFile reads a file that is small enough to be stored.
func ReadFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }() // opened for reading only
	value, err := io.ReadAll(io.LimitReader(file, corev1.MaxSecretSize+1))
	if len(value) > corev1.MaxSecretSize {
		return nil, fmt.Errorf("%s is too large: the values may have at most 1 MiB together", path)
	}
	return value, err
}

var (
	lineEnd = regexp.MustCompile(`\r\n|\r|\n`)
	// envLine has what a shell script or a person puts around the key: "export", and spaces on both
	// sides of the equals sign.
	envLine = regexp.MustCompile(`^(?:export[ \t]+)?([^=\s]*)(?:[ \t]+=[ \t]*|=)(.*)$`)
	// shellSyntax is a value that a shell, or Compose, would not take as it stands.
	shellSyntax = regexp.MustCompile(`^["']|\s#|\s$`)
)

// addEnvFile reads lines of KEY=VALUE. As in kubectl, a value is all the rest of its line, and a key alone takes its
// value from the environment.
func (e Entries) addEnvFile(path string, warn func(string)) error {
	text, err := ReadFile(path)
	if err == nil {
		text, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	}
	if err != nil {
		return err
	}
	for i, line := range lineEnd.Split(string(text), -1) {
		place := fmt.Sprintf("%s: line %d: ", path, i+1)
		line = strings.TrimLeft(line, " \t\ufeff")
		if line == "" || line[0] == '#' {
			continue
		}
		if !utf8.ValidString(line) || strings.ContainsRune(line, 0) {
			return errors.New(place + "this is not UTF-8 text; save the file as UTF-8")
		}
		key := strings.TrimSpace(line)
		value, paired := os.LookupEnv(key)
		if parts := envLine.FindStringSubmatch(line); parts != nil {
			key, value, paired = parts[1], parts[2], true
			if shellSyntax.MatchString(value) {
				warn(place + "quotes, a # and spaces at the end are kept as part of the value, as kubectl keeps them")
			}
		} else if !paired && len(validation.IsCIdentifier(key)) == 0 {
			return errors.New(place + "there is no =, and no variable of this name is set")
		}
		if err := e.addPair(key, value, paired); err != nil {
			return fmt.Errorf("%s%w", place, err)
		}
	}
	return nil
}
