package certs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"golang.org/x/crypto/acme"
	corev1 "k8s.io/api/core/v1"

	"berth/agent/internal/admission"
	"berth/agent/internal/ingress/route"
	"berth/agent/internal/pki"
	"berth/specs"
	"berth/store"
)

const (
	connectTimeout, orderTimeout = 30 * time.Second, 5 * time.Minute
	// A server that cannot be reached is tried again after a delay that doubles between these.
	firstReconnect, maxReconnect = time.Minute, 30 * time.Minute
)

// ACME is the operator's choice of a server.
type ACME struct {
	// Email is the account's contact. Without one, nothing is ordered.
	Email     string
	Directory string
}

// Issuer keeps certificates from an ACME server in the Secrets that routes name. It is not safe for concurrent use.
type Issuer struct {
	ACME
	Admitter admission.Admitter
	// HTTPClient may be nil.
	HTTPClient *http.Client
	// Publish has the ingress give these answers to challenges, by token, and no others.
	Publish func(ctx context.Context, challenges map[string]string)
	// Issued is told of each new certificate.
	Issued func(secret specs.Object, message string)
	Now    func() time.Time

	outage outage
}

// outage is a time in which the server cannot be reached. It is not stored, so a node with no uplink writes nothing.
type outage struct {
	err   error
	since time.Time
	delay time.Duration
}

// Sync makes at most one order, for the first Secret that needs one and may have it. It returns what stands in the way
// of the others, and whether it has ordered; then it should be called again. listening says that the ingress can be
// asked for challenges.
func (i *Issuer) Sync(ctx context.Context, wanted []route.Certificate, listening bool) (problems []string, again bool) {
	if i.Email == "" {
		return nil, false
	}
	for _, r := range requestsOf(wanted, i.isPublic()) {
		record, exists := i.Admitter.Store.Get(r.secret)
		if exists && !isOurs(record.Object.(*corev1.Secret)) {
			continue
		}
		if len(r.wildcards) > 0 {
			problems = append(problems, r.problem(r.wildcards,
				"a wildcard needs a DNS challenge, which berth does not answer; list the hosts, or supply the Secret"))
		}
		if len(r.hosts) == 0 || exists && !isDue(record.Object.(*corev1.Secret), r.hosts, i.Directory, i.Now()) {
			continue
		}
		err := errors.New("the ingress is not listening for HTTP, where the server's challenge would come")
		if listening {
			err = i.renew(ctx, r)
		}
		if err == nil {
			return nil, true
		}
		problems = append(problems, r.problem(r.hosts, err.Error()))
	}
	return problems, false
}

func (i *Issuer) isPublic() bool {
	directory, err := url.Parse(i.Directory)
	return err == nil && strings.HasSuffix(directory.Hostname(), ".letsencrypt.org")
}

// renew makes an order and records its outcome, good or bad. It fails if no order can be made now.
func (i *Issuer) renew(ctx context.Context, r *request) error {
	if len(r.hosts) > maxHosts {
		return fmt.Errorf("a certificate may have %d hosts; spread them over several Secrets", maxHosts)
	}
	objects := i.Admitter.Store
	ledger := loadLedger(objects, i.Directory, i.Now())
	if until, reason := ledger.hold(r.hosts); until.After(i.Now()) {
		return fmt.Errorf("the next try is at %s, because %s", until.UTC().Format(time.RFC3339), reason)
	}
	client, err := i.reach(ctx)
	if err != nil {
		return fmt.Errorf("the ACME server cannot be reached: %w", err)
	}
	if ledger.Account == nil {
		if ledger.Account, err = pki.NewKey(); err != nil {
			return err
		}
	}
	ledger.begin(r.hosts, i.Now())
	err = objects.Update(func(tx *store.Tx) error {
		ledger.save(tx)
		return nil
	})
	if err != nil {
		return fmt.Errorf("the order cannot be recorded: %w", err)
	}

	orderCtx, cancel := context.WithTimeout(ctx, orderTimeout)
	defer cancel()
	pair, err := i.order(orderCtx, client, ledger.Account, r.hosts)
	if err != nil && ctx.Err() != nil {
		return err
	}
	return i.record(r, &ledger, pair, err)
}

// record stores the outcome of an order: its certificate, or its failure.
func (i *Issuer) record(r *request, ledger *ledger, pair *pki.Pair, failure error) error {
	var written specs.Record
	err := i.Admitter.Store.Update(func(tx *store.Tx) error {
		if failure == nil {
			ledger.issue(r.hosts, i.Now())
			failure = i.writeSecret(tx, r.secret, pair)
		}
		if failure == nil {
			ledger.succeed(r.hosts)
			written, _ = tx.Get(r.secret)
		} else {
			ledger.fail(r.hosts, failure, i.Now())
		}
		ledger.save(tx)
		return nil
	})
	if err == nil && failure == nil {
		i.Issued(written.Object, "Got a certificate for "+summarize(r.hosts)+" from "+i.Directory)
	}
	return err
}

// reach is connect with a back-off.
func (i *Issuer) reach(ctx context.Context) (*acme.Client, error) {
	if o := i.outage; o.err != nil && i.Now().Sub(o.since) < o.delay {
		return nil, o.err
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	client, err := i.connect(ctx)
	if err == nil {
		i.outage = outage{}
		return client, nil
	}
	// The first error stays, since a message that changes is a new event, and so a write.
	i.outage = outage{cmp.Or(i.outage.err, err), i.Now(), min(max(2*i.outage.delay, firstReconnect), maxReconnect)}
	return nil, i.outage.err
}
