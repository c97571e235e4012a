package pod

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/distribution/reference"
	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"

	"berth/specs"
)

// Fetch brings in the images of a pod that does not exist yet, by their pull policies and
// on the usual back-off. It tells each outcome, and returns when it has told a success, or ctx has ended.
func (m *Manager) Fetch(ctx context.Context, pod *corev1.Pod, tell func(failure error) error) {
	for failures := kubeletBackoff; ; {
		attempt, cancel := context.WithCancel(ctx)
		stop := context.AfterFunc(m.imageNews(), cancel) // an import may bring what the pull is slow to
		err, wait := m.fetchAll(attempt, pod), retryDelay
		if attempt.Err() == nil && !errors.Is(err, ErrUnavailable) {
			if tell(err) == nil && err == nil {
				stop()
				cancel()
				return
			}
			wait = time.Until(failures.fail())
		}
		select {
		case <-attempt.Done():
		case <-time.After(wait):
		}
		stop()
		cancel()
		if ctx.Err() != nil {
			return
		}
	}
}

func (m *Manager) fetchAll(ctx context.Context, pod *corev1.Pod) error {
	for c := range specs.AllContainers(&pod.Spec) {
		err := contain(m.log, zap.String("image", c.Image), func() error { return m.fetch(ctx, pod, c) })
		if err != nil {
			return fmt.Errorf("Failed to pull image %q: %w", c.Image, err) //nolint:staticcheck // as in a pod's event
		}
	}
	return nil
}

func (m *Manager) fetch(ctx context.Context, pod *corev1.Pod, c *corev1.Container) error {
	named, err := reference.ParseDockerRef(c.Image)
	if err != nil {
		return err
	}
	image, err := m.runtime.Image(ctx, named.String())
	present := err == nil
	switch {
	case present && (image.Imported || c.ImagePullPolicy != corev1.PullAlways):
		return nil
	case !present && (!errors.Is(err, ErrNotFound) || c.ImagePullPolicy == corev1.PullNever):
		return err
	}
	keyring, _ := m.keyring(pod)
	if err := m.pulls.do(ctx, named.String(), keyring); !present || !errors.Is(err, ErrRegistryUnreachable) {
		return err
	}
	return nil
}

// imageNews returns a context that ends at the next ImagesChanged.
func (m *Manager) imageNews() context.Context {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.images == nil {
		m.images, m.imagesChanged = context.WithCancel(context.Background())
	}
	return m.images
}

// ImagesChanged has those who wait for an image look again, as after an import.
func (m *Manager) ImagesChanged() {
	m.mu.Lock()
	if m.images != nil {
		m.imagesChanged()
		m.images = nil
	}
	m.mu.Unlock()
	m.pokeAll()
}
