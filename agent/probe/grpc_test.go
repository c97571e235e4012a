package probe_test

import (
	"net"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthapi "google.golang.org/grpc/health/grpc_health_v1"
	corev1 "k8s.io/api/core/v1"

	"berth/agent/probe"
)

func TestGRPC(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server, answers := grpc.NewServer(), health.NewServer()
	healthapi.RegisterHealthServer(server, answers)
	answers.SetServingStatus("ill", healthapi.HealthCheckResponse_NOT_SERVING)
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	for service, passes := range map[string]bool{"": true, "ill": false, "unknown": false} {
		spec := &corev1.Probe{ProbeHandler: corev1.ProbeHandler{GRPC: &corev1.GRPCAction{Port: int32(listener.Addr().(*net.TCPAddr).Port), Service: &service}}}
		if err := (probe.Target{PodIP: "127.0.0.1"}).Probe(spec)(t.Context()); passes != (err == nil) {
			t.Errorf("the service %q: %v", service, err)
		}
	}
}
