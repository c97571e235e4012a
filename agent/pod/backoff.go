package pod

import "time"

// backoff spaces out the tries at something that keeps failing, doubling the delay each time.
type backoff struct {
	first, most time.Duration

	delay time.Duration // the latest, or zero before any failure
	until time.Time
}

var (
	// kubeletBackoff is for crashes and failed pulls.
	kubeletBackoff = backoff{first: 10 * time.Second, most: 5 * time.Minute}
	// quickBackoff is for trouble on the node itself.
	quickBackoff = backoff{first: 250 * time.Millisecond, most: 10 * time.Second}
)

// fail notes a failure and returns when the next try is due.
func (b *backoff) fail() time.Time {
	b.delay = min(max(2*b.delay, b.first), b.most)
	b.until = time.Now().Add(b.delay)
	return b.until
}

// after returns the delay that follows so many failures in a row.
func (b backoff) after(failures int) time.Duration {
	if failures == 0 {
		return 0
	}
	return min(b.first<<min(failures-1, 16), b.most)
}

func (b *backoff) due() bool { return !time.Now().Before(b.until) }

func (b *backoff) reset() { b.delay, b.until = 0, time.Time{} }
