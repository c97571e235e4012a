// Package schedule reads a CronJob's schedule and time zone, and finds its times. It reads no clock.
package schedule

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"time"
	_ "time/tzdata" // for a node without zone files; the node's own take precedence

	"github.com/robfig/cron/v3"
)

// maxLength is enough to list every value of every field.
const maxLength = 1000

// Schedule is the times at which a CronJob is to run.
type Schedule struct {
	times cron.Schedule // nil if there are none
	zone  *time.Location
}

// Parse reads five cron fields or a descriptor such as @daily, whose times are in the given zone.
func Parse(text string, zone *time.Location) (Schedule, error) {
	if len(text) > maxLength {
		return Schedule{}, fmt.Errorf("must be at most %d characters", maxLength)
	}
	if strings.Contains(text, "TZ") { // the parser panics on some of these
		return Schedule{}, errors.New("cannot have TZ or CRON_TZ; use spec.timeZone")
	}
	times, err := cron.ParseStandard(text)
	if err != nil {
		return Schedule{}, err
	}
	// A field such as "," has no value, and Next would search five years for one, minute by minute.
	if spec, ok := times.(*cron.SpecSchedule); ok && (spec.Minute == 0 || spec.Hour == 0) {
		times = nil
	}
	return Schedule{times, zone}, nil
}

var (
	zoneName = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^\w[-+.\w]{0,13}(/\w[-+.\w]{0,13}){0,3}$`)
	})
	zones sync.Map // of *time.Location by name, so that each is read once
)

// Zone returns the time zone with an IANA name.
func Zone(name string) (*time.Location, error) {
	if zone, ok := zones.Load(name); ok {
		return zone.(*time.Location), nil
	}
	errUnknown := errors.New("must be the IANA name of a time zone, such as Europe/Berlin or UTC")
	if !zoneName().MatchString(name) || strings.EqualFold(name, "Local") {
		return nil, errUnknown
	}
	zone, err := time.LoadLocation(name)
	if err != nil {
		return nil, errUnknown
	}
	zones.Store(name, zone)
	return zone, nil
}

// Next returns the first time after t, or the zero time if there is none within five years.
func (s Schedule) Next(t time.Time) time.Time {
	if s.times == nil {
		return time.Time{}
	}
	return s.times.Next(t.In(s.zone))
}

// Due returns the latest time after since and up to now, or the zero time.
//
// Like Kubernetes, it takes the gap between the first two times for the usual one, and searches only the last two such
// gaps. That makes a jump of years cheap. But on a Sunday it finds nothing for "0 9-17 * * 1-5".
func (s Schedule) Due(since, now time.Time) (due time.Time) {
	first := s.Next(since)
	if first.IsZero() || first.After(now) {
		return time.Time{}
	}
	second := s.Next(first)
	if second.IsZero() || second.After(now) {
		return first
	}
	gap := max(second.Unix()-first.Unix(), 1) // in seconds, since a Duration ends at 292 years
	from := time.Unix(first.Unix()+((now.Unix()-first.Unix())/gap-1)*gap, 0)
	for t := s.Next(from); !t.IsZero() && !t.After(now); t = s.Next(t) {
		due = t
	}
	return due
}
