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

// errorShown is how long a failed pull shows as ErrImagePull, before ImagePullBackOff.
const errorShown = 3 * time.Second

// imageWait is a slot's wait for the image of its next run.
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

// forget ends the wait, so that the next run applies the pull policy afresh.
func (i *imageWait) forget() {
	if i.cancel != nil {
		i.cancel()
	}
	*i = imageWait{failures: kubeletBackoff}
}

// imageReady applies a slot's pull policy, and reports whether its image is there to run.
// It never waits for a pull: the end of one wakes the worker.
func (w *worker) imageReady(ctx context.Context, s *slot) bool {
	i := &s.image
	if i.wanted != s.spec.Image {
		i.forget()
		i.wanted = s.spec.Image
	}
	if i.found != nil {
		return true
	}
	named, err := reference.ParseDockerRef(i.wanted)
	if err != nil {
		w.hold(s, "InvalidImageName", "InspectFailed", fmt.Sprintf("Cannot read the image name %q: %v", i.wanted, err))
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
			w.hold(s, "ImageInspectError", "InspectFailed", fmt.Sprintf("Cannot inspect the image %q: %v", i.wanted, err))
		}
		w.doubt()
		return false
	}

	switch present, policy := err == nil, s.spec.ImagePullPolicy; {
	case present && justPulled && pullErr == nil:
		w.tell("Pulled", fmt.Sprintf("Successfully pulled image %q in %s", i.wanted, time.Since(i.began).Round(time.Millisecond)))
	case present && (image.Imported || policy != corev1.PullAlways && i.pulled == nil):
		w.tell("Pulled", fmt.Sprintf("Container image %q already present on machine", i.wanted))
	case present && errors.Is(pullErr, ErrRegistryUnreachable):
		w.warn("UsingLocalImage", fmt.Sprintf("Using the image %q that is on disk: %v", i.wanted, pullErr))
	case policy == corev1.PullNever:
		w.hold(s, "ErrImageNeverPull", "ErrImageNeverPull", fmt.Sprintf("Container image %q is not present with pull policy of Never", i.wanted))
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
		w.showPullFailure(s)
		return false
	default:
		w.startPull(ctx, s, named.String())
		return false
	}
	i.found = &image
	if i.pulled != nil {
		i.cancel()
	}
	return true
}

func (w *worker) showPullFailure(s *slot) {
	i := &s.image
	if until := i.failures.until.Add(errorShown - i.failures.delay); time.Now().Before(until) {
		s.wait("ErrImagePull", i.failure.Error())
		w.wakeAt(until)
		return
	}
	w.hold(s, "ImagePullBackOff", "BackOff", fmt.Sprintf("Back-off pulling image %q: %v", i.wanted, i.failure))
	w.wakeAt(i.failures.until)
}

func (w *worker) startPull(ctx context.Context, s *slot, name string) {
	keyring, complaints := w.keyring(w.pod)
	if len(complaints) > 0 {
		w.warn("FailedToRetrieveImagePullSecret", "Pulling without some of the pod's imagePullSecrets: "+strings.Join(complaints, "; "))
	}
	w.tell("Pulling", fmt.Sprintf("Pulling image %q", s.spec.Image))
	pulled := make(chan error, 1)
	ctx, s.image.cancel = context.WithCancel(ctx)
	s.image.pulled, s.image.began, s.image.keyring = pulled, time.Now(), keyring
	w.helpers.Go(func() {
		pulled <- w.pulls.do(ctx, name, keyring)
		w.poke()
	})
}

// keyring reads a pod's imagePullSecrets. The pull is tried without those that are missing or broken.
func (m *Manager) keyring(pod *corev1.Pod) (keyring registry.Keyring, complaints []string) {
	for _, key := range specs.PullSecretsOf(pod) {
		record, ok := m.node.Get(key)
		if !ok {
			complaints = append(complaints, fmt.Sprintf("secret %q not found", key.Name))
			continue
		}
		found, err := registry.InSecret(record.Object.(*corev1.Secret))
		keyring = append(keyring, found...)
		if err != nil {
			complaints = append(complaints, fmt.Sprintf("secret %q: %v", key.Name, err))
		}
	}
	return keyring, complaints
}
