package probe

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"strconv"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// The kubelet's user agents, which servers recognise to keep such requests out of their access logs.
const (
	probeUserAgent = "kube-probe/1.34"
	hookUserAgent  = "kube-lifecycle/1.34"
)

var dial = (&net.Dialer{KeepAlive: -1}).DialContext

// Target is a container as the host reaches it over the network.
type Target struct {
	Container *corev1.Container
	PodIP     string
	// Warn is told of a check that passes, but probably not in the way that was meant.
	Warn func(message string)
}

// Probe returns the check for an httpGet, grpc or tcpSocket probe.
func (t Target) Probe(spec *corev1.Probe) Check {
	return func(ctx context.Context) error {
		switch {
		case spec.GRPC != nil:
			return t.probeGRPC(ctx, spec.GRPC)
		case spec.HTTPGet != nil:
			return t.probeHTTP(ctx, spec.HTTPGet)
		}
		return t.probeTCP(ctx, spec.TCPSocket)
	}
}

// address resolves a named port. host may be empty, for the pod's address.
func (t Target) address(host string, port intstr.IntOrString) (string, error) {
	host = cmp.Or(host, t.PodIP)
	if port.Type == intstr.Int {
		return net.JoinHostPort(host, port.String()), nil
	}
	for _, declared := range t.Container.Ports {
		if declared.Name == port.StrVal {
			return net.JoinHostPort(host, strconv.Itoa(int(declared.ContainerPort))), nil
		}
	}
	return "", fmt.Errorf("%w: container %q has no port named %q", ErrCannotProbe, t.Container.Name, port.StrVal)
}

func (t Target) probeTCP(ctx context.Context, socket *corev1.TCPSocketAction) error {
	address, err := t.address(socket.Host, socket.Port)
	if err != nil {
		return err
	}
	conn, err := dial(ctx, "tcp", address)
	if err == nil {
		_ = conn.Close() // it was accepted, which is all that was asked
	}
	return err
}

// reconnect is quick at first, so that a server which is starting is not kept waiting.
var reconnect = grpc.ConnectParams{
	Backoff:           backoff.Config{BaseDelay: 10 * time.Millisecond, Multiplier: 2, MaxDelay: time.Second},
	MinConnectTimeout: time.Minute,
}

// probeGRPC tries to connect for as long as the probe's timeout, as the kubelet does.
func (t Target) probeGRPC(ctx context.Context, call *corev1.GRPCAction) error {
	conn, err := grpc.NewClient("passthrough:///"+net.JoinHostPort(t.PodIP, strconv.Itoa(int(call.Port))),
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithUserAgent(probeUserAgent),
		grpc.WithNoProxy(), grpc.WithConnectParams(reconnect))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	request := &health.HealthCheckRequest{Service: *call.Service}
	answer, err := health.NewHealthClient(conn).Check(ctx, request, grpc.WaitForReady(true))
	if err == nil && answer.Status != health.HealthCheckResponse_SERVING {
		return fmt.Errorf("service unhealthy (responded with %q)", answer.Status)
	}
	return err
}
