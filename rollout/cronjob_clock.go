package rollout

import (
	"slices"
	"time"

	"berth/internal/intervals"
	"berth/specs"
)

// A CronJob on a wall clock that jumps.
//
// Kubernetes keeps one time, lastScheduleTime, and runs nothing up to it. A clock that was once in 2036 would thus stop
// a CronJob for ten years, and moving that time back with the clock would run times twice. So a CronJob here keeps the
// periods of wall time that it has handled. It runs nothing inside one, and outside goes on from the end of the last
// one that the clock has passed. While the clock is right, that is lastScheduleTime.

const (
	// maxPeriods bounds the periods that are kept. Beyond it, the two closest become one.
	maxPeriods = 8
	// longestPause is for how long times may be missed within one period.
	longestPause = time.Hour
)

// isUnset reports whether a time, in seconds since 1970, is from a clock that has not been set.
func isUnset(unix int64) bool {
	return unix < time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC).Unix()
}

// handled returns the periods, in seconds since 1970. Until the first run, the status tells.
func (p *cronPass) handled() intervals.Set {
	periods, _ := intervals.Parse(p.marks.Handled) // an earlier pass wrote it
	if len(periods) > 0 {
		return periods
	}
	created := max(p.cron.CreationTimestamp.Unix(), 0)
	if last := p.cron.Status.LastScheduleTime; last != nil {
		return intervals.Set{{First: min(created, last.Unix()), Last: last.Unix()}}
	}
	return intervals.Set{{First: created, Last: created}}
}

// handledUntil returns the time after which runs may be due.
func (p *cronPass) handledUntil() time.Time {
	now := max(p.now.Wall.Unix(), 0)
	periods := p.handled()
	// A clock that is never set shows the same times at each boot. They are not the same moments.
	isAhead := func(in intervals.Interval) bool { return isUnset(in.Last) && in.Last > now }
	if p.marks.Updated < p.now.Awake && slices.ContainsFunc(periods, isAhead) {
		periods = slices.DeleteFunc(periods, func(in intervals.Interval) bool { return isUnset(in.Last) })
	}
	period, ok := periods.Floor(now)
	if !ok { // the clock has gone back to before them all
		period = intervals.Interval{First: now, Last: now}
		p.setHandled(periods.With(period))
	}
	return time.Unix(period.Last, 0)
}

// recordRun records that a time has been run. It continues the last period, unless times have been missed for long.
func (p *cronPass) recordRun(due time.Time) {
	periods := p.handled()
	run := intervals.Interval{First: due.Unix(), Last: due.Unix()}
	if period, ok := periods.Floor(run.Last); ok && due.Sub(p.times.Next(time.Unix(period.Last, 0))) <= longestPause {
		run.First = period.Last
	}
	p.setHandled(periods.With(run))
	p.cron.Status.LastScheduleTime = new(specs.Timestamp(due.UTC()))
}

func (p *cronPass) setHandled(periods intervals.Set) {
	if len(periods) > maxPeriods {
		gap := func(i int) int64 { return periods[i+1].First - periods[i].Last }
		closest := 0
		for i := range len(periods) - 1 {
			if gap(i) < gap(closest) {
				closest = i
			}
		}
		periods = periods.With(intervals.Interval{First: periods[closest].Last, Last: periods[closest+1].First})
	}
	p.marks.Handled = periods.String()
	p.marks.Updated = p.now.Elapsed
}
