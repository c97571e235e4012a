package sleep_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"berth/internal/sleep"
)

func TestASleepEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		first, second := sleep.For(ctx, 2*time.Second), sleep.For(ctx, 2*time.Second)
		if took := time.Since(began); !first || second || took != 3*time.Second {
			t.Errorf("two sleeps gave %v and %v, after %s", first, second, took)
		}
	})
}
