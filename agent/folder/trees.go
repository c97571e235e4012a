package folder

import (
	"context"
	"os"
	"slices"
	"time"

	"berth/internal/kustomize"
	"berth/specs"
)

// A tree that fails to render is tried again though it has not changed, for its remote base may come within reach.
const (
	minRenderBackoff = time.Minute
	maxRenderBackoff = 30 * time.Minute
)

// tree is a folder with a kustomization, and all that is under it.
type tree struct {
	kustomize.Tree
	dir         string
	fingerprint string // of its inputs
	last        rendering
}

// rendering is the outcome of one run of the tool.
type rendering struct {
	fingerprint string // of the tree and the tool
	output      []byte
	err         error
	backoff     time.Duration
	retryAt     time.Time
}

// refresh inspects the tree if it has changed. The fingerprint is taken first, so that no change is missed.
func (t *tree) refresh() {
	for range 2 { // the first round may find new inputs
		fingerprint := fingerprintOf(t.dir) + fingerprintOf(t.Inputs...)
		if fingerprint == t.fingerprint {
			return
		}
		t.fingerprint, t.Tree = fingerprint, kustomize.Inspect(t.dir)
	}
}

// render runs the tool only if the outcome may differ from the last.
func (t *tree) render(ctx context.Context) ([]byte, error) {
	tool, err := kustomize.FindTool()
	if err != nil {
		return nil, err
	}
	last := &t.last
	if fingerprint := t.fingerprint + fingerprintOf(tool.Path); fingerprint != last.fingerprint {
		*last = rendering{fingerprint: fingerprint}
	} else if last.err == nil || time.Now().Before(last.retryAt) {
		return last.output, last.err
	}
	last.output, last.err = tool.Render(ctx, t.dir)
	last.backoff = min(max(2*last.backoff, minRenderBackoff), maxRenderBackoff)
	last.retryAt = time.Now().Add(last.backoff)
	return last.output, last.err
}

// emptyResources finds the files that a full disk or a power cut has left empty. Kustomize skips them in silence.
func (t *tree) emptyResources() (empty []source) {
	if t == nil {
		return nil
	}
	for _, path := range t.Resources {
		if info, err := os.Stat(path); err == nil && info.Size() == 0 {
			message := "it is empty; to remove its objects, remove it from its kustomization"
			empty = append(empty, source{path: path, problems: specs.Problems{{Source: path, Message: message}}})
		}
	}
	return empty
}

// basesOf lists what the trees refer to outside themselves. It also names a tree that may lack some, if there is one.
func basesOf(sources []source) (bases []string, incomplete string) {
	for _, s := range sources {
		if s.tree == nil || s.tree.Component { // whoever uses a Component has its bases too
			continue
		}
		bases = append(bases, s.tree.Bases...)
		if s.tree.Incomplete {
			incomplete = s.path
		}
	}
	return bases, incomplete
}

func isBase(path string, bases []string) bool {
	if len(bases) == 0 {
		return false
	}
	path = kustomize.Resolve(path)
	return slices.ContainsFunc(bases, func(base string) bool { return kustomize.Within(base, path) })
}

// renders reports whether the source is a tree that has been rendered, with a file among its inputs.
func (s source) renders(path string) bool {
	return s.tree != nil && !s.failed() && path != kustomize.Resolve(s.path) && slices.Contains(s.tree.Inputs, path)
}

// isRendered reports whether a file is among the inputs of a tree that has been rendered.
func isRendered(path string, sources []source) bool {
	path = kustomize.Resolve(path)
	return slices.ContainsFunc(sources, func(s source) bool { return s.renders(path) })
}
