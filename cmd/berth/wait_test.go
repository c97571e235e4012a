package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"testing"
	"time"

	"berth/agent/agenttest"
	"berth/agent/client"
	"berth/cmd/berth/internal/clitest"
	"berth/specs"
)

// onSample runs a test on a fake node that has a kind's sample.
func onSample(t *testing.T, kind *specs.Kind, test func(*sample)) {
	t.Setenv("TERM", "dumb")
	clitest.OnNode(t, func(t *testing.T, node clitest.Node) {
		s := newSample(t, node, kind)
		defer s.delayed.Wait() // not in a Cleanup, which runs after the commands' context is cancelled
		test(s)
	})
}

// after does something once time has passed. The test does not end before that.
func (s *sample) after(delay time.Duration, do func()) {
	s.delayed.Go(func() {
		time.Sleep(delay)
		do()
	})
}

func (s *sample) takes(want time.Duration, do func()) {
	s.t.Helper()
	began := time.Now()
	do()
	equal(s, "the time taken", time.Since(began).Truncate(time.Second), want)
}

func TestWaitTimeouts(t *testing.T) {
	onSample(t, specs.Deployments, func(s *sample) {
		const timedOut = "timed out waiting for the condition on deployments/sample"
		never := func(want string, flags ...string) func() {
			return func() { s.refuses(want, append([]string{"wait", s.ref, "--for=delete"}, flags...)...) }
		}
		s.takes(30*time.Second, never(timedOut))
		s.takes(time.Minute, never(timedOut, "--timeout=1m"))
		s.takes(0, never("condition not met for deployments/sample", "--timeout=0"))
		s.after(time.Hour, func() { s.berth("delete", s.ref) })
		s.takes(time.Hour, func() { s.berth("wait", s.ref, "--for=delete", "--timeout=-1s") })

		s.after(5*time.Second, func() { s.berth("apply", "-f", samplePath(s.kind)) })
		s.takes(5*time.Second, func() { s.prints("/sample condition met\n", "wait", s.ref, "--for=create") })
		s.after(5*time.Second, func() { s.berth("create", "secret", "generic", "late") })
		s.takes(5*time.Second, func() { s.prints("secret/late cond", "wait", "cm,secret", "--all", "--for=create") })
	})
}

func TestACancelledCommandHasNotTimedOut(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	err := newApp().RunContext(ctx, []string{"berth", "get", "--socket", filepath.Join(t.TempDir(), "socket"), "pods"})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestWaitBlamesOnlyWhatIsLate(t *testing.T) {
	onSample(t, specs.ConfigMaps, func(s *sample) {
		s.berth("create", "configmap", "with", "--from-literal=ready=yes")
		stdout, _, err := s.try("wait", "configmaps", "--all", "--for=jsonpath={.data.ready}=yes")
		equal(s, "the output", stdout, "configmap/with condition met\n")
		equal(s, "the error", fmt.Sprint(err), "timed out waiting for the condition on configmaps/sample")
	})
}

func TestWaitOutlastsARestartOfTheAgent(t *testing.T) {
	onSample(t, specs.Jobs, func(s *sample) {
		second := agenttest.NewPipe()
		dial := func(ctx context.Context) (net.Conn, error) {
			if conn, err := s.node.Pipe.Dial(ctx); err == nil {
				return conn, nil
			}
			return second.Dial(ctx)
		}
		connect = func(string) *client.Client { return client.New(dial) }
		s.after(5*time.Second, func() {
			must(s.t, s.node.Stop())
			s.exitAll(0)
			time.Sleep(5 * time.Second)
			must(s.t, s.node.Start(second))
		})
		s.prints("job.batch/sample condition met\n", "wait", s.ref, "--for=condition=complete")
	})
}
