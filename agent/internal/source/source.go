// Package source follows an artifact of manifests in a registry. It keeps the last good version in a file, from which
// the manifest folder's follower applies it. So a version that is refused never displaces one that was not.
package source

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"time"

	"berth/agent/folder"
	"berth/internal/artifact"
	"berth/internal/sleep"
	"berth/specs"
)

const (
	// DefaultInterval is the default time between two polls.
	DefaultInterval = time.Minute

	// pollTimeout ends a download that trickles.
	pollTimeout = 30 * time.Minute
	// After a failure to reach the registry the polls back off, from minBackoff to maxBackoff.
	minBackoff    = 10 * time.Second
	maxBackoff    = 5 * time.Minute
	maxRetryAfter = 24 * time.Hour
)

// The reasons of the node's problems.
const (
	reasonBadVersion  = "BadManifestVersion"
	reasonUnavailable = "ManifestSourceUnavailable"
)

// Options are the settings of the manifest source. With the zero value there is none.
type Options struct {
	Reference artifact.Reference
	Interval  time.Duration
	// KeyFile, unless it is empty, has the public keys of which one must have signed a version.
	KeyFile string
}

// IsSet reports whether there is a source to follow.
func (o Options) IsSet() bool { return o.Reference != artifact.Reference{} }

// Poller follows one reference.
type Poller struct {
	Options
	Dir      Dir
	Registry artifact.Registry
	// SkipUnsupported and DryRun are those of the folder's follower.
	SkipUnsupported bool
	DryRun          func(folder.Version) specs.Problems
	// SetProblem says all that is wrong with the node for one reason.
	SetProblem func(reason string, messages ...string)

	saved   identity
	refused refusal
	backoff time.Duration
}

// Run works until ctx ends.
func (p *Poller) Run(ctx context.Context) {
	var delay time.Duration
	v, err := folder.LoadVersion(p.Dir.VersionFile())
	if err == nil && v.Reference == p.Reference.String() {
		p.saved = identity{v.Digest, v.Keys}
		delay = rand.N(min(p.Interval, DefaultInterval)) // a fleet that boots together does not ask together
	}
	for {
		if !sleep.For(ctx, delay) {
			return
		}
		err := p.poll(ctx)
		if ctx.Err() != nil {
			return
		}
		p.report(err)
		delay = p.nextDelay(err)
	}
}

// nextDelay adds up to a tenth, so it is never less than the registry has asked for.
func (p *Poller) nextDelay(failure error) time.Duration {
	delay := p.Interval
	if failure == nil {
		p.backoff = 0
	} else {
		ceiling := max(p.Interval, min(8*p.Interval, maxBackoff))
		p.backoff = min(max(2*p.backoff, min(p.Interval, minBackoff)), ceiling)
		delay = p.backoff
	}
	if throttled, ok := errors.AsType[artifact.ThrottledError](failure); ok {
		p.backoff = max(p.backoff, p.Interval)
		delay = max(p.backoff, min(throttled.RetryAfter, maxRetryAfter))
	}
	return delay + rand.N(delay/10)
}

// localAddress differs with each attempt, and each new message would be an event.
var localAddress = regexp.MustCompile(`\S+:\d+->`)

func (p *Poller) report(failure error) {
	p.SetProblem(reasonBadVersion, p.refused.messages()...)
	if failure == nil {
		p.SetProblem(reasonUnavailable)
		return
	}
	cause := localAddress.ReplaceAllString(failure.Error(), "")
	p.SetProblem(reasonUnavailable, specs.Printable(fmt.Sprintf("Cannot follow %s: %s", p.Reference, cause)))
}
