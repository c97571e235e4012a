package certs

import (
	"context"
	"crypto/rand"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"golang.org/x/crypto/acme"

	"berth/agent/internal/pki"
)

const (
	// LetsEncrypt is the default directory.
	LetsEncrypt = acme.LetsEncryptURL

	maxRetries = 5
	retryDelay = time.Second
)

// hostError is a failure that concerns one host of an order.
type hostError struct {
	host string
	error
}

func (e hostError) Unwrap() error { return e.error }

// connect reads the server's directory, which counts toward no limit.
func (i *Issuer) connect(ctx context.Context) (*acme.Client, error) {
	client := &acme.Client{DirectoryURL: i.Directory, HTTPClient: i.HTTPClient, UserAgent: "berth", RetryBackoff: retry}
	_, err := client.Discover(ctx)
	return client, err
}

// retry repeats a request after a stale nonce or a server's error. A rate limit is left to the ledger.
func retry(tries int, _ *http.Request, response *http.Response) time.Duration {
	if tries > maxRetries || response != nil && response.StatusCode == http.StatusTooManyRequests {
		return 0
	}
	return retryDelay
}

// order gets a certificate by HTTP-01 challenges.
func (i *Issuer) order(ctx context.Context, client *acme.Client, account pki.Key, hosts []string) (*pki.Pair, error) {
	var err error
	if client.Key, err = account.Signer(); err != nil {
		return nil, err
	}
	_, err = client.Register(ctx, &acme.Account{Contact: []string{"mailto:" + i.Email}}, acme.AcceptTOS)
	if err != nil && !errors.Is(err, acme.ErrAccountAlreadyExists) {
		return nil, fmt.Errorf("registering %s: %w", i.Email, err)
	}
	order, err := client.AuthorizeOrder(ctx, acme.DomainIDs(hosts...))
	if err != nil {
		return nil, err
	}
	defer i.Publish(ctx, nil)
	for _, url := range order.AuthzURLs {
		if err := i.authorize(ctx, client, url); err != nil {
			return nil, err
		}
	}
	if _, err := client.WaitOrder(ctx, order.URI); err != nil {
		return nil, err
	}
	return finalize(ctx, client, order, hosts)
}

func (i *Issuer) authorize(ctx context.Context, client *acme.Client, url string) error {
	authorization, err := client.GetAuthorization(ctx, url)
	if err != nil || authorization.Status == acme.StatusValid {
		return err
	}
	host := authorization.Identifier.Value
	at := slices.IndexFunc(authorization.Challenges, func(c *acme.Challenge) bool { return c.Type == "http-01" })
	if at < 0 {
		return hostError{host, fmt.Errorf("the server offers no HTTP-01 challenge for %s", host)}
	}
	challenge := authorization.Challenges[at]
	answer, err := client.HTTP01ChallengeResponse(challenge.Token)
	if err != nil {
		return err
	}
	i.Publish(ctx, map[string]string{challenge.Token: answer})
	if _, err = client.Accept(ctx, challenge); err == nil {
		_, err = client.WaitAuthorization(ctx, url)
	}
	if err != nil {
		return hostError{host, err}
	}
	return nil
}

func finalize(ctx context.Context, client *acme.Client, order *acme.Order, hosts []string) (*pki.Pair, error) {
	key, err := pki.NewKey()
	if err != nil {
		return nil, err
	}
	signer, err := key.Signer()
	if err != nil {
		return nil, err
	}
	request, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{DNSNames: hosts}, signer)
	if err != nil {
		return nil, err
	}
	chain, _, err := client.CreateCertFromOrder(ctx, order, request, true)
	if err != nil {
		return nil, err
	}
	pair := &pki.Pair{Certificate: pki.EncodeChain(chain...), Key: key}
	if _, err := pair.Parse(); err != nil {
		return nil, fmt.Errorf("the server's certificate cannot be used: %w", err)
	}
	return pair, nil
}
