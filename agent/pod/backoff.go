package pod

import "time"

// backoff spaces out the retries of something that keeps failing, doubling the delay each time.
type backoff struct {
	first, limit time.Duration

	delay time.Duration // the latest, or zero before any failure
	until time.Time
}

var (
	// kubeletBackoff is for crashes and failed pulls.
	kubeletBackoff = backoff{first: 10 * time.Second, limit: 5 * time.Minute}
	// quickBackoff is for problems on the node itself.
	quickBackoff = backoff{first: 250 * time.Millisecond, limit: 10 * time.Second}
)

// fail records a failure and returns when the next retry is due.
func (b *backoff) fail() time.Time {
	b.delay = min(max(2*b.delay, b.first), b.limit)
	b.until = time.Now().Add(b.delay)
	return b.until
}

// after returns the delay after a number of consecutive failures.
func (b backoff) after(failures int) time.Duration {
	if failures == 0 {
		return 0
	}
	return min(b.first<<min(failures-1, 16), b.limit)
}

func (b *backoff) due() bool { return !time.Now().Before(b.until) }

func (b *backoff) reset() { b.delay, b.until = 0, time.Time{} }
