package containerd

import (
	"context"
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"
)

func TestAPullStallsOnlyWhenAllItsRequestsAreQuiet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, abort := context.WithCancelCause(t.Context())
		m := &meter{stallTimeout: time.Minute, abort: abort}
		download := func() *io.PipeWriter {
			body, registry := io.Pipe()
			go func() { _, _ = io.Copy(io.Discard, meteredBody{body, m, true}) }()
			t.Cleanup(func() { _ = registry.Close() })
			return registry
		}
		time.Sleep(time.Hour) // nothing waits for the registry yet
		download()
		trickling := download()
		for range 10 {
			time.Sleep(59 * time.Second)
			_, _ = trickling.Write([]byte("x"))
		}
		if ctx.Err() != nil {
			t.Fatalf("one quiet request has ended the pull: %v", context.Cause(ctx))
		}
		_ = trickling.Close()
		began := time.Now()
		<-ctx.Done()
		if !errors.Is(context.Cause(ctx), stallError(time.Minute)) || time.Since(began) != time.Minute {
			t.Errorf("the pull ended after %s with %v", time.Since(began), context.Cause(ctx))
		}
	})
}
