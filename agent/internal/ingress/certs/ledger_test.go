package certs

import (
	"errors"
	"fmt"
	"testing"
	"time"
)

// mostWithin orders whenever the ledger allows it, for a month, and returns the most orders in any window.
func mostWithin(window time.Duration, hostsOf func(order int) []string, outcome error) (most int) {
	l := ledger{Failures: map[string]failure{}, Issued: map[string][]time.Time{}}
	var orders []time.Time
	start := time.Unix(1<<30, 0)
	for now, oldest := start, 0; now.Sub(start) < 30*day; now = now.Add(20 * time.Second) {
		hosts := hostsOf(len(orders))
		if until, _ := l.hold(hosts); until.After(now) {
			continue
		}
		l.begin(hosts, now)
		if outcome == nil {
			l.issue(hosts, now)
			l.succeed(hosts)
		} else {
			l.fail(hosts, outcome, now)
		}
		orders = append(orders, now)
		for now.Sub(orders[oldest]) >= window {
			oldest++
		}
		most = max(most, len(orders)-oldest)
	}
	return most
}

func TestOrdersStayWithinLetsEncryptsLimits(t *testing.T) {
	same := func(int) []string { return []string{"a.org"} }
	sharing := func(order int) []string { return []string{"a.org", fmt.Sprint(order, ".org")} }
	different := func(order int) []string { return []string{fmt.Sprint(order, ".org")} }
	invalid := hostError{"a.org", errors.New("invalid")}
	for what, test := range map[string]struct{ got, want int }{
		"failures of a host in an hour":      {mostWithin(time.Hour, same, invalid), 4},
		"the same, with other hosts":         {mostWithin(time.Hour, sharing, invalid), 4},
		"failures of a host in a month":      {mostWithin(30*day, same, invalid), 38},
		"certificates for a host in a week":  {mostWithin(week, same, nil), 5},
		"orders for any host in three hours": {mostWithin(3*time.Hour, different, nil), 100},
	} {
		if test.got != test.want {
			t.Errorf("%s: got %d, want %d", what, test.got, test.want)
		}
	}
}
