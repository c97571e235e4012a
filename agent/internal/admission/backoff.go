package admission

import (
	"time"

	"berth/specs"
)

const (
	firstRetry = time.Second
	maxRetry   = time.Minute
)

// Backoff spaces out the retries of the owners whose plans were refused. Times are elapsed time.
// Delete an owner's key once its plan is admitted.
type Backoff map[specs.Key]retry

type retry struct {
	at, delay time.Duration
}

// Refused records a refusal, and returns when to try again. An owner also gets passes for other reasons. A refusal in
// such an early pass does not count, and is not to be reported again.
func (b Backoff) Refused(owner specs.Key, now time.Duration) (retryAt time.Duration, report bool) {
	last := b[owner]
	if now < last.at {
		return last.at, false
	}
	delay := min(max(2*last.delay, firstRetry), maxRetry)
	b[owner] = retry{now + delay, delay}
	return now + delay, true
}
