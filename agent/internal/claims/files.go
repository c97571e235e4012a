package claims

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"berth/agent/internal/snapshots"
	"berth/specs"
	"berth/store"
)

// claimFiles is a folder that has a JSON file NAMESPACE/NAME for some claims.
type claimFiles[T any] string

func (f claimFiles[T]) path(claim specs.Key) string {
	return filepath.Join(string(f), claim.Namespace, claim.Name)
}

// get returns the zero value if there is no file.
func (f claimFiles[T]) get(claim specs.Key) (T, error) {
	var value, zero T
	text, err := os.ReadFile(f.path(claim))
	if errors.Is(err, fs.ErrNotExist) {
		return zero, nil
	}
	if err == nil {
		err = json.Unmarshal(text, &value)
	}
	if err != nil {
		return zero, fmt.Errorf("reading %s: %w", f.path(claim), err)
	}
	return value, nil
}

func (f claimFiles[T]) put(claim specs.Key, value T) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	path := f.path(claim)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	// A claim's name may be as long as a file's, so the temporary file cannot be named after it.
	temporary := filepath.Join(filepath.Dir(path), "."+specs.Digest(claim.Name, 26))
	if err := store.Replace(temporary, bytes.NewReader(text), nil); err != nil {
		return err
	}
	return errors.Join(os.Rename(temporary, path), syncParents(path))
}

func (f claimFiles[T]) remove(claim specs.Key) error {
	err := os.Remove(f.path(claim))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return errors.Join(err, snapshots.SyncFolder(filepath.Dir(f.path(claim))))
}

// claimsIn lists a folder whose entries are NAMESPACE/NAME.
func claimsIn(folder string) (claims []specs.Key) {
	paths, _ := fs.Glob(os.DirFS(folder), "[a-z0-9]*/[a-z0-9]*") // the pattern is sound
	for _, path := range paths {
		claims = append(claims, specs.Claims.Key(filepath.Dir(path), filepath.Base(path)))
	}
	return claims
}
