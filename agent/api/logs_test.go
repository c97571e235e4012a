package api_test

import (
	"context"
	"errors"
	"io"
	"testing"

	"berth/agent/agenttest"
	"berth/agent/api"
	"berth/agent/client"
	"berth/specs"
)

func TestAFollowedLogFailsWhenTheAgentStops(t *testing.T) {
	withServer(t, func(s *server) {
		s.want("POST", pods, plain, bare, 201)
		ctx, stop := context.WithCancel(s.t.Context())
		defer stop()
		pipe := agenttest.NewPipe()
		stopping := api.NewServer(ctx, api.New(s.API))
		go func() { _ = stopping.Serve(pipe) }()
		defer func() { _ = stopping.Close() }()

		options := client.LogOptions{Follow: true, Tail: -1}
		log, err := client.New(pipe.Dial).Logs(s.t.Context(), specs.Pods.Key("default", "p"), options)
		s.must(err)
		defer func() { _ = log.Close() }()
		stop()
		if _, err := io.ReadAll(log); !errors.Is(err, io.ErrUnexpectedEOF) {
			s.t.Errorf("the log ended with %v, as if the container had exited", err)
		}
	})
}
