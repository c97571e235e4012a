package certs

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/crypto/acme"

	"berth/agent/internal/pki"
	"berth/store"
)

const (
	ledgerSetting = "acme"

	// Let's Encrypt allows a host 5 failed validations an hour, and in the long run one a day.
	firstBackoff, maxBackoff = 5 * time.Minute, day
	// It issues 5 certificates a week for the same hosts, and takes 300 orders in 3 hours.
	maxDuplicates, week    = 5, 7 * day
	maxOrders, orderWindow = 100, 3 * time.Hour

	maxErrorBytes = 600
)

// ledger is what the node remembers of its dealings with an ACME server, so that it stays within the server's rate
// limits across restarts. Its JSON is a stored format.
//
// Its times are the wall clock's, as the server's are. They are written only after a TLS handshake with the server,
// which fails if the clock is far off.
type ledger struct {
	// Directory is the server that the rest is about, but for the key.
	Directory string  `json:"directory"`
	Account   pki.Key `json:"account"`
	// Failures are by host, and Issued by the hosts of a certificate.
	Failures map[string]failure     `json:"failures,omitempty"`
	Issued   map[string][]time.Time `json:"issued,omitempty"`
	Orders   []time.Time            `json:"orders,omitempty"`
}

type failure struct {
	Count   int       `json:"count"`
	RetryAt time.Time `json:"retryAt"`
	Error   string    `json:"error"`
}

// loadLedger leaves out what is too old to matter.
func loadLedger(objects *store.Store, directory string, now time.Time) ledger {
	l := ledger{Failures: map[string]failure{}, Issued: map[string][]time.Time{}}
	_ = json.Unmarshal([]byte(objects.Setting(ledgerSetting)), &l) // a store that never had one has no setting
	if l.Directory != directory {
		l.Directory, l.Orders = directory, nil
		clear(l.Failures)
		clear(l.Issued)
	}
	maps.DeleteFunc(l.Failures, func(_ string, f failure) bool { return now.Sub(f.RetryAt) > week })
	maps.DeleteFunc(l.Issued, func(_ string, times []time.Time) bool { return now.Sub(times[len(times)-1]) > week })
	return l
}

func (l *ledger) save(tx *store.Tx) {
	data, _ := json.Marshal(l) // nothing in it can fail
	tx.SetSetting(ledgerSetting, string(data))
}

// hold returns the time before which some hosts may not be ordered, and why.
func (l *ledger) hold(hosts []string) (until time.Time, reason string) {
	consider := func(at time.Time, why string) {
		if at.After(until) {
			until, reason = at, why
		}
	}
	for _, host := range hosts {
		consider(l.Failures[host].RetryAt, l.Failures[host].Error)
	}
	if issued := l.Issued[strings.Join(hosts, ",")]; len(issued) == maxDuplicates {
		consider(issued[0].Add(week), "these hosts have had as many certificates as are allowed in a week")
	}
	if len(l.Orders) == maxOrders {
		consider(l.Orders[0].Add(orderWindow), "the node has made too many orders in the last hours")
	}
	return until, reason
}

// begin counts an order as failed until its outcome is known, so that an agent that crashes does not hammer the server.
func (l *ledger) begin(hosts []string, now time.Time) {
	l.Orders = appendLast(l.Orders, now, maxOrders)
	for _, host := range hosts {
		count := l.Failures[host].Count + 1
		backoff := min(firstBackoff<<min(count-1, 10), maxBackoff)
		l.Failures[host] = failure{count, now.Add(backoff), "the last order was interrupted"}
	}
}

// fail records why an order has failed. If one host is to blame, the others may go in another order at once.
func (l *ledger) fail(hosts []string, err error, now time.Time) {
	blamed, oneHost := errors.AsType[hostError](err)
	var retryAfter time.Duration
	if problem, ok := errors.AsType[*acme.Error](err); ok {
		retryAfter, _ = acme.RateLimit(problem)
	}
	for _, host := range hosts {
		if oneHost && host != blamed.host && slices.Contains(hosts, blamed.host) {
			delete(l.Failures, host)
			continue
		}
		f := l.Failures[host]
		f.Error = err.Error()[:min(len(err.Error()), maxErrorBytes)]
		if asked := now.Add(min(retryAfter, week)); asked.After(f.RetryAt) {
			f.RetryAt = asked
		}
		l.Failures[host] = f
	}
}

// issue records that the server has issued a certificate.
func (l *ledger) issue(hosts []string, now time.Time) {
	name := strings.Join(hosts, ",")
	l.Issued[name] = appendLast(l.Issued[name], now, maxDuplicates)
}

func (l *ledger) succeed(hosts []string) {
	for _, host := range hosts {
		delete(l.Failures, host)
	}
}

// appendLast keeps the last n times.
func appendLast(times []time.Time, next time.Time, n int) []time.Time {
	times = append(times, next.Truncate(time.Second))
	return times[max(len(times)-n, 0):]
}
