package pod

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/distribution/reference"
	corev1 "k8s.io/api/core/v1"

	"berth/agent/registry"
	"berth/specs"
)

// errImagePullPeriod is how long a failed pull shows as ErrImagePull, before ImagePullBackOff.
const errImagePullPeriod = 3 * time.Second

// imageWait is a container's wait for the image of its next attempt.
type imageWait struct {
	wanted     string // as the spec gives it
	repository string
	found      *Image

	pulled   <-chan error // not nil while a pull is under way
	cancel   context.CancelFunc
	began    time.Time
	keyring  registry.Keyring // that of the latest pull
	failures backoff
	failure  error
}

// forget ends the wait, so that the next attempt applies the pull policy again.
func (i *imageWait) forget() {
	if i.cancel != nil {
		i.cancel()
	}
	*i = imageWait{failures: kubeletBackoff}
}

// imageReady applies a container's pull policy, and reports whether its image is on disk. It never blocks on a pull:
// the end of the pull wakes the worker.
func (w *worker) imageReady(ctx context.Context, c *container) bool {
	i := &c.image
	if i.wanted != c.spec.Image {
		i.forget()
		i.wanted = c.spec.Image
	}
	if i.found != nil {
		return true
	}
	named, err := reference.ParseDockerRef(i.wanted)
	if err != nil {
		w.setWaiting(c, "InvalidImageName", "InspectFailed", fmt.Sprintf("Cannot read the image name %q: %v", i.wanted, err))
		return false
	}
	i.repository = named.Name()

	var pullErr error
	justPulled := false
	if i.pulled != nil {
		select {
		case pullErr = <-i.pulled:
			i.cancel()
			i.pulled, justPulled = nil, true
		default: // an import may still end the wait
		}
	} else if keyring, _ := w.keyring(w.pod); !slices.Equal(keyring, i.keyring) {
		i.failures.reset()
	}
	image, err := w.runtime.Image(ctx, named.String())
	if err != nil && !errors.Is(err, ErrNotFound) || errors.Is(pullErr, ErrUnavailable) {
		if err != nil && !errors.Is(err, ErrUnavailable) && ctx.Err() == nil {
			message := fmt.Sprintf("Cannot inspect the image %q: %v", i.wanted, err)
			w.setWaiting(c, "ImageInspectError", "InspectFailed", message)
		}
		w.inspectLater()
		return false
	}

	switch present, policy := err == nil, c.spec.ImagePullPolicy; {
	case present && justPulled && pullErr == nil:
		took := time.Since(i.began).Round(time.Millisecond)
		w.event("Pulled", fmt.Sprintf("Successfully pulled image %q in %s", i.wanted, took))
	case present && (image.Imported || policy != corev1.PullAlways && i.pulled == nil):
		w.event("Pulled", fmt.Sprintf("Container image %q already present on machine", i.wanted))
	case present && errors.Is(pullErr, ErrRegistryUnreachable):
		w.warn("UsingLocalImage", fmt.Sprintf("Using the image %q that is on disk: %v", i.wanted, pullErr))
	case policy == corev1.PullNever:
		message := fmt.Sprintf("Container image %q is not present with pull policy of Never", i.wanted)
		w.setWaiting(c, "ErrImageNeverPull", "ErrImageNeverPull", message)
		return false
	case i.pulled != nil:
		return false
	case justPulled:
		i.failure = pullErr
		if pullErr == nil {
			i.failure = err
		}
		i.failures.fail()
		w.warn("Failed", fmt.Sprintf("Failed to pull image %q: %v", i.wanted, i.failure))
		fallthrough
	case !i.failures.due():
		w.showPullFailure(c)
		return false
	default:
		w.startPull(ctx, c, named.String())
		return false
	}
	i.found = &image
	if i.pulled != nil {
		i.cancel()
	}
	return true
}

func (w *worker) showPullFailure(c *container) {
	i := &c.image
	if until := i.failures.until.Add(errImagePullPeriod - i.failures.delay); time.Now().Before(until) {
		c.wait("ErrImagePull", i.failure.Error())
		w.wakeAt(until)
		return
	}
	w.setWaiting(c, "ImagePullBackOff", "BackOff", fmt.Sprintf("Back-off pulling image %q: %v", i.wanted, i.failure))
	w.wakeAt(i.failures.until)
}

func (w *worker) startPull(ctx context.Context, c *container, name string) {
	keyring, problems := w.keyring(w.pod)
	if len(problems) > 0 {
		message := "Pulling without some of the pod's imagePullSecrets: " + strings.Join(problems, "; ")
		w.warn("FailedToRetrieveImagePullSecret", message)
	}
	w.event("Pulling", fmt.Sprintf("Pulling image %q", c.spec.Image))
	pulled := make(chan error, 1)
	ctx, c.image.cancel = context.WithCancel(ctx)
	c.image.pulled = pulled
	c.image.began = time.Now()
	c.image.keyring = keyring
	w.helpers.Go(func() {
		pulled <- w.pulls.do(ctx, name, keyring)
		w.notify()
	})
}

// keyring reads a pod's imagePullSecrets. Missing or invalid Secrets are skipped, and listed in problems.
func (m *Manager) keyring(pod *corev1.Pod) (keyring registry.Keyring, problems []string) {
	pod = specs.WithAccountPullSecrets(pod, m.node.Get) // a pod may be older than its account
	for _, key := range specs.PullSecretsOf(pod) {
		record, ok := m.node.Get(key)
		if !ok {
			problems = append(problems, fmt.Sprintf("secret %q not found", key.Name))
			continue
		}
		found, err := registry.InSecret(record.Object.(*corev1.Secret))
		keyring = append(keyring, found...)
		if err != nil {
			problems = append(problems, fmt.Sprintf("secret %q: %v", key.Name, err))
		}
	}
	return keyring, problems
}
