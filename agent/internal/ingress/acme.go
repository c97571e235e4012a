package ingress

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth/agent/internal/ingress/certs"
	"berth/specs"
)

// certificatePeriod is how often certificates are held against the wall clock, which may jump.
const certificatePeriod = time.Minute

func (c *Controller) newIssuer() *certs.Issuer {
	return &certs.Issuer{
		ACME:     c.ACME,
		Admitter: c.Admitter,
		Publish:  c.setChallenges,
		Issued: func(secret specs.Object, message string) {
			c.node.RecordEvent(secret, corev1.EventTypeNormal, "CertificateIssued", message)
		},
		Now: time.Now,
	}
}

// setChallenges returns when the process has them.
func (c *Controller) setChallenges(ctx context.Context, challenges map[string]string) {
	c.mu.Lock()
	c.challenges = challenges
	c.mu.Unlock()
	c.Flush(ctx)
}

// renewCertificates orders those that are missing or due, one at a time.
func (c *Controller) renewCertificates(ctx context.Context) (recheck time.Duration) {
	synced := c.synced.Load()
	if synced == nil {
		return 0
	}
	if c.own.Load().isOutdated() || synced.hasNewlyExpired() {
		trySend(c.storeChanged)
	}
	problems, again := c.issuer.Sync(ctx, synced.Table.Certificates, synced.servesHTTP)
	if ctx.Err() != nil {
		return 0
	}
	if again {
		trySend(c.routesSynced)
	} else {
		c.node.SetProblem(reasonACME, problems...)
	}
	if !synced.HasRoutes {
		return 0
	}
	return certificatePeriod
}
