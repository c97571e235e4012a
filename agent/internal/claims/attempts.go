package claims

import (
	"errors"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"berth/agent/internal/freezer"
)

const (
	firstCopyDelay = 10 * time.Second
	maxCopyDelay   = 5 * time.Minute
)

// attempts spaces out the tries at a copy, each of which loads the disk and may freeze pods. One that has
// frozen them for all the time allowed is not tried again. The zero value is ready for use.
type attempts struct {
	failures sync.Map // the UID of a snapshot, claim or pod to a failedAttempt
}

type failedAttempt struct {
	err   error
	at    time.Time
	delay time.Duration
}

// try calls work, or returns its last error if that is too recent.
func (a *attempts) try(uid types.UID, work func() error) error {
	stored, _ := a.failures.Load(uid)
	last, _ := stored.(failedAttempt)
	if errors.Is(last.err, freezer.ErrTimeout) || time.Since(last.at) < last.delay {
		return last.err
	}
	err := work()
	switch {
	case err == nil || errors.Is(err, errNotYet):
		a.forget(uid)
	case errors.Is(err, errNoRoom): // it has only measured
		a.failures.Store(uid, failedAttempt{err, time.Now(), firstCopyDelay})
	default:
		a.failures.Store(uid, failedAttempt{err, time.Now(), min(max(2*last.delay, firstCopyDelay), maxCopyDelay)})
	}
	return err
}

func (a *attempts) hasFailed(uid types.UID) bool {
	_, failed := a.failures.Load(uid)
	return failed
}

func (a *attempts) forget(uid types.UID) { a.failures.Delete(uid) }
