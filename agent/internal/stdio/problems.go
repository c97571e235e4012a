package stdio

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"syscall"
)

// problems are the logs that drop lines now.
type problems struct {
	mu      sync.Mutex
	byPath  map[string]error
	changed chan struct{} // closed and replaced at each change
}

func newProblems() *problems {
	return &problems{byPath: map[string]error{}, changed: make(chan struct{})}
}

// set records why a log drops lines. nil says that it no longer does.
func (p *problems) set(path string, cause error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.byPath, path)
	if cause != nil {
		p.byPath[path] = cause
	}
	close(p.changed)
	p.changed = make(chan struct{})
}

// summary names one log, so that it does not change with each container that a full disk reaches.
func (p *problems) summary(known string) (string, <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	summary := ""
	for _, path := range slices.Sorted(maps.Keys(p.byPath)) {
		summary = fmt.Sprintf("%s: %v", path, rootCause(p.byPath[path]))
		if summary == known {
			break
		}
	}
	return summary, p.changed
}

// await answers problemMethod.
func (p *problems) await(ctx context.Context, known string, _ []*os.File) (string, error) {
	for {
		summary, changed := p.summary(known)
		if summary != known {
			return summary, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return "", ctx.Err()
		}
	}
}

// rootCause leaves out the path, which is the host's business and not the container's.
func rootCause(err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	return err
}
