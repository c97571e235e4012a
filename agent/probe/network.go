package probe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

const (
	maxRedirects = 10
	maxBody      = 10 << 10
	// userAgent is one that servers recognise, to keep probes out of their access logs.
	userAgent = "kube-probe/1.34"
)

var dial = (&net.Dialer{KeepAlive: -1}).DialContext

var client = &http.Client{
	Transport: oneShot{},
	CheckRedirect: func(next *http.Request, earlier []*http.Request) error {
		if next.URL.Hostname() != earlier[0].URL.Hostname() {
			return http.ErrUseLastResponse // which passes, as a 3xx
		}
		if len(earlier) >= maxRedirects {
			return errors.New("too many redirects")
		}
		return nil
	},
}

// statusError is an HTTP answer that fails a probe.
type statusError int

func (e statusError) Error() string { return fmt.Sprint("HTTP probe failed with statuscode: ", int(e)) }

// Call returns the request of an httpGet hook. As under the kubelet, any answer will do.
func Call(get *corev1.HTTPGetAction, container *corev1.Container, podIP string) Check {
	check := OverNetwork(&corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: get}}, container, podIP)
	return func(ctx context.Context) error {
		err := check(ctx)
		if _, answered := errors.AsType[statusError](err); answered {
			return nil
		}
		return err
	}
}

// OverNetwork returns the check for an httpGet, grpc or tcpSocket probe, made from the host.
func OverNetwork(spec *corev1.Probe, container *corev1.Container, podIP string) Check {
	return func(ctx context.Context) error {
		if spec.GRPC != nil {
			return grpcHealth(ctx, net.JoinHostPort(podIP, strconv.Itoa(int(spec.GRPC.Port))), *spec.GRPC.Service)
		}
		if get := spec.HTTPGet; get != nil {
			address, err := resolve(cmp.Or(get.Host, podIP), get.Port, container)
			if err != nil {
				return err
			}
			return httpGet(ctx, get, address)
		}
		address, err := resolve(cmp.Or(spec.TCPSocket.Host, podIP), spec.TCPSocket.Port, container)
		if err != nil {
			return err
		}
		conn, err := dial(ctx, "tcp", address)
		if err == nil {
			_ = conn.Close() // it was accepted, which is all that was asked
		}
		return err
	}
}

func resolve(host string, port intstr.IntOrString, container *corev1.Container) (string, error) {
	if port.Type == intstr.Int {
		return net.JoinHostPort(host, port.String()), nil
	}
	for _, declared := range container.Ports {
		if declared.Name == port.StrVal {
			return net.JoinHostPort(host, strconv.Itoa(int(declared.ContainerPort))), nil
		}
	}
	return "", fmt.Errorf("%w: container %q has no port named %q", ErrCannotProbe, container.Name, port.StrVal)
}

func httpGet(ctx context.Context, get *corev1.HTTPGetAction, address string) error {
	target, err := url.Parse(get.Path)
	if err != nil {
		target = &url.URL{Path: get.Path}
	}
	target.Scheme, target.Host = strings.ToLower(string(get.Scheme)), address
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return err
	}
	for _, header := range get.HTTPHeaders {
		request.Header.Add(header.Name, header.Value)
	}
	for name, value := range map[string]string{"User-Agent": userAgent, "Accept": "*/*"} {
		if _, given := request.Header[name]; !given {
			request.Header.Set(name, value)
		}
	}
	request.Host = cmp.Or(request.Header.Get("Host"), request.Host)

	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if _, err := io.Copy(io.Discard, io.LimitReader(response.Body, maxBody)); err != nil {
		return err
	}
	if response.StatusCode < http.StatusOK || response.StatusCode >= http.StatusBadRequest {
		return statusError(response.StatusCode)
	}
	return nil
}

func grpcHealth(ctx context.Context, address, service string) error {
	conn, err := grpc.NewClient("passthrough:///"+address,
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithUserAgent(userAgent), grpc.WithNoProxy())
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	answer, err := health.NewHealthClient(conn).Check(ctx, &health.HealthCheckRequest{Service: service})
	if err == nil && answer.Status != health.HealthCheckResponse_SERVING {
		return fmt.Errorf("service unhealthy (responded with %q)", answer.Status)
	}
	return err
}
