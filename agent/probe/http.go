package probe

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

const (
	maxRedirects = 10
	maxBody      = 10 << 10
)

var probeClient = &http.Client{Transport: probeTransport{}, CheckRedirect: followOnSameHost}

func followOnSameHost(next *http.Request, earlier []*http.Request) error {
	if next.URL.Hostname() != earlier[0].URL.Hostname() {
		return http.ErrUseLastResponse
	}
	if len(earlier) >= maxRedirects {
		return fmt.Errorf("stopped after %d redirects", maxRedirects)
	}
	return nil
}

func (t Target) probeHTTP(ctx context.Context, get *corev1.HTTPGetAction) error {
	request, err := t.newRequest(ctx, get, probeUserAgent)
	if err != nil {
		return err
	}
	response, err := probeClient.Do(request)
	if err != nil {
		return err
	}
	if err := discardBody(response); err != nil { // the kubelet counts this neither as a success nor as a failure
		return fmt.Errorf("%w: reading the response's body: %w", ErrCannotProbe, err)
	}
	switch code := response.StatusCode; {
	case code < http.StatusOK || code >= http.StatusBadRequest:
		return fmt.Errorf("HTTP probe failed with statuscode: %d", code)
	case code >= http.StatusMultipleChoices:
		t.Warn(fmt.Sprintf("Probe terminated redirects: the status %d passes, but leads to no page of this host", code))
	}
	return nil
}

// Hook returns the request of an httpGet hook. As under the kubelet any answer will do, and a server that answers
// HTTPS in plain HTTP is asked again in that, without the Authorization header.
func (t Target) Hook(get *corev1.HTTPGetAction) Check {
	return func(ctx context.Context) error {
		request, err := t.newRequest(ctx, get, hookUserAgent)
		if err != nil {
			return err
		}
		err = callHook(request)
		if !errors.Is(err, http.ErrSchemeMismatch) {
			return err
		}
		plain := request.Clone(ctx)
		plain.URL.Scheme = "http"
		plain.Header.Del("Authorization")
		if callHook(plain) != nil {
			return err
		}
		t.Warn("The HTTPS hook at " + plain.URL.Host + " got an answer in plain HTTP, and succeeded with that")
		return nil
	}
}

func callHook(request *http.Request) error {
	transport := &http.Transport{DialContext: dial, TLSClientConfig: trustAny()}
	defer transport.CloseIdleConnections()
	response, err := (&http.Client{Transport: transport, CheckRedirect: followOnSameHost}).Do(request)
	if err == nil {
		_ = discardBody(response) // the hook has been called
	}
	return err
}

func (t Target) newRequest(ctx context.Context, get *corev1.HTTPGetAction, userAgent string) (*http.Request, error) {
	address, err := t.address(get.Host, get.Port)
	if err != nil {
		return nil, err
	}
	target, err := url.Parse(get.Path)
	if err != nil {
		target = &url.URL{Path: get.Path}
	}
	target.Scheme, target.Host = strings.ToLower(string(get.Scheme)), address
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return nil, err
	}
	for _, header := range get.HTTPHeaders {
		request.Header.Add(header.Name, header.Value)
	}
	for name, value := range map[string]string{"User-Agent": userAgent, "Accept": "*/*"} {
		if _, given := request.Header[name]; !given {
			request.Header.Set(name, value)
		}
	}
	if request.Header.Get("Accept") == "" { // net/http does the same for User-Agent
		request.Header.Del("Accept")
	}
	request.Host = request.Header.Get("Host")
	return request, nil
}

func discardBody(response *http.Response) error {
	defer func() { _ = response.Body.Close() }()
	_, err := io.Copy(io.Discard, io.LimitReader(response.Body, maxBody))
	return err
}
