package pod

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/distribution/reference"
	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"

	"berth/internal/sleep"
	"berth/specs"
)

// Fetch pulls the images of a pod that does not exist yet, according to their pull policies and with the usual
// back-off. It passes each outcome to report, and returns once report has accepted a success, or ctx has ended.
func (m *Manager) Fetch(ctx context.Context, pod *corev1.Pod, report func(failure error) error) {
	for failures := kubeletBackoff; ; {
		tryCtx, cancel := context.WithCancel(ctx)
		stop := context.AfterFunc(m.untilImagesChange(), cancel) // an import may bring the image sooner than the pull
		wait := retryDelay
		err := m.fetchAll(tryCtx, pod)
		if tryCtx.Err() == nil && !errors.Is(err, ErrUnavailable) {
			reportErr := report(err)
			if reportErr == nil && err == nil {
				stop()
				cancel()
				return
			}
			wait = time.Until(failures.fail())
		}
		sleep.For(tryCtx, wait)
		stop()
		cancel()
		if ctx.Err() != nil {
			return
		}
	}
}

func (m *Manager) fetchAll(ctx context.Context, pod *corev1.Pod) error {
	for c := range specs.AllContainers(&pod.Spec) {
		err := catch(m.log, zap.String("image", c.Image), func() error { return m.fetch(ctx, pod, c) })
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
	err = m.pulls.do(ctx, named.String(), keyring)
	if present && errors.Is(err, ErrRegistryUnreachable) {
		return nil
	}
	return err
}

// untilImagesChange returns a context that ends at the next ImagesChanged.
func (m *Manager) untilImagesChange() context.Context {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.images == nil {
		m.images, m.imagesChanged = context.WithCancel(context.Background())
	}
	return m.images
}

// ImagesChanged makes everything that waits for an image check again, as after an import.
func (m *Manager) ImagesChanged() {
	m.mu.Lock()
	if m.images != nil {
		m.imagesChanged()
		m.images = nil
	}
	m.mu.Unlock()
	m.notifyAll()
}
